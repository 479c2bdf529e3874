//! Kubernetes's own controllers on OCI.

use anyhow::Result;
use bulkhead_lab::oci::{COMPARTMENT, Oci};
use bulkhead_lab::{Cluster, Launch, NodeExt, TestNode, UNINITIALIZED_TAINT, until};
use kube::ResourceExt;

use super::example;

const ANNOTATION: &str = "oci.oraclecloud.com/compartment-id";

#[tokio::test]
async fn dual_stack_nodes_join_annotated_and_two_dead_routes_go_together() -> Result<()> {
    let go = example("controllers").await?;
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    let workers = oci.launch_many(3);
    let nodes = workers.iter().enumerate().map(|(number, worker)| {
        TestNode::joining_oci(worker)
            .pod_cidr(format!("10.244.{number}.0/24"))
            .pod_cidr(format!("fd00:{number}::/64"))
    });
    let foreign = TestNode::foreign(0).renamed("foreign");
    let untainted = TestNode::named("untainted").provider_id("other://1");
    let history = cluster.record_nodes().await?;
    (cluster.create_all(nodes.chain([foreign, untainted]))).await?;
    let provider = Launch::oci_provider(&oci).without("--cluster-id");
    let provider = provider.arg("--refresh-interval=500ms").start().await?;
    let kubeconfig = cluster.controller().kubeconfig().display();
    let controllers = go
        .arg(format!("--kubeconfig={kubeconfig}"))
        .arg(format!("--provider-endpoint={}", provider.endpoint()))
        .args(["--cluster-cidr=10.244.0.0/16", "--skip-ipv6-routes"])
        .arg("--route-reconciliation-period=500ms")
        .spawn()?;

    for worker in &workers {
        let joined = cluster.wait_joined(worker.host_label()).await?;
        assert_eq!(joined.annotations()[ANNOTATION], COMPARTMENT);
    }
    let routed = |node: &_| NodeExt::condition_status(node, "NetworkUnavailable") == Some("False");
    history.wait_for_count(3, "routed", routed).await?;
    let foreign = cluster.node("foreign").await?;
    assert!(foreign.taint_keys().contains(&UNINITIALIZED_TAINT));
    let log = controllers.log();
    assert!(
        !log.contains("is foreign") && !log.contains("error syncing"),
        "{log}"
    );

    for worker in &workers[1..] {
        oci.update(&worker.id, |it| it.state = "TERMINATED".into());
    }
    for worker in &workers[1..] {
        cluster.delete(worker.host_label()).await?;
    }
    until("only the live Node has a route", || {
        let routes = oci.routes().into_keys();
        (routes.filter(|cidr| cidr.starts_with("10.244."))).eq(["10.244.0.0/24"])
    })
    .await
}
