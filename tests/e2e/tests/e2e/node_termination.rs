//! `node-termination`, on a real API server.

mod drain;
mod opt_in;
mod workloads;

use anyhow::Result;
use bulkhead_lab::ec2::{Instance, State};
use bulkhead_lab::{Lab, Service, TestNode};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

const FINALIZER: &str = "bulkhead.internal/termination";
const OPT_IN: &str = "bulkhead.internal/terminate-on-delete";
pub const TAINT: &str = "bulkhead.internal/terminating";

pub fn is_held(node: &Node) -> bool {
    node.finalizers().iter().any(|name| name == FINALIZER)
}

pub fn is_running(lab: &Lab, instance: &Instance) -> bool {
    (lab.ec2.instance(&instance.id)).is_some_and(|now| now.state == State::Running)
}

/// An opted-in instance, and its Node as `edit` leaves it.
pub async fn machine(
    lab: &Lab,
    edit: impl FnOnce(TestNode) -> TestNode,
) -> Result<(Instance, String)> {
    let instance = lab.ec2.launch_with(|instance| instance.tag(OPT_IN, "true"));
    let node = lab
        .cluster
        .create(edit(TestNode::joined(&instance)))
        .await?;
    Ok((instance, node.name_any()))
}

/// The provider, and a controller that runs nothing else.
async fn services(lab: &Lab, flags: &[&str]) -> Result<(Service, Service)> {
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let controller = (lab.controller(&provider))
        .args(["--controllers=node-termination", "--node-monitor-period=1s"])
        .args(flags.iter().copied());
    Ok((provider, controller.start().await?))
}
