//! What the demo needs of a simulated cloud.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, State};
use bulkhead_lab::oci::Oci;
use bulkhead_lab::{Launch, TestNode};

const ROUTE_TABLES: usize = 2;
const LATENCY: Duration = Duration::from_millis(80);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum CloudKind {
    Aws,
    Oci,
}

impl CloudKind {
    pub fn start(self) -> Result<Box<dyn Cloud>> {
        match self {
            Self::Aws => Ok(Box::new(Aws::start()?)),
            Self::Oci => {
                let oci = Oci::start()?;
                oci.with(|tenancy| tenancy.latency = LATENCY);
                Ok(Box::new(oci))
            }
        }
    }

    /// On OCI each new instance costs a request, which the budget paces.
    pub fn usual_nodes(self) -> u16 {
        match self {
            Self::Aws => 1000,
            Self::Oci => 10,
        }
    }
}

pub struct Machine {
    pub id: String,
    /// The name under which its kubelet registers.
    pub name: String,
}

impl Machine {
    /// As its kubelet registers it: tainted, and with no providerID.
    pub fn node(&self) -> TestNode {
        TestNode::named(&self.name).uninitialized()
    }
}

pub trait Cloud {
    fn provider(&self) -> Launch;
    fn launch(&self) -> Machine;
    fn stop(&self, machine: &Machine);
    fn terminate(&self, machine: &Machine);
    /// How many route tables have a route to `cidr`.
    fn tables_routing(&self, cidr: &str) -> usize;
    /// Requests so far, by action.
    fn calls(&self) -> BTreeMap<String, usize>;
    /// Part of the name of the span of a request that looks for an instance.
    fn read_action(&self) -> &'static str;

    /// A Node that the provider asks the cloud about, instead of waiting for a listing.
    fn node_to_look_up(&self, machine: &Machine) -> TestNode {
        machine.node()
    }
}

struct Aws {
    ec2: Ec2,
    tables: Vec<String>,
}

impl Aws {
    fn start() -> Result<Self> {
        let ec2 = Ec2::start()?;
        ec2.configure(|settings| settings.latency = LATENCY);
        Ok(Self {
            tables: (0..ROUTE_TABLES).map(|_| ec2.add_route_table()).collect(),
            ec2,
        })
    }
}

impl Cloud for Aws {
    fn provider(&self) -> Launch {
        Launch::provider(&self.ec2)
    }

    fn launch(&self) -> Machine {
        let instance = self.ec2.launch();
        Machine {
            id: instance.id,
            name: instance.private_dns_name,
        }
    }

    fn stop(&self, machine: &Machine) {
        self.ec2.set_state(&machine.id, State::Stopped);
    }

    fn terminate(&self, machine: &Machine) {
        self.ec2.terminate(&machine.id);
    }

    fn tables_routing(&self, cidr: &str) -> usize {
        self.tables
            .iter()
            .filter(|table| self.ec2.routes(table).contains_key(cidr))
            .count()
    }

    fn calls(&self) -> BTreeMap<String, usize> {
        self.ec2.calls_by_action()
    }

    fn read_action(&self) -> &'static str {
        "DescribeInstances"
    }
}

impl Cloud for Oci {
    fn provider(&self) -> Launch {
        Launch::oci_provider(self)
    }

    fn launch(&self) -> Machine {
        let instance = Oci::launch(self);
        Machine {
            name: instance.host_label().into(),
            id: instance.id,
        }
    }

    fn stop(&self, machine: &Machine) {
        self.update(&machine.id, |it| it.state = "STOPPED".into());
    }

    fn terminate(&self, machine: &Machine) {
        self.update(&machine.id, |it| it.state = "TERMINATED".into());
    }

    fn tables_routing(&self, cidr: &str) -> usize {
        usize::from(self.routes().contains_key(cidr))
    }

    fn calls(&self) -> BTreeMap<String, usize> {
        let calls = self.calls_by_operation().into_iter();
        calls.map(|(name, count)| (name.into(), count)).collect()
    }

    fn read_action(&self) -> &'static str {
        "GetInstance"
    }

    fn node_to_look_up(&self, machine: &Machine) -> TestNode {
        machine.node().provider_id(&machine.id)
    }
}
