//! Ten clusters have four fifths of one account: as a pool and small shares of their own, or
//! divided in ten.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Ec2, Instance, Request};
use bulkhead_lab::{Launch, Service, TestNode, Valkey};
use bulkhead_proto::v1::instance_service_client::InstanceServiceClient;
use bulkhead_proto::v1::route_service_client::RouteServiceClient;
use bulkhead_proto::v1::{ListInstancesRequest, SyncRoutesRequest, WantedRoute};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::flood::Flood;
use super::report::{Figure, Target};
use super::shared_account::{TENANT_KEY, call_steadily};
use super::stage::{CLUSTER_CIDR, Stage, slow_ec2};
use crate::progress::follow;

const CLUSTERS: usize = 10;
const DIVIDED: [&str; 2] = ["--read-share=0.08", "--write-share=0.08"];
const POOLED: [&str; 3] = [
    "--read-share=0.02",
    "--write-share=0.02",
    "--pool-share=0.6",
];
/// Three quarters of the reads that the clusters leave.
const TENANT_RATE: u32 = 3;
/// A new pool is empty, and EC2's buckets for routes take this long to fill.
const FILLING: Duration = Duration::from_secs(10);

fn cluster(number: usize) -> String {
    format!("cluster-{number}")
}

fn pod_cidr(serial: usize) -> String {
    format!("100.64.{serial}.0/24")
}

/// A cluster's instances, and its route table.
fn furnish(ec2: &Ec2, number: usize, instances: usize) -> (Vec<Instance>, String) {
    let name = cluster(number);
    let tag = (format!("kubernetes.io/cluster/{name}"), "owned".to_owned());
    let launch = |_| ec2.launch_with(|instance| instance.move_to_cluster(&name));
    let table = ec2.add_route_table_with(|table| table.tags = [tag].into());
    ((0..instances).map(launch).collect(), table)
}

/// A provider that has listed its cluster, and so knows the account. Its access key is its cluster.
async fn provider(
    ec2: &Ec2,
    number: usize,
    replicas: usize,
    store: Option<&Valkey>,
) -> Result<Service> {
    let launch = Launch::provider(ec2)
        .env("AWS_ACCESS_KEY_ID", cluster(number))
        .arg(format!("--cluster-id={}", cluster(number)))
        .args([format!("--replicas={replicas}"), "--own-part=1".into()]);
    let launch = match store {
        Some(store) => launch
            .args(POOLED)
            .arg(format!("--budget-store={}", store.url())),
        None => launch.args(DIVIDED),
    };
    let provider = launch.start().await?;
    let mut client = InstanceServiceClient::connect(provider.endpoint()).await?;
    client
        .list_instances(ListInstancesRequest::default())
        .await?;
    if store.is_some() {
        (provider.wait_for_metric("bulkhead_budget_pool_up", &[], 1.0)).await?;
    }
    Ok(provider)
}

/// One cluster's Nodes each need a route, and the other nine are idle.
pub async fn one_busy(nodes: usize) -> Result<Vec<Figure>> {
    let valkey = Valkey::start().await?;
    // Token buckets set their pace, not the machine.
    let ((pooled, throttled), (divided, _)) =
        tokio::try_join!(time_routes(nodes, Some(&valkey)), time_routes(nodes, None))?;
    Ok(vec![
        Figure::seconds("seconds with the pool", pooled),
        Figure::seconds("seconds when divided in ten", divided),
        Figure::new("times as fast", divided.div_duration_f64(pooled))
            .target(Target::MedianAtLeast(4.0)),
        Figure::count("requests throttled with the pool", throttled).target(Target::AtMost(0.0)),
    ])
}

