//! A Node is closed to Pods until its routes exist, and never for longer than that can take.

use bulkhead_lab::{Lab, ec2::Fault};
use serde_json::json;

use super::*;
use crate::scene::name;

fn joining(instance: &Instance, serial: usize) -> TestNode {
    TestNode::joining(instance).pod_cidr(cidr(serial))
}

async fn wait_until_reopened(cluster: &Cluster, instance: &Instance) -> Result<Node> {
    let is_open = |node: &Node| node.has_joined() && network(node).is_none();
    cluster
        .wait_for(name(instance), "no NetworkUnavailable", is_open)
        .await
}

#[tokio::test]
async fn no_version_of_a_node_is_open_to_pods_before_its_routes_exist() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    for _ in 0..3 {
        ec2.add_route_table();
    }
    ec2.inject(Fault::hang().on("CreateRoute"));
    let provider = faster(ec2, lab.provider(), 40.0).start().await?;
    let _controller = with_routes(lab.controller(&provider)).start().await?;
    let (crowd, [late, bare]) = (ec2.launch_many(40), [(); 2].map(|()| ec2.launch()));
    let history = cluster.record_nodes().await?;
    let nodes = crowd.iter().zip(0..).map(|(one, at)| joining(one, at));
    cluster
        .create_all(nodes.chain([&late, &bare].map(TestNode::joining)))
        .await?;
    history
        .wait_for_count(42, "joined", Node::has_joined)
        .await?;
    for instance in &crowd {
        let versions = Vec::from_iter(history.of(name(instance)).into_iter().map(|it| it.node));
        let mut with_addresses = versions
            .iter()
            .filter(|it| !it.addresses().is_empty())
            .peekable();
        assert!(
            with_addresses
                .peek()
                .is_some_and(|first| first.is_uninitialized())
        );
        assert!(with_addresses.all(|it| network(it) == Some("True")));
    }

    let pod_cidr = json!({"spec": {"podCIDR": cidr(40), "podCIDRs": [cidr(40)]}});
    cluster.patch(name(&late), pod_cidr).await?;
    wait_for_network(cluster, &late, "True").await?;
    ec2.clear_faults();
    history
        .wait_for_count(41, "routed", |node| network(node) == Some("False"))
        .await?;
    assert_eq!(network(&cluster.node(name(&bare)).await?), None);
    Ok(())
}

#[tokio::test]
async fn a_closed_node_is_reopened_when_no_route_is_coming() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let provider = lab.provider().start().await?;
    let launch = || with_routes(lab.controller(&provider));
    let [unmarked, insisted, beside_cni, cni] = [(); 4].map(|()| ec2.launch());

    // A cluster CIDR and no table, as under a CNI that leaves no mark.
    let controller = launch().start().await?;
    cluster.create(joining(&unmarked, 0).ready(false)).await?;
    cluster
        .wait_for_event(name(&unmarked), "FailedToCreateRoute")
        .await?;
    let reopened = wait_until_reopened(cluster, &unmarked).await?;
    assert!(reopened.condition("Ready").is_some());
    drop(controller);

    let controller = launch()
        .arg("--configure-cloud-routes=true")
        .start()
        .await?;
    cluster.create(joining(&insisted, 1).ready(false)).await?;
    cluster
        .wait_for_event(name(&insisted), "FailedToCreateRoute")
        .await?;
    passes(ec2, 2).await?;
    wait_for_network(cluster, &insisted, "True").await?;
    drop(controller);

    let controller = launch()
        .arg("--configure-cloud-routes=false")
        .start()
        .await?;
    wait_until_reopened(cluster, &insisted).await?;
    drop(controller);

    // A CNI shows itself while a Node is closed.
    ec2.add_route_table();
    ec2.deny("CreateRoute");
    let _controller = launch().start().await?;
    cluster.create(joining(&beside_cni, 2).ready(false)).await?;
    wait_for_network(cluster, &beside_cni, "True").await?;
    let marked = node(&cni, 3).condition("NetworkUnavailable", "False", "CiliumIsUp");
    cluster.create(marked).await?;
    wait_until_reopened(cluster, &beside_cni).await.map(drop)
}
