//! Admission webhooks that do not answer.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bulkhead_lab::{
    Admission, Lab, NodeExt, PATIENCE, TestNode, WEBHOOK_LABEL, Webhook, eventually,
    eventually_within, stays, until,
};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;

use super::patient_write;
use crate::controller::register;
use crate::routes::{node, wait_for_network, with_routes};
use crate::scene::{all_hold, dead_node, has_route, is_warning, routed_instance, says};

/// Passes if `work` ends first, and prints how long it took.
async fn before(
    timed_out: impl Future,
    what: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let began = Instant::now();
    tokio::select! {
        biased;
        _ = timed_out => bail!("it still waited when the first stuck write timed out"),
        result = work => result?,
    }
    println!("{what} took {:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_webhook_that_hangs_for_200_nodes_holds_up_no_other() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    // 140 want to join, 30 want their route's condition, and 30 want deleting.
    let stuck = |node: TestNode| node.label(WEBHOOK_LABEL, "stuck");
    let joining = ec2.launch_many(140);
    let routed = (0..30).map(|n| node(&routed_instance(ec2, &table, n), n));
    let nodes = joining.iter().map(TestNode::joining).chain(routed);
    cluster.create_all(nodes.map(stuck)).await?;
    for _ in 0..30 {
        dead_node(lab, stuck).await?;
    }
    cluster.create(stuck(TestNode::named("sentinel"))).await?;
    let hang = Admission::HangThenFail { seconds: 30 };
    let webhook = Webhook::start(cluster, "stuck.lab.example", "stuck", hang).await?;
    let history = cluster.record_nodes().await?;
    let other_client = cluster.identity("other-client").await?;
    let provider = lab.provider().start().await?;

    // This write is stuck before any of the controller's, so it is the first to time out.
    let first_write = tokio::spawn(async move { patient_write(&other_client, "sentinel").await });
    let timed_out = first_write.map(drop).shared();
    until("the first write to hang", || webhook.calls() == 1).await?;
    let controller = with_routes(lab.controller(&provider)).arg("--node-monitor-period=1s");
    let _controller = controller.start().await?;
    until("the controller's writes to hang", || webhook.calls() > 8).await?;
    stays(Duration::from_secs(3), "the Nodes are stuck", async || {
        ensure!(history.count(Node::is_uninitialized) == joining.len());
        Ok(())
    })
    .await?;

    let join = async {
        let name = register(lab, |node| node).await?;
        cluster.wait_joined(&name).await.map(drop)
    };
    let deletion = async {
        cluster
            .wait_deleted(&dead_node(lab, |node| node).await?)
            .await
    };
    let route = async {
        let instance = ec2.launch();
        cluster.create(node(&instance, 30)).await?;
        wait_for_network(cluster, &instance, "False").await?;
        ensure!(has_route(ec2, &table, 30, &instance), "it has no route");
        Ok(())
    };
    let is_named_in = async |reason: &str| {
        eventually(&format!("a Warning {reason} that names it"), async || {
            let mut events = cluster.all_events().await?;
            events.retain(|event| is_warning(event, reason));
            let named = events.iter().any(|event| says(event, webhook.name()));
            let last = events.last().map(|event| &event.message);
            ensure!(named, "the last is {last:?}");
            Ok(())
        })
        .await
    };
    let (join, deletion, route) = tokio::join!(
        before(timed_out.clone(), "another Node's join", join),
        before(timed_out.clone(), "another Node's deletion", deletion),
        before(timed_out.clone(), "another Node's route", route),
    );
    timed_out.await;
    let (refused, undeleted) = tokio::join!(
        is_named_in("NodeWriteRefused"),
        is_named_in("DeletingNodeFailed"),
    );
    all_hold([
        ("another Node's join", join),
        ("another Node's deletion", deletion),
        ("another Node's route and condition", route),
        ("a stuck join's Event", refused),
        ("a stuck deletion's Event", undeleted),
    ])?;

    webhook.remove(cluster).await?;
    let is_waiting = |node: &Node| {
        node.is_uninitialized()
            || node.condition_status("Ready") != Some("True")
            || !node.pod_cidrs().is_empty() && node.condition("NetworkUnavailable").is_none()
    };
    history.wait_for_count(0, "still waiting", is_waiting).await
}

#[tokio::test]
async fn nodes_join_through_webhooks_that_time_out_and_fail_open() -> Result<()> {
    let lab = &Lab::start().await?;
    let provider = lab.provider().start().await?;
    let _controller = lab.controller(&provider).start().await?;
    let joins = async |group: &str, timeouts: &[u8]| {
        let mut webhooks = Vec::new();
        for (serial, &seconds) in timeouts.iter().enumerate() {
            let name = format!("{group}-{serial}.lab.example");
            let hang = Admission::HangThenIgnore { seconds };
            webhooks.push(Webhook::start(&lab.cluster, &name, group, hang).await?);
        }
        let name = register(lab, |node| node.label(WEBHOOK_LABEL, group)).await?;
        let began = Instant::now();
        // Each of a join's two writes sits out the timeouts.
        let limit = PATIENCE + Duration::from_secs(60);
        eventually_within(limit, "the Node to join", async || {
            let calls = webhooks[0].calls();
            let joined = lab.cluster.node(&name).await?.has_joined();
            ensure!(joined, "it has not, after {calls} writes");
            Ok(())
        })
        .await?;
        println!("a join through {timeouts:?} took {:?}", began.elapsed());
        ensure!(webhooks.iter().all(|webhook| webhook.calls() >= 2));
        Ok(())
    };
    let (two, one) = tokio::join!(joins("two", &[10, 10]), joins("one", &[30]));
    all_hold([("two of 10 s", two), ("one of 30 s", one)])
}
