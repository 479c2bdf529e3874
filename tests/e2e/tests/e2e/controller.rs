//! The controller as a process: its flags, its outages, its Lease and its dry run.

mod budget_loan;
mod ca_rotation;
mod dry_run;
mod dry_run_summary;
pub mod election;
mod flags;
mod outages;

use std::net::SocketAddr;

use anyhow::Result;
use bulkhead_lab::{Identity, Lab, TestNode};

pub fn kubeconfig_via(identity: &Identity, address: SocketAddr) -> Result<String> {
    let path = identity.kubeconfig_via(address)?;
    Ok(format!("--kubeconfig={}", path.display()))
}

/// Registers the Node of a new instance, and returns its name.
pub async fn register(lab: &Lab, edit: impl FnOnce(TestNode) -> TestNode) -> Result<String> {
    let instance = lab.ec2.launch();
    lab.cluster
        .create(edit(TestNode::joining(&instance)))
        .await?;
    Ok(instance.private_dns_name)
}
