//! What the tests of destruction and of isolation set up alike.

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Ec2, Instance, Route};
use bulkhead_lab::{Cluster, Lab, TestNode};
use k8s_openapi::api::core::v1::{Event, Node};
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{from_value, json};

use crate::routes::{cidr, target_of};

/// Reports every case that failed, so that the first hides no other.
pub fn all_hold<'a>(cases: impl IntoIterator<Item = (&'a str, Result<()>)>) -> Result<()> {
    let failures: Vec<_> = (cases.into_iter())
        .filter_map(|(case, result)| Some(format!("{case}: {:#}", result.err()?)))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

pub fn name(instance: &Instance) -> &str {
    &instance.private_dns_name
}

/// An instance whose route from `cidr(serial)` is in place, so that it costs no cloud write.
pub fn routed_instance(ec2: &Ec2, table: &str, serial: usize) -> Instance {
    let instance = ec2.launch_with(|one| one.interfaces[0].source_dest_check = false);
    let route = Route::to_instance(cidr(serial), &instance);
    ec2.update_route_table(table, |table| table.routes.push(route));
    instance
}

pub fn has_route(ec2: &Ec2, table: &str, serial: usize, instance: &Instance) -> bool {
    target_of(ec2, table, &cidr(serial)).as_ref() == Some(&instance.id)
}

/// Registers a Node that is not Ready, and terminates its instance. Returns the Node's name.
pub async fn dead_node(lab: &Lab, edit: impl FnOnce(TestNode) -> TestNode) -> Result<String> {
    let instance = lab.ec2.launch();
    lab.ec2.terminate(&instance.id);
    let node = edit(TestNode::joined(&instance).ready(false));
    lab.cluster.create(node).await?;
    Ok(instance.private_dns_name)
}

/// The Node's Warning Events with this reason.
pub async fn warnings(cluster: &Cluster, node: &str, reason: &str) -> Result<Vec<Event>> {
    let mut events = cluster.events(node).await?;
    events.retain(|event| is_warning(event, reason));
    Ok(events)
}

pub fn is_warning(event: &Event, reason: &str) -> bool {
    event.reason.as_deref() == Some(reason) && event.type_.as_deref() == Some("Warning")
}

pub fn says(event: &Event, text: &str) -> bool {
    (event.message.as_ref()).is_some_and(|message| message.contains(text))
}

/// For Nodes that the lab's own types cannot read.
pub fn untyped_nodes(cluster: &Cluster) -> Api<DynamicObject> {
    Api::all_with(cluster.client(), &ApiResource::erase::<Node>(&()))
}

/// Registers the Node with a taint whose time, in UTC, is in the year 10000.
pub async fn create_unreadable(cluster: &Cluster, node: TestNode) -> Result<()> {
    let mut node = json!(Node::from(node));
    node["spec"]["taints"] = json!([{
        "key": "example.com/late",
        "effect": "NoExecute",
        "timeAdded": "9999-12-31T23:59:59-05:00",
    }]);
    untyped_nodes(cluster)
        .create(&Default::default(), &from_value(node)?)
        .await?;
    Ok(())
}
