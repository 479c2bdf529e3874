//! Values that a kubelet or an operator can choose, far from the usual.

use anyhow::{Result, ensure};
use bulkhead_lab::{Lab, NodeExt, Service, TestNode, eventually};

use crate::controller::register;
use crate::routes::{node, passes, wait_for_network, with_routes};
use crate::scene::{all_hold, dead_node, has_route, name, routed_instance, says, warnings};

#[tokio::test]
async fn provider_ids_of_over_a_megabyte_stop_no_deletion_and_no_route() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let padded = [0, 1, 2].map(|serial| routed_instance(ec2, &table, serial));
    for (serial, instance) in padded.iter().enumerate() {
        let padding = "/".repeat(1_400_000);
        let id = format!("aws:///{}{padding}{}", instance.zone, instance.id);
        let node = node(instance, serial).provider_id(id).ready(false);
        cluster.create(node).await?;
    }
    let (dead, other) = (dead_node(lab, |node| node).await?, ec2.launch());
    cluster.create(node(&other, 3)).await?;
    let provider = lab.provider().start().await?;
    let controller = with_routes(lab.controller(&provider)).start().await?;

    let (deleted, routed) = tokio::join!(
        cluster.wait_deleted(&dead),
        wait_for_network(cluster, &other, "False"),
    );
    all_hold([
        ("another Node's deletion", deleted),
        ("another Node's route", routed.map(drop)),
    ])?;
    passes(ec2, 2).await?;
    for (serial, instance) in padded.iter().enumerate() {
        assert!(has_route(ec2, &table, serial, instance));
        assert!(cluster.writes_to(name(instance))?.is_empty());
    }
    let foreign = [("class", "foreign")];
    (controller.wait_for_metric("bulkhead_nodes", &foreign, 3.0)).await
}

#[tokio::test]
async fn one_node_that_claims_a_cni_stops_no_other_nodes_route() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let claimant = node(&ec2.launch(), 9).condition("NetworkUnavailable", "False", "CalicoIsUp");
    cluster.create(claimant).await?;
    let others = ec2.launch_many(4);
    let nodes = others.iter().zip(0..).map(|(one, n)| node(one, n));
    cluster.create_all(nodes).await?;
    let provider = lab.provider().start().await?;
    let _controller = with_routes(lab.controller(&provider)).start().await?;
    for (serial, instance) in others.iter().enumerate() {
        wait_for_network(cluster, instance, "False").await?;
        assert!(has_route(ec2, &table, serial, instance));
    }
    Ok(())
}

async fn a_long_node_ip_is_refused(lab: &Lab) -> Result<()> {
    let (key, value) = ("alpha.kubernetes.io/provided-node-ip", "1".repeat(600));
    let name = register(lab, |node| node.annotation(key, &value)).await?;
    let (node, warned) = eventually("a join or a Warning", async || {
        let warned = warnings(&lab.cluster, &name, "InvalidNodeIP").await?;
        let node = lab.cluster.node(&name).await?;
        ensure!(node.has_joined() || !warned.is_empty());
        Ok((node, warned))
    })
    .await?;
    ensure!(node.is_uninitialized(), "it joined, as if there were none");
    ensure!(says(&warned[0], "600"), "{:?}", warned[0].message);
    Ok(())
}

async fn a_long_list_of_cluster_apis_labels_is_respected(lab: &Lab) -> Result<()> {
    let key = |n| format!("node.cluster.x-k8s.io/a-label-that-came-from-the-machine-{n}");
    let instance = lab.ec2.launch_with(|instance| {
        for label in [key(11), "pool".into()] {
            let tag = format!("k8s.io/cluster-autoscaler/node-template/label/{label}");
            instance.tag(tag, "from-the-tag");
        }
    });
    let keys = Vec::from_iter((0..12).map(key)).join(",");
    let node = TestNode::joining(&instance)
        .annotation("cluster.x-k8s.io/labels-from-machine", &keys)
        .label(&key(11), "from-the-machine");
    lab.cluster.create(node).await?;
    let node = lab.cluster.wait_joined(name(&instance)).await?;
    let labels = [node.label(&key(11)), node.label("pool")];
    let right = [Some("from-the-machine"), Some("from-the-tag")];
    ensure!(labels == right, "the labels are {labels:?}");
    Ok(())
}

async fn a_tiny_rate_is_refused(lab: &Lab, provider: &Service, flag: &str) -> Result<()> {
    let launch = lab.controller(provider).args([
        "--node-selector=no=node",
        "--controllers=tagging",
        "--tags=a=b",
        "--tagging-controller-burst-limit=1",
        &format!("{flag}=1e-15"),
    ]);
    let controller = launch.spawn()?;
    eventually("it to end or to be ready", async || {
        ensure!(!controller.is_running() || controller.admin("/readyz").await?.0 == 200);
        Ok(())
    })
    .await?;
    let (status, log) = (controller.exit_status(), controller.log());
    let refused = status.is_some_and(|status| !status.success());
    ensure!(
        refused && log.contains(flag) && !log.contains("panicked"),
        "its exit status is {status:?}, and it said: {log}"
    );
    Ok(())
}

#[tokio::test]
async fn long_annotations_are_read_or_refused_and_so_are_tiny_rates() -> Result<()> {
    let lab = &Lab::start().await?;
    let provider = &lab.provider().start().await?;
    let controller = lab.controller(provider).arg("--controllers=*,node-labels");
    let _controller = controller.start().await?;
    let flags = ["--kube-api-qps", "--tagging-controller-rate-limit"];
    let (node_ip, labels, qps, tagging) = tokio::join!(
        a_long_node_ip_is_refused(lab),
        a_long_list_of_cluster_apis_labels_is_respected(lab),
        a_tiny_rate_is_refused(lab, provider, flags[0]),
        a_tiny_rate_is_refused(lab, provider, flags[1]),
    );
    all_hold([
        ("--node-ip", node_ip),
        ("labels-from-machine", labels),
        (flags[0], qps),
        (flags[1], tagging),
    ])
}
