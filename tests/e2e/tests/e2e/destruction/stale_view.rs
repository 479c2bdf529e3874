//! A view of the Nodes that has fallen behind is listed again before it is acted on.

use anyhow::{Result, ensure};
use bulkhead_lab::{Lab, Proxy, ProxyMode, until};
use serde_json::json;

use crate::controller::election::{candidate, leads, start_standby};
use crate::controller::{kubeconfig_via, register};
use crate::routes::{node, passes, wait_for_network, with_routes};
use crate::scene::{all_hold, has_route, name, routed_instance};

#[tokio::test]
async fn a_standby_that_lost_the_api_server_lists_before_it_deletes_a_route() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let first = routed_instance(ec2, &table, 0);
    cluster.create(node(&first, 0)).await?;
    let provider = lab.provider().start().await?;
    let launch = || with_routes(candidate(&lab, &provider));
    let leader = launch().start().await?;
    leads(&leader).await?;
    let proxy = Proxy::to(cluster.address()).await?;
    let via_proxy = kubeconfig_via(cluster.controller(), proxy.address())?;
    let standby = start_standby(launch().arg(via_proxy)).await?;

    proxy.set(ProxyMode::Refuse).await?;
    let api_server = [("peer", "api_server")];
    (standby.wait_for_metric("bulkhead_connection_up", &api_server, 0.0)).await?;
    let unseen = ec2.launch_many(20);
    let nodes = unseen.iter().zip(1..).map(|(one, n)| node(one, n));
    cluster.create_all(nodes).await?;
    for instance in &unseen {
        wait_for_network(cluster, instance, "False").await?;
    }
    ensure!(leader.terminate().await?.success());
    // The new API server accepts a watch from the standby's version, and then says it has expired.
    cluster.restart().await?;
    proxy.set(ProxyMode::Pass).await?;
    leads(&standby).await?;

    let last = ec2.launch();
    cluster.create(node(&last, 21)).await?;
    wait_for_network(cluster, &last, "False").await?;
    passes(ec2, 2).await?;
    let deleted = ec2.calls("DeleteRoute");
    ensure!(deleted == 0, "{deleted} live routes were deleted");
    Ok(())
}

#[tokio::test]
async fn after_etcd_is_restored_the_nodes_are_listed_again() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let provider = lab.provider().start().await?;
    let _controller = with_routes(lab.controller(&provider)).start().await?;
    let returning = ec2.launch();
    cluster.create(node(&returning, 0)).await?;
    wait_for_network(cluster, &returning, "False").await?;
    let snapshot = cluster.snapshot()?;

    // More versions than the restored cluster will make in this test's time.
    for beat in 0..300 {
        let patch = json!({ "metadata": { "annotations": { "beat": beat.to_string() } } });
        cluster.patch(name(&returning), patch).await?;
    }
    cluster.delete(name(&returning)).await?;
    let is_routed = || has_route(ec2, &table, 0, &returning);
    until("the deleted Node's route to go", || !is_routed()).await?;
    cluster.restore(&snapshot).await?;
    cluster.node(name(&returning)).await?;

    let newcomer = register(&lab, |node| node).await?;
    let (joined, routed) = tokio::join!(
        cluster.wait_joined(&newcomer),
        until("its route", is_routed),
    );
    all_hold([
        ("a new Node", joined.map(drop)),
        ("a Node that the restore brought back", routed),
    ])
}
