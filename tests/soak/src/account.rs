//! The cluster's two scopes: two accounts in one region, where a providerID cannot tell them apart.

use std::net::Ipv4Addr;
use std::ops::Deref;

use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, Instance, Quotas, RouteTable};

use crate::options::Pace;

pub(crate) const SCOPES: usize = 2;
const SECOND_VPC: &str = "vpc-00000000000000002";
const ROLE: &str = "arn:aws:iam::222222222222:role/bulkhead";

/// Simulators number their resources alike, so the second's get IDs and addresses of their own.
pub(crate) struct Account {
    pub scope: usize,
    ec2: Ec2,
}

impl Account {
    pub fn start(scope: usize, pace: Pace) -> Result<Self> {
        let ec2 = Ec2::start()?;
        ec2.configure(|settings| {
            settings.shutdown_time = pace.grace / 5;
            settings.provisioning_time = pace.grace / 5;
            settings.release_time = pace.grace / 5;
            // By default a load balancer takes 1,000 Nodes at most.
            settings.quotas = Quotas::unlimited();
        });
        crate::faults::heal(&ec2);
        Ok(Self { scope, ec2 })
    }

    /// For a scope other than the first.
    pub fn flag(&self) -> String {
        let (region, url) = (self.region(), self.url());
        format!(
            "--scope=name=second,region={region},role-arn={ROLE},vpc-id={SECOND_VPC},endpoint={url}"
        )
    }

    pub fn launch_instance(&self, edit: impl FnOnce(&mut Instance)) -> Instance {
        self.launch_with(|instance| {
            if let Some(address) = instance.private_ip().filter(|_| self.scope > 0) {
                let digits = String::from_iter(instance.id.chars().rev().take(16));
                instance.id = format!("i-1{digits}");
                instance.vpc_id = SECOND_VPC.into();
                instance.interfaces.clear();
                instance.set_private_ip(Ipv4Addr::from_bits(address.to_bits() + (128 << 16)));
            }
            edit(instance);
        })
    }

    pub fn add_table(&self, edit: impl FnOnce(&mut RouteTable)) -> String {
        self.add_route_table_with(|table| {
            if self.scope > 0 {
                table.id = table.id.replacen("rtb-0", "rtb-1", 1);
                table.vpc_id = SECOND_VPC.into();
            }
            edit(table);
        })
    }
}

impl Deref for Account {
    type Target = Ec2;

    fn deref(&self) -> &Ec2 {
        &self.ec2
    }
}
