//! A new leader, with a provider of its own, carries on.

use anyhow::Result;
use bulkhead_lab::ec2::{Fault, Nlb};
use bulkhead_lab::{Lab, ServiceExt, TestService, until};

use super::{STATES, patches_of, served, wait_for_backends};
use crate::controller::election::{SHORT_LEASE, candidate, leads, start_standby};
use crate::load_balancers::{cloud_writes, ids, join};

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
