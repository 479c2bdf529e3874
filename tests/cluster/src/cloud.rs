//! Makes machines and packets follow the simulated account, whoever changed it.

use std::fs;

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{CLUSTER, Ec2, State};
use bulkhead_tools::workspace_root;
use k8s_openapi::api::core::v1::Node;
use kube::Api;

use crate::balancers::Balancers;
use crate::inside::Folder;
use crate::internet::Internet;
use crate::machine::{Machine, Role};
use crate::pki::Pki;
use crate::vpc::Vpc;

pub(crate) struct Cloud {
    pub(crate) ec2: Ec2,
    pub(crate) route_table: String,
    pub(crate) machines: Vec<Machine>,
    pub(crate) internet: Internet,
    vpc: Vpc,
    balancers: Balancers,
    folder: Folder,
}

impl Cloud {
    pub(crate) fn start(folder: Folder) -> Result<Self> {
        let ec2 = Ec2::start()?;
        let policies = shipped_policies()?;
        ec2.enforce_policies(&Vec::from_iter(policies.iter().map(String::as_str)))?;
        Ok(Self {
            route_table: ec2.add_route_table(),
            machines: Vec::new(),
            vpc: Vpc::new(ec2.address().port())?,
            internet: Internet::new(&folder.0)?,
            balancers: Balancers::new(&ec2),
            ec2,
            folder,
        })
    }

    /// Returns the machine's name. It boots at the next `follow_account`.
    pub(crate) fn launch(
        &mut self,
        role: Role,
        tags: &[(&str, &str)],
        pki: &Pki,
    ) -> Result<String> {
        let instance = self.ec2.launch_with(|instance| {
            for &(key, value) in tags {
                instance.tag(key, value);
            }
        });
        let machine = Machine::new(self.machines.len(), &instance, role, &self.folder, pki)?;
        self.machines.push(machine);
        Ok(instance.private_dns_name)
    }

    pub(crate) fn follow_account(&mut self) -> Result<()> {
        let (mut powered, mut interfaces) = (Vec::new(), Vec::new());
        for machine in &mut self.machines {
            let instance = self.ec2.instance(&machine.id).context("no instance")?;
            let running = instance.state == State::Running;
            machine.set_power(running, &mut self.vpc, &self.folder)?;
            if let Some(interface) = machine.interface(&instance) {
                powered.push(instance);
                interfaces.push(interface);
            }
        }
        let routes = self.ec2.routes(&self.route_table).into_iter();
        let routes = routes.filter_map(|(destination, route)| {
            let target = route.instance_id?;
            let position = powered.iter().position(|it| it.id == target)?;
            Some((destination, &interfaces[position]))
        });
        self.vpc.program(&interfaces, &Vec::from_iter(routes))?;
        self.balancers.follow(&self.ec2, &powered)
    }

    pub(crate) async fn join_nodes(&mut self, nodes: &Api<Node>) -> Result<()> {
        for machine in &mut self.machines {
            machine.join(nodes).await?;
        }
        Ok(())
    }
}

/// Every policy in `deploy/iam`, filled in as the manual says.
fn shipped_policies() -> Result<Vec<String>> {
    let files = fs::read_dir(workspace_root().join("deploy/iam"))?;
    files
        .map(|file| Ok(fs::read_to_string(file?.path())?.replace("CLUSTER_ID", CLUSTER)))
        .collect()
}
