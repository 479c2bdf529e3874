//! Nodes join through faults of the cloud and of a provider.

use std::{
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use anyhow::Result;
use bulkhead_lab::{Lab, NodeExt, TestNode, ec2::Fault, until};

use super::assert_never_half_initialized;

#[tokio::test]
async fn twenty_seconds_of_refusals_cost_sixty_attempts_at_most() -> Result<()> {
    let lab = Lab::start().await?;
    let history = lab.cluster.record_nodes().await?;
    lab.cluster
        .create_all(lab.ec2.launch_many(500).iter().map(TestNode::joining))
        .await?;
    lab.ec2.inject(Fault::throttle());
    let provider = lab.provider().start().await?;
    let controller = lab.controller(&provider).start().await?;

    until("the first attempt", || lab.ec2.total_calls() > 0).await?;
    let end = lab.ec2.requests()[0].at + Duration::from_secs(20);
    tokio::time::sleep_until(end.into()).await;
    let attempts = lab.ec2.count(|request| request.at < end);
    assert!(attempts <= 60, "{attempts} attempts");
    assert_eq!(history.count(NodeExt::has_joined), 0);

    lab.ec2.clear_faults();
    let recovered = Instant::now();
    history
        .wait_for_count(500, "joined", NodeExt::has_joined)
        .await?;
    println!(
        "{attempts} attempts; all joined {:?} later",
        recovered.elapsed()
    );
    assert_never_half_initialized(&history);
    assert!(
        controller.log_lines("WARN").len() < 20,
        "{}",
        controller.log()
    );
    Ok(())
}

#[tokio::test]
async fn nodes_join_through_errors_a_zones_outage_and_a_providers_death() -> Result<()> {
    let lab = Lab::start().await?;
    let history = lab.cluster.record_nodes().await?;
    let provider = || lab.provider().arg("--refresh-interval=2s").start();
    let (first, second) = (provider().await?, provider().await?);
    let standby = format!("--provider-endpoint={}", second.endpoint());
    let controller = lab.controller(&first).also(standby).start().await?;

    let instance = lab.ec2.launch();
    let name = &instance.private_dns_name;
    lab.ec2
        .inject(Fault::internal_error().on("DescribeInstances").times(3));
    lab.cluster
        .create(TestNode::joining_by_name(&instance))
        .await?;
    lab.cluster.wait_joined(name).await?;
    until("three failures", || {
        lab.ec2.count(|it| it.error_code().is_some()) == 3
    })
    .await?;

    // Whichever one the controller uses, it dies or hangs in turn.
    for (lost, last) in [(&first, 1), (&second, 2)] {
        match last {
            1 => lost.kill(),
            _ => lost.freeze()?,
        }
        let (late, ip) = (lab.ec2.launch(), Ipv4Addr::new(192, 0, 2, last));
        lab.cluster.create(TestNode::joining(&late)).await?;
        lab.cluster.wait_joined(&late.private_dns_name).await?;
        lab.ec2.update(&instance.id, |it| it.set_public_ip(ip));
        let public = |node: &_| NodeExt::addresses(node).contains(&("ExternalIP", &ip.to_string()));
        lab.cluster
            .wait_for(name, "an address by the other's watch", public)
            .await?;
        lost.restart().await?;
    }

    lab.ec2
        .configure(|it| it.zones_down = [instance.zone.clone()].into());
    let instances = lab.ec2.launch_many(30);
    lab.cluster
        .create_all(instances.iter().map(TestNode::joining))
        .await?;
    let (down, elsewhere): (Vec<_>, Vec<_>) =
        instances.iter().partition(|it| it.zone == instance.zone);
    assert_eq!((down.len(), elsewhere.len()), (10, 20));
    for instance in elsewhere {
        lab.cluster.wait_joined(&instance.private_dns_name).await?;
    }
    lab.cluster
        .wait_for_event(&down[0].private_dns_name, "InstanceLookupFailed")
        .await?;
    assert_eq!(history.count(NodeExt::is_uninitialized), 10);

    lab.ec2.configure(|it| it.zones_down.clear());
    history
        .wait_for_count(33, "joined", NodeExt::has_joined)
        .await?;
    assert_never_half_initialized(&history);
    assert!(
        controller.log_lines("ERROR").is_empty(),
        "{}",
        controller.log()
    );
    Ok(())
}
