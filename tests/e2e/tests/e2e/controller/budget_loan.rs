//! Of the chart's three providers, the leader's has most of the budget.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::{Lab, Service, eventually};

use super::election::{SHORT_LEASE, candidate, leads, start_standby};

const BORROWING: &str = "bulkhead_budget_borrowing";

/// Waits until `borrower` has the loan. `other` may have it before, but never as well.
async fn loan_moves(other: &Service, borrower: &Service) -> Result<()> {
    borrower.wait_for_metric(BORROWING, &[], 1.0).await?;
    ensure!(other.metrics().await?.get(BORROWING, &[]) == Some(0.0));
    for (provider, eighteenths) in [(borrower, 16.0), (other, 1.0)] {
        eventually("a part of the 2.5 routes a second", async || {
            let action = [("action", "CreateRoute")];
            let rate = (provider.metrics().await?).sum("bulkhead_budget_configured_rate", &action);
            ensure!((rate - 2.5 * eighteenths / 18.0).abs() < 1e-6, "{rate}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_loan_follows_a_handover_a_restart_a_freeze_and_a_change_of_provider() -> Result<()> {
    let lab = &Lab::start().await?;
    let provider = || lab.provider().arg("--replicas=3").start();
    let (a, b, c) = tokio::try_join!(provider(), provider(), provider())?;
    let first = candidate(lab, &a).args(SHORT_LEASE).start().await?;
    leads(&first).await?;
    let second = start_standby(candidate(lab, &b).args(SHORT_LEASE)).await?;
    loan_moves(&b, &a).await?;

    first.terminate().await?;
    loan_moves(&a, &b).await?;
    b.restart().await?;
    loan_moves(&a, &b).await?;

    let with_spare = candidate(lab, &c).also(format!("--provider-endpoint={}", a.endpoint()));
    let _third = start_standby(with_spare.args(SHORT_LEASE)).await?;
    second.freeze()?;
    loan_moves(&b, &c).await?;

    c.freeze()?;
    a.wait_for_metric(BORROWING, &[], 1.0).await?;
    c.thaw()?;
    // Whatever was on its way to the frozen provider arrives now.
    tokio::time::sleep(Duration::from_millis(200)).await;
    loan_moves(&c, &a).await
}
