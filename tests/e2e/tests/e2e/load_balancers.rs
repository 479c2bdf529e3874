//! Services of type LoadBalancer, and what their tests set up alike.

mod adoption;
mod controller;
mod provider;

use std::collections::BTreeSet;

use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, Instance, Request};
use bulkhead_lab::{Lab, Service, TestNode};

/// An address on the internet, for [`Ec2::reach`].
pub const CLIENT: &str = "203.0.113.9";

/// Launches instances, and registers an initialised Node for each.
pub async fn join(lab: &Lab, count: usize) -> Result<Vec<Instance>> {
    let instances = lab.ec2.launch_many(count);
    let nodes = instances.iter().map(TestNode::joined);
    lab.cluster.create_all(nodes).await?;
    Ok(instances)
}

/// A provider, and a controller that runs only `service`.
pub async fn start(lab: &Lab) -> Result<(Service, Service)> {
    let provider = lab.provider().start().await?;
    let controller = lab.controller(&provider).arg("--controllers=service");
    let controller = controller.start().await?;
    Ok((provider, controller))
}

pub fn ids(instances: &[Instance]) -> BTreeSet<String> {
    instances.iter().map(|it| it.id.clone()).collect()
}

/// The action of each write in the log, refused ones too.
pub fn cloud_writes(ec2: &Ec2) -> Vec<String> {
    let writes = ec2.requests().into_iter().filter(Request::is_write);
    writes.map(|request| request.action).collect()
}
