//! Bulkhead's own deletion of a Node never leads it to terminate a machine.

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::Instance;
use bulkhead_lab::{Admission, Lab, TestNode, WEBHOOK_LABEL, Webhook, eventually, stays, until};

use super::LONGER_THAN_A_DRAIN;
use crate::node_termination::{is_held, is_running, machine};
use crate::scene::{all_hold, name};

/// The instance shows again as soon as the controller's DELETE has taken effect.
async fn show_once_deleted(lab: &Lab, instance: &Instance) -> Result<()> {
    eventually("the Node's deletion", async || {
        let node = lab.cluster.nodes().get_opt(name(instance)).await?;
        ensure!(node.is_none_or(|node| node.metadata.deletion_timestamp.is_some()));
        Ok(())
    })
    .await?;
    lab.ec2.set_hidden(&instance.id, false);
    Ok(())
}

async fn is_released_alive(lab: &Lab, instance: &Instance) -> Result<()> {
    eventually("the Node's release", async || {
        let node = lab.cluster.nodes().get_opt(name(instance)).await?;
        ensure!(!node.is_some_and(|node| is_held(&node)), "it is held");
        Ok(())
    })
    .await?;
    ensure!(is_running(lab, instance), "the machine was terminated");
    Ok(())
}

#[tokio::test]
async fn a_false_absence_never_costs_the_machine_wherever_the_controller_dies() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    // The provider must see some of the cluster, or no absence counts.
    ec2.launch();
    let silent = |node: TestNode| node.ready(false);
    let slow_to_delete = |node| silent(node).label(WEBHOOK_LABEL, "slow");
    let (undisturbed, _) = machine(lab, silent).await?;
    let (deleted, _) = machine(lab, silent).await?;
    let (lingering, _) = machine(lab, |node| silent(node).finalizer("example.com/other")).await?;
    let (reprieved, _) = machine(lab, slow_to_delete).await?;
    let (deleted_later, _) = machine(lab, slow_to_delete).await?;
    let webhook = Webhook::start(
        cluster,
        "slow.lab.example",
        "slow",
        Admission::HangOnDeletion,
    );
    let webhook = webhook.await?;
    let history = cluster.record_nodes().await?;
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let controller = lab.controller(&provider).args([
        "--controllers=*,node-termination",
        "--node-monitor-period=300ms",
        "--missing-instance-grace=2s",
    ]);
    let controller = controller.start().await?;
    history.wait_for_count(5, "held", is_held).await?;

    ec2.set_hidden(&undisturbed.id, true);
    show_once_deleted(lab, &undisturbed).await?;
    let without_a_crash = is_released_alive(lab, &undisturbed).await;

    // It dies when two DELETEs have taken effect, and two others are sent and have not.
    for instance in [&deleted, &lingering, &reprieved, &deleted_later] {
        ec2.set_hidden(&instance.id, true);
    }
    tokio::try_join!(
        show_once_deleted(lab, &deleted),
        show_once_deleted(lab, &lingering),
        until("two DELETEs to hang", || webhook.calls() >= 2),
    )?;
    controller.kill();
    until("them to end", || webhook.ended() == webhook.calls()).await?;
    webhook.remove(cluster).await?;
    ec2.set_hidden(&reprieved.id, false);
    controller.restart().await?;

    let (after, beside_another, before, twice) = tokio::join!(
        is_released_alive(lab, &deleted),
        is_released_alive(lab, &lingering),
        async {
            let node = cluster.wait_for(name(&reprieved), "held again", is_held);
            let deletion = node.await?.metadata.deletion_timestamp;
            ensure!(deletion.is_none(), "the Node was deleted");
            Ok(())
        },
        async {
            show_once_deleted(lab, &deleted_later).await?;
            is_released_alive(lab, &deleted_later).await
        },
    );
    all_hold([
        ("no crash", without_a_crash),
        ("a crash after the DELETE", after),
        ("the same, with another finalizer", beside_another),
        ("a crash before the DELETE, and the instance shows", before),
        ("a crash before the DELETE, and it stays hidden", twice),
    ])?;
    stays(LONGER_THAN_A_DRAIN, "no termination", async || {
        ensure!(ec2.calls("TerminateInstances") == 0);
        Ok(())
    })
    .await
}
