//! A short soak. `cargo xtask soak` makes the long one.

use std::time::Duration;

use anyhow::Result;
use bulkhead_soak::checker::Excuse;
use bulkhead_soak::{Fault, Mishap, Options, Scene, StoreTrouble, Trouble};

#[tokio::test]
async fn every_rule_holds_under_churn_and_faults() -> Result<()> {
    let report = bulkhead_soak::run(&Options {
        seed: 1,
        duration: Duration::from_secs(20),
        nodes: 52,
        // `FrozenLeader` is left out, since its routes take a minute to make and make again.
        faults: vec![
            Fault::Controller(Mishap::Kill),
            Fault::Provider(Mishap::FreezeFirst),
            Fault::ApiServerRestart,
            Fault::Ec2(Trouble::LostReplies),
            Fault::Ec2(Trouble::Lag),
            Fault::Ec2(Trouble::Blackout),
            Fault::Store(StoreTrouble::Kill),
            Fault::Scene(Scene::LostWatch),
            Fault::Scene(Scene::FalseAbsence),
            Fault::Scene(Scene::Rivals),
            Fault::Scene(Scene::HangingWebhook),
            Fault::Scene(Scene::UndoingWebhook),
        ],
        fail_fast: true,
        logs: None,
        debug: true,
    })
    .await?;
    let found = &report.findings;
    assert!(found.violations.is_empty(), "{report}");

    // A run in which nothing happened would break no rule either.
    for needed in [
        "fault: ApiServerRestart",
        "fault: Controller",
        "fault: Provider",
        "fault: Ec2(LostReplies) in scope 1",
        "fault: Ec2(Blackout) in scope 2",
        "fault: Store",
        "EC2 requests: CreateRoute",
        "EC2 requests in scope 2: CreateRoute",
        "ELB requests: elb:RegisterInstances",
        "ELB requests: elbv2:RegisterTargets",
        "load balancer deletions",
        "backend removals",
        "Nodes of dead machines deleted",
        "terminations after a drain",
        "names reused",
    ] {
        let happened = found.counts.keys().any(|what| what.starts_with(needed));
        assert!(happened, "no {needed:?} in\n{report}");
    }
    assert!(
        found.excuses.contains_key(&Excuse::DeniedForTheGrace),
        "{report}"
    );
    assert!(report.borrowed > 0.0, "{report}");
    Ok(())
}