async fn time_routes(nodes: usize, store: Option<&Valkey>) -> Result<(Duration, usize)> {
    let ec2 = slow_ec2()?;
    let (instances, table) = furnish(&ec2, 0, nodes);
    (1..CLUSTERS).for_each(|number| drop(furnish(&ec2, number, 1)));
    let node = |(serial, instance)| TestNode::joining(instance).pod_cidr(pod_cidr(serial));
    let stage = Stage::with_nodes(instances.iter().enumerate().map(node)).await?;
    let providers = (0..CLUSTERS).map(|number| provider(&ec2, number, 1, store));
    let providers = try_join_all(providers).await?;
    sleep(FILLING).await;

    let started = Instant::now();
    let controller = Launch::controller(&stage.cluster, &providers[0]);
    let controller = controller.arg(format!("--cluster-cidr={CLUSTER_CIDR}"));
    let controller = controller.start().await?;
    // But for the table's local route.
    let routes = || ec2.routes(&table).len() - 1;
    follow("routes made", nodes, &[&providers[0], &controller], routes).await?;
    Ok((started.elapsed(), ec2.throttled()))
}

/// Every cluster reads and makes routes as fast as it may, the first with three replicas.
pub async fn all_busy(seconds: usize) -> Result<Vec<Figure>> {
    let (ec2, valkey) = (slow_ec2()?, Valkey::start().await?);
    let fleets = Vec::from_iter((0..CLUSTERS).map(|number| furnish(&ec2, number, 100).0));
    let replicas = |number| if number == 0 { 3 } else { 1 };
    let providers = (0..CLUSTERS).chain([0, 0]);
    let providers = providers.map(|number| provider(&ec2, number, replicas(number), Some(&valkey)));
    let providers = try_join_all(providers).await?;
    let _tenant = call_steadily(&ec2, TENANT_RATE)?;
    sleep(FILLING).await;

    let (mut flood, mut syncs) = (Flood::default(), Vec::new());
    for provider in &providers {
        flood.add_client(provider, 1, 1).await?;
    }
    for (provider, fleet) in providers.iter().zip(&fleets) {
        let route = |(serial, instance): (usize, &Instance)| WantedRoute {
            destination: pod_cidr(serial),
            provider_id: instance.provider_id(),
        };
        let request = SyncRoutesRequest {
            scope: vec![CLUSTER_CIDR.into()],
            routes: fleet.iter().enumerate().map(route).collect(),
            ..Default::default()
        };
        let mut client = RouteServiceClient::connect(provider.endpoint()).await?;
        syncs.push(async move {
            let mut results = client.sync_routes(request).await?.into_inner();
            while results.message().await?.is_some() {}
            anyhow::Ok(())
        });
    }
    // Rates are taken over the last two thirds, by when the bursts are spent.
    let length = Duration::from_secs(seconds as u64);
    let steady = Instant::now() + length / 3;
    let ended = tokio::time::timeout(length, try_join_all(syncs)).await;
    ensure!(ended.is_err(), "the routes' work ended early: {ended:?}");

    let rate = |action: &str, number: usize| {
        let key = cluster(number);
        let counts =
            |it: &Request| it.at > steady && it.action == action && it.access_key() == Some(&key);
        ec2.count(counts) as f64 / steady.elapsed().as_secs_f64()
    };
    let reads = Vec::from_iter((0..CLUSTERS).map(|number| rate("DescribeInstances", number)));
    let (fewest, most) = (
        reads.iter().copied().fold(f64::MAX, f64::min),
        reads.iter().copied().fold(0.0, f64::max),
    );
    let routes = (0..CLUSTERS).map(|number| rate("CreateRoute", number));
    Ok(vec![
        Figure::count("requests throttled, anyone's", ec2.throttled()).target(Target::AtMost(0.0)),
        Figure::count(
            "the tenant's requests",
            ec2.count(|it| it.access_key() == Some(TENANT_KEY)),
        )
        .target(Target::AtLeast(1.0)),
        Figure::new("our reads a second, of 16", reads.iter().sum())
            .target(Target::MedianAtLeast(14.0)),
        Figure::new("our routes a second, of 4", routes.sum()).target(Target::MedianAtLeast(3.5)),
        Figure::new(
            "the slowest cluster's reads, as a part of the fastest's",
            fewest / most,
        )
        .target(Target::MedianAtLeast(0.8)),
    ])
}
