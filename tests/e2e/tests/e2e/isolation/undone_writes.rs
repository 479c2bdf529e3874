//! Someone else undoes what the controller writes.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::Instance;
use bulkhead_lab::{
    Admission, Lab, NodeExt, Service, TestNode, WEBHOOK_LABEL, Webhook, stays, until,
};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::controller::register;
use crate::scene::{all_hold, name, says, warnings};

/// A controller for the case's Nodes alone, so that its metrics are that case's.
async fn controller_for(lab: &Lab, provider: &Service, case: &str) -> Result<Service> {
    let selector = format!("--node-selector={WEBHOOK_LABEL}={case}");
    lab.controller(provider).arg(selector).start().await
}

async fn backs_off(lab: &Lab, provider: &Service, case: &str, undo: Admission) -> Result<()> {
    let cluster = &lab.cluster;
    let webhook = Webhook::start(cluster, &format!("{case}.lab.example"), case, undo).await?;
    let controller = controller_for(lab, provider, case).await?;
    let name = register(lab, |node| node.label(WEBHOOK_LABEL, case)).await?;
    until("the taint to be put back", || webhook.ended() >= 2).await?;
    tokio::time::sleep(Duration::from_secs(6)).await;

    let metrics = controller.metrics().await?;
    let patched = [("result", "success"), ("kind", "node_patch")];
    let successes = metrics.sum("bulkhead_writes_total", &patched);
    let initialized = metrics.sum("bulkhead_nodes_initialized_total", &[]);
    let writes = cluster.writes_to(&name)?.len();
    let warned = warnings(cluster, &name, "NodeWriteUndone").await?.len();
    ensure!(
        writes <= 6 && successes == 0.0 && initialized == 0.0 && warned == 1,
        "{writes} writes, {successes} successes, {initialized} joins and {warned} Warnings"
    );

    webhook.remove(cluster).await?;
    cluster.wait_joined(&name).await?;
    (controller.wait_for_metric("bulkhead_nodes_initialized_total", &[], 1.0)).await
}

/// Plays a kubelet without `--cloud-provider=external`, at ten times its pace.
async fn gives_way(lab: &Lab, instance: &Instance, node: TestNode) -> Result<()> {
    let (cluster, name) = (&lab.cluster, name(instance));
    let node = node
        .label(WEBHOOK_LABEL, "kubelet")
        .address("Hostname", "its-own");
    let registered = cluster.create(node).await?;
    let own = registered.addresses();
    (cluster.wait_for(name, "the cloud's addresses", |now| now.addresses() != own)).await?;

    let addresses = registered.status.as_ref().map(|status| &status.addresses);
    let restore = Patch::Merge(json!({ "status": { "addresses": addresses } }));
    let as_kubelet = PatchParams {
        field_manager: Some("kubelet".into()),
        ..Default::default()
    };
    for _ in 0..6 {
        (cluster.nodes().patch_status(name, &as_kubelet, &restore)).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    stays(Duration::from_secs(2), "one write", async || {
        let writes = cluster.writes_to(name)?.into_iter();
        let writes = (writes.filter(|write| write.resource == "nodes/status")).count();
        ensure!(writes == 1, "there were {writes}");
        Ok(())
    })
    .await?;
    cluster.wait_for_event(name, "AddressesOverwritten").await?;
    let warned = warnings(cluster, name, "AddressesOverwritten").await?;
    ensure!(
        matches!(&*warned, [only] if says(only, "--cloud-provider=external")),
        "{warned:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_write_that_is_undone_starts_no_war() -> Result<()> {
    let lab = &Lab::start().await?;
    let [claimed, unclaimed] = [(); 2].map(|()| lab.ec2.launch());
    let provider = &lab.provider().start().await?;
    let _controller = controller_for(lab, provider, "kubelet").await?;
    let (plain, stamped, with_id, without_id) = tokio::join!(
        backs_off(lab, provider, "plain", Admission::RestoreTaint),
        backs_off(lab, provider, "stamped", Admission::RestoreTaintAndStamp),
        gives_way(lab, &claimed, TestNode::joined(&claimed)),
        gives_way(lab, &unclaimed, TestNode::named(name(&unclaimed))),
    );
    all_hold([
        ("a webhook restores the taint", plain),
        ("it also changes an annotation", stamped),
        ("a kubelet restores its addresses", with_id),
        ("the same without a providerID", without_id),
    ])
}
