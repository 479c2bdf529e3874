//! One cluster in several accounts and regions, with a simulator for each.

mod absence;
mod cluster;
mod load_balancers;
mod oci;
mod pool;
mod routes;
mod shown;
mod start;

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::ec2::{Ec2, Instance, VPC};

use crate::ask::Asker;

const WEST: &str = "us-west-2";
const ROLE: &str = "arn:aws:iam::222222222222:role/bulkhead";

/// One scope's account.
struct Account {
    ec2: Ec2,
    vpc: &'static str,
}

/// `partner` is another account in the region of `home`.
struct Accounts {
    home: Account,
    west: Account,
    partner: Account,
}

impl Account {
    /// Simulators number their instances alike, so each starts from its own `first_serial`.
    fn new(ec2: Ec2, vpc: &'static str, first_serial: usize) -> Self {
        (ec2.launch_many(first_serial).iter()).for_each(|instance| ec2.purge(&instance.id));
        Self { ec2, vpc }
    }

    fn launch(&self) -> Instance {
        self.launch_with(|_| {})
    }

    fn launch_with(&self, edit: impl FnOnce(&mut Instance)) -> Instance {
        self.ec2.launch_with(|instance| {
            instance.vpc_id = self.vpc.into();
            edit(instance);
        })
    }

    fn add_table(&self) -> String {
        (self.ec2).add_route_table_with(|table| table.vpc_id = self.vpc.into())
    }

    fn flag(&self, name: &str) -> String {
        let (region, vpc, url) = (self.ec2.region(), self.vpc, self.ec2.url());
        format!("--scope=name={name},region={region},vpc-id={vpc},endpoint={url}")
    }
}

impl Accounts {
    fn start() -> Result<Self> {
        Self::around(Ec2::start()?)
    }

    fn around(home: Ec2) -> Result<Self> {
        Ok(Self {
            home: Account::new(home, VPC, 0),
            west: Account::new(Ec2::start_in(WEST)?, "vpc-0west", 100),
            partner: Account::new(Ec2::start()?, "vpc-0partner", 200),
        })
    }

    fn each(&self) -> [&Account; 3] {
        [&self.home, &self.west, &self.partner]
    }

    fn provider(&self) -> Launch {
        Launch::provider(&self.home.ec2)
            .also(self.west.flag("west"))
            .also(format!("{},role-arn={ROLE}", self.partner.flag("partner")))
    }

    async fn asker(&self) -> Result<Asker> {
        Asker::start(self.provider()).await
    }
}
