//! What many Nodes cost the cloud, the API server and the log.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Lab, NodeExt, TestNode, ec2::Instance};
use futures::future::try_join_all;

use super::writes_to;

const INITIALIZED: &str = "bulkhead_nodes_initialized_total";

/// The instances are launched after the provider's listing, so that every one is a miss.
async fn join_a_thousand(node: fn(&Instance) -> TestNode) -> Result<()> {
    let lab = Lab::start().await?;
    lab.ec2
        .configure(|it| it.latency = Duration::from_millis(80));
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let controller = lab.controller(&provider).start().await?;
    provider
        .wait_for_metric("bulkhead_inventory_listings_total", &[], 1.0)
        .await?;
    controller.terminate().await?;

    let instances = lab.ec2.launch_many(1000);
    // As a kubelet registers them, before the network is up.
    let nodes = instances
        .iter()
        .map(|it| node(it).condition("Ready", "False", "KubeletNotReady"));
    lab.cluster.create_all(nodes).await?;
    controller.restart().await?;
    controller.wait_for_metric(INITIALIZED, &[], 1000.0).await?;

    let requests = lab.ec2.total_calls();
    println!("{requests} EC2 requests");
    assert!(requests <= 12, "{:?}", lab.ec2.calls_by_action());
    let nodes = lab.cluster.nodes().list(&Default::default()).await?.items;
    assert_eq!(nodes.iter().filter(|node| node.has_joined()).count(), 1000);
    assert!(lab.cluster.writes()?.len() <= 2000);
    Ok(())
}

/// One after the other: on a third of a core, an unoptimised controller misses its own checks of
/// the provider, and starts its reads again.
#[tokio::test]
async fn a_thousand_nodes_join_in_twelve_requests_with_provider_ids_or_without() -> Result<()> {
    join_a_thousand(TestNode::joining).await?;
    join_a_thousand(TestNode::joining_by_name).await
}

#[tokio::test]
async fn a_backlog_of_listed_instances_joins_without_a_cloud_call_for_each() -> Result<()> {
    let lab = Lab::start().await?;
    let instances = lab.ec2.launch_many(300);
    let provider = lab.provider().start().await?;
    let controller = lab.controller(&provider).arg("--concurrent-node-syncs=100");
    let controller = controller.start().await?;
    provider
        .wait_for_metric("bulkhead_inventory_listings_total", &[], 1.0)
        .await?;
    controller.terminate().await?;

    (lab.cluster
        .create_all(instances.iter().map(TestNode::joining)))
    .await?;
    controller.restart().await?;
    controller.wait_for_metric(INITIALIZED, &[], 300.0).await?;

    assert!(
        lab.ec2.total_calls() <= 3,
        "{:?}",
        lab.ec2.calls_by_action()
    );
    for instance in &instances {
        let node = lab.cluster.node(&instance.private_dns_name).await?;
        let addresses = node.status.and_then(|status| status.addresses);
        let first = addresses.and_then(|all| Some(all.first()?.address.clone()));
        assert_eq!(first, instance.private_ip().map(|ip| ip.to_string()));
    }
    Ok(())
}

#[tokio::test]
async fn foreign_nodes_and_heartbeats_cost_nothing() -> Result<()> {
    let lab = Lab::start().await?;
    let real = lab.ec2.launch_many(10);
    lab.cluster
        .create_all((0..1322).map(TestNode::foreign))
        .await?;
    lab.cluster
        .create_all(real.iter().map(TestNode::joining_by_name))
        .await?;
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let controller = lab.controller(&provider).start().await?;
    controller.wait_for_metric(INITIALIZED, &[], 10.0).await?;
    controller
        .wait_for_metric("bulkhead_nodes", &[("class", "foreign")], 1322.0)
        .await?;
    for instance in &real {
        writes_to(&lab.cluster, &instance.private_dns_name, 2).await?;
    }
    assert_eq!(lab.cluster.writes()?.len(), 20);
    assert!(lab.ec2.total_calls() <= 3, "{:?}", lab.ec2.requests());
    assert_eq!(lab.ec2.count(|request| request.mentions("kwok")), 0);
    let log = controller.log() + &provider.log();
    assert!(!log.contains("kwok") && log.lines().count() < 30, "{log}");

    heartbeats_during_slow_reads(&lab, &controller).await
}

async fn heartbeats_during_slow_reads(lab: &Lab, controller: &bulkhead_lab::Service) -> Result<()> {
    lab.ec2.configure(|it| it.latency = Duration::from_secs(2));
    lab.ec2.clear_requests();
    let reconciles = async || -> Result<f64> {
        let labels = [("controller", "cloud-node")];
        Ok(controller
            .metrics()
            .await?
            .sum("bulkhead_reconciles_total", &labels))
    };
    let before = reconciles().await?;
    let instances = lab.ec2.launch_many(50);
    let created = instances
        .iter()
        .map(|it| lab.cluster.create(TestNode::joining(it)));
    let beat = async |name: String| {
        for _ in 0..20 {
            lab.cluster.heartbeat(&name).await?;
        }
        lab.cluster.wait_joined(&name).await
    };
    try_join_all(created).await?;
    try_join_all(instances.iter().map(|it| beat(it.private_dns_name.clone()))).await?;

    controller.wait_for_metric(INITIALIZED, &[], 60.0).await?;
    for instance in &instances {
        assert_eq!(
            writes_to(&lab.cluster, &instance.private_dns_name, 2)
                .await?
                .len(),
            2
        );
    }
    let (requests, reconciles) = (lab.ec2.total_calls(), reconciles().await? - before);
    println!("1,000 heartbeats: {requests} EC2 requests, {reconciles} reconciles");
    assert!(requests <= 12 && reconciles < 200.0);
    Ok(())
}
