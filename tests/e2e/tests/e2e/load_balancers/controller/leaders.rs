//! A new leader or a new provider carries on.

use anyhow::Result;
use bulkhead_lab::ec2::{Fault, Nlb};
use bulkhead_lab::{Lab, ServiceExt, TestService, until};

use super::{STATES, patches_of, served, wait_for_backends};
use crate::controller::election::{SHORT_LEASE, candidate, leads, start_standby};
use crate::load_balancers::{CLIENT, cloud_writes, ids, join};

#[tokio::test]
async fn a_new_leader_writes_nothing_to_what_is_settled_and_removes_what_was_half_made()
-> Result<()> {
    let lab = Lab::start().await?;
    let mut instances = join(&lab, 1).await?;
    let providers = [lab.provider().start().await?, lab.provider().start().await?];
    let launch = |number: usize| {
        let candidate = candidate(&lab, &providers[number]).args(SHORT_LEASE);
        candidate.arg("--controllers=service")
    };
    let first = launch(0).start().await?;
    leads(&first).await?;
    let second = start_standby(launch(1)).await?;
    let settled = served(&lab, TestService::classic("settled")).await?;
    first
        .wait_for_metric(STATES, &[("state", "ready")], 1.0)
        .await?;

    lab.ec2.inject(Fault::hang().on("elbv2:CreateListener"));
    let half_made = lab
        .cluster
        .create_service(TestService::nlb("half-made"))
        .await?;
    until("a listener to be asked for", || {
        lab.ec2.calls("elbv2:CreateListener") > 0
    })
    .await?;
    assert!(
        lab.ec2
            .get::<Nlb>(&half_made.load_balancer_name())
            .is_some()
    );
    first.kill();
    providers[0].kill();
    let (writes, patches) = (cloud_writes(&lab.ec2).len(), patches_of(&lab, "settled")?);
    let events = lab.cluster.events("settled").await?.len();
    lab.cluster.delete_service("half-made").await?;
    lab.ec2.clear_faults();

    lab.cluster.wait_service_deleted("half-made").await?;
    second
        .wait_for_metric(STATES, &[("state", "ready")], 1.0)
        .await?;
    let since = cloud_writes(&lab.ec2).split_off(writes);
    assert!(
        since
            .iter()
            .all(|it| it.contains("Delete") || it.contains("Revoke")),
        "{since:?}"
    );
    assert_eq!(patches_of(&lab, "settled")?, patches);
    assert_eq!(lab.cluster.events("settled").await?.len(), events);

    instances.extend(join(&lab, 1).await?);
    wait_for_backends(&lab, &settled, &ids(&instances)).await?;
    lab.cluster.delete_service("settled").await?;
    lab.cluster.wait_service_deleted("settled").await?;
    assert_eq!(lab.ec2.leftovers(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_leader_finishes_through_a_new_provider_what_the_last_one_began() -> Result<()> {
    let lab = Lab::start().await?;
    let nodes = ids(&join(&lab, 1).await?);
    let provider = lab.provider().start().await?;
    let leader = candidate(&lab, &provider).args(SHORT_LEASE);
    let leader = leader.arg("--controllers=service").start().await?;
    leads(&leader).await?;
    lab.ec2.inject(Fault::hang().on("elbv2:CreateListener"));
    let kept = lab.cluster.create_service(TestService::nlb("kept")).await?;
    lab.cluster.create_service(TestService::nlb("gone")).await?;
    until("both listeners to be asked for", || {
        lab.ec2.calls("elbv2:CreateListener") >= 2
    })
    .await?;
    provider.kill();
    lab.cluster.delete_service("gone").await?;
    lab.ec2.clear_faults();
    provider.restart().await?;

    lab.cluster.wait_service_deleted("gone").await?;
    lab.cluster.wait_for_hostname("kept").await?;
    leader
        .wait_for_metric(STATES, &[("state", "ready")], 1.0)
        .await?;
    let reached = lab.ec2.reach(&kept.load_balancer_name(), CLIENT, "TCP", 80);
    assert!(reached.into_iter().map(|(id, _)| id).eq(nodes));
    assert_eq!(lab.ec2.calls("elbv2:CreateLoadBalancer"), 2);
    assert_eq!(lab.ec2.all::<Nlb>().len(), 1);
    assert_eq!(lab.cluster.warnings("kept").await?, [""; 0]);
    Ok(())
}
