//! Routes: the provider's service alone, against the simulator and moto, and the controller on it.

mod controller;
mod failures;
mod gate;
mod guards;
mod moto;
mod switches;

use std::collections::BTreeMap;

use anyhow::Result;
use bulkhead_client::{Client, Error, ProviderArgs};
use bulkhead_lab::ec2::{Ec2, Instance, Route, Target};
use bulkhead_lab::{Cluster, Launch, NodeExt, Service, TestNode, until};
use bulkhead_proto::v1::{RouteProblem, SyncRoutesRequest, WantedRoute};
use k8s_openapi::api::core::v1::Node;

use crate::ask::Asker;

const SCOPE: &str = "10.128.0.0/9";
const SCOPE_V6: &str = "fd00:1::/48";

pub fn cidr(serial: usize) -> String {
    format!("10.{}.{}.0/24", 128 + serial / 256, serial % 256)
}

pub fn node(instance: &Instance, serial: usize) -> TestNode {
    TestNode::joined(instance).pod_cidr(cidr(serial))
}

fn wanting<'a>(routes: impl IntoIterator<Item = (String, &'a String)>) -> SyncRoutesRequest {
    let wanted = |(destination, id): (String, &String)| WantedRoute {
        destination,
        provider_id: id.clone(),
    };
    SyncRoutesRequest {
        scope: vec![SCOPE.into(), SCOPE_V6.into()],
        routes: routes.into_iter().map(wanted).collect(),
        ..SyncRoutesRequest::default()
    }
}

/// A route for each instance, from `cidr(0)` on.
fn wanting_each(instances: &[Instance]) -> SyncRoutesRequest {
    wanting((0..).map(cidr).zip(instances.iter().map(|one| &one.id)))
}

/// By destination: how many changes were made, or why it is not right.
type Outcomes = BTreeMap<String, Result<usize, RouteProblem>>;

async fn sync(client: &Client, request: SyncRoutesRequest) -> Result<Outcomes, Error> {
    let mut results = client.sync_routes(request).await?;
    let mut outcomes = Outcomes::new();
    while let Some(result) = results.next().await? {
        let outcome = match result.error {
            Some(_) => Err(result.problem()),
            None => Ok(result.changes.len()),
        };
        outcomes.insert(result.destination, outcome);
    }
    Ok(outcomes)
}

pub fn target_of(ec2: &Ec2, table: &str, destination: &str) -> Option<String> {
    ec2.routes(table).remove(destination)?.instance_id
}

fn seed(ec2: &Ec2, table: &str, routes: impl IntoIterator<Item = Route>) {
    let routes: Vec<_> = routes.into_iter().collect();
    ec2.update_route_table(table, |table| table.routes.extend(routes));
}

fn to_gateway(destination: impl Into<String>) -> Route {
    Route::new(destination, Target::Gateway("tgw-1".into()))
}

fn forwards(ec2: &Ec2, instance: &Instance) -> bool {
    (ec2.instance(&instance.id)).is_some_and(|one| !one.interfaces[0].source_dest_check)
}

/// Refills EC2's write buckets, and the provider's idea of them, this many times as fast.
fn faster(ec2: &Ec2, mut provider: Launch, times: f64) -> Launch {
    for action in ["CreateRoute", "DeleteRoute", "ModifyInstanceAttribute"] {
        let (size, rate) = (50.0, 5.0 * times);
        ec2.set_bucket(action, size, rate);
        provider = provider.also(format!("--cloud-limit={action}={size}/{rate}"));
    }
    provider
}

pub fn with_routes(controller: Launch) -> Launch {
    controller
        .arg(format!("--cluster-cidr={SCOPE},{SCOPE_V6}"))
        .arg("--route-reconciliation-period=300ms")
}

/// Waits until at least this many more passes have both begun and ended.
pub async fn passes(ec2: &Ec2, count: usize) -> Result<()> {
    let reads = ec2.calls("DescribeRouteTables") + count;
    until("more passes", || ec2.calls("DescribeRouteTables") > reads).await
}

fn network(node: &Node) -> Option<&str> {
    node.condition_status("NetworkUnavailable")
}

pub async fn wait_for_network(
    cluster: &Cluster,
    instance: &Instance,
    status: &str,
) -> Result<Node> {
    let what = format!("NetworkUnavailable={status}");
    let name = &instance.private_dns_name;
    (cluster.wait_for(name, &what, |node| network(node) == Some(status))).await
}

async fn start(provider: Launch) -> Result<(Service, Client)> {
    let Asker { service, client } = Asker::start(provider).await?;
    Ok((service, client))
}
