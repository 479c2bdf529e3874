//! An answer that was true a moment ago must not cost a live machine its Node.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Fault, Request};
use bulkhead_lab::{Lab, NodeExt, TestNode, stays, until};

fn is_lookup(request: &Request) -> bool {
    !request.filter("instance-id").is_empty()
}

#[tokio::test]
async fn absences_from_a_blind_spell_do_not_count_once_the_cloud_shows_the_cluster() -> Result<()> {
    let lab = Lab::start().await?;
    let instance = lab.ec2.launch();
    let name = &instance.private_dns_name;
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let quick = ["--missing-instance-grace=1s", "--node-monitor-period=1s"];
    let _controller = lab.controller(&provider).args(quick).start().await?;
    lab.cluster.create(TestNode::joining(&instance)).await?;
    lab.cluster.wait_joined(name).await?;
    let listed = [("result", "ok")];
    (provider.wait_for_metric("bulkhead_inventory_listings_total", &listed, 1.0)).await?;

    // The blind spell ends with the very listing that is to confirm the absence.
    let blind = Arc::new(AtomicBool::new(true));
    let is_blind = blind.clone();
    let nothing = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";
    let fault = Fault::body(nothing).on("DescribeInstances");
    lab.ec2.inject(
        fault.when(move |request| {
            is_blind.fetch_and(is_lookup(request), SeqCst) && is_lookup(request)
        }),
    );
    lab.cluster.set_ready(name, false).await?;
    until("the listing", || !blind.load(SeqCst)).await?;
    lab.cluster
        .wait_for_event(name, "NodeDeletionDelayed")
        .await?;
    stays(Duration::from_secs(3), "the Node is kept", async || {
        ensure!(lab.cluster.has_node(name).await?);
        Ok(())
    })
    .await
}

/// With the old machine's providerID, the new Node would be deleted as terminated.
#[tokio::test]
async fn a_controller_that_missed_a_deletion_does_not_trust_a_cached_name() -> Result<()> {
    let lab = Lab::start().await?;
    let old = lab.ec2.launch();
    let name = &old.private_dns_name;
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let controller = lab.controller(&provider).start().await?;
    lab.cluster.create(TestNode::joining_by_name(&old)).await?;
    lab.cluster.wait_joined(name).await?;
    controller.kill();

    lab.ec2.terminate(&old.id);
    lab.cluster.delete(name).await?;
    let heir = (lab.ec2).launch_with(|heir| heir.set_private_ip(old.private_ip().unwrap()));
    lab.cluster.create(TestNode::joining_by_name(&heir)).await?;
    controller.restart().await?;
    let node = lab.cluster.wait_joined(name).await?;
    assert_eq!(node.provider_id(), Some(&*heir.provider_id()));
    Ok(())
}
