//! The budget pool's store, and its faults.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Service, Valkey};
use tokio::time::sleep;

/// The default of `--pool-share`.
pub(crate) const POOL_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreTrouble {
    /// It comes back with nothing, or with what an earlier `Rollback` saved.
    Kill,
    Freeze,
    Full,
    /// It saves, lends on, and restarts from what it saved.
    Rollback,
}

pub(crate) async fn afflict(store: &Valkey, trouble: StoreTrouble, lasts: Duration) -> Result<()> {
    match trouble {
        StoreTrouble::Kill => store.kill(),
        StoreTrouble::Freeze => store.freeze()?,
        StoreTrouble::Full => store.run("CONFIG SET maxmemory 1").await?,
        StoreTrouble::Rollback => store.run("SAVE").await?,
    }
    sleep(lasts).await;
    match trouble {
        StoreTrouble::Kill | StoreTrouble::Rollback => store.restart().await,
        StoreTrouble::Freeze => store.thaw(),
        StoreTrouble::Full => store.run("CONFIG SET maxmemory 0").await,
    }
}

/// Since its last start. Nothing for one that does not answer.
pub(crate) async fn borrowed_by(provider: &Service) -> f64 {
    let metrics = provider.metrics().await;
    metrics.map_or(0.0, |it| it.sum("bulkhead_budget_pool_borrowed_total", &[]))
}
