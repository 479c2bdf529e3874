//! A short soak. `cargo xtask soak` makes the long one.

use std::time::Duration;

use anyhow::Result;
use bulkhead_soak::Options;

#[tokio::test]
async fn every_rule_holds_under_churn_and_faults() -> Result<()> {
    let report = bulkhead_soak::run(&Options {
        seed: 1,
        duration: Duration::from_secs(20),
        nodes: 52,
        fail_fast: true,
        logs: None,
        debug: true,
    })
    .await?;
    assert!(report.violations.is_empty(), "{report}");

    // A run in which nothing happened would break no rule either.
    for needed in [
        "fault: ApiServerRestart",
        "fault: Controller",
        "fault: Provider",
        "fault: Ec2",
        "EC2 requests: CreateRoute",
        "Nodes of dead machines deleted",
        "terminations after a drain",
        "names reused",
    ] {
        let happened = report.counts.keys().any(|what| what.starts_with(needed));
        assert!(happened, "no {needed:?} in\n{report}");
    }
    Ok(())
}
