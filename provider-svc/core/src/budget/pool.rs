//! Borrows from a pool that all the clusters of an account share.
//!
//! Requests know nothing of it. This task pours borrowed tokens into the buckets that have
//! waiters, and never more than fits. So a bucket's own size still bounds what leaves at once,
//! however long a request holds its token.

mod borrower;
mod spell;

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::PoolStatus;
use tokio::time::{Instant, sleep, timeout};

use self::borrower::Borrower;
use super::{Budget, lender::Lender};

const NAME_CHECK: Duration = Duration::from_millis(200);
/// A name that is still unknown by then will hardly come by itself.
const NAME_PATIENCE: Duration = Duration::from_secs(30);

impl Budget {
    /// Borrows for `cluster` from the pool that `name` gives, once it gives one. Never returns.
    pub async fn draw_on_pool(
        self: Arc<Self>,
        lender: impl Lender,
        name: impl Fn() -> Option<String>,
        cluster: String,
    ) {
        let mut status = PoolStatus {
            store: lender.address(),
            ..PoolStatus::default()
        };
        let (began, mut warned) = (Instant::now(), false);
        status.name = loop {
            if let Some(name) = name() {
                break name;
            }
            status.share = self.gates.lock().settings.pool_share;
            *self.pool.lock() = Some(status.clone());
            let is_wanted = timeout(Duration::ZERO, self.demand.notified())
                .await
                .is_ok();
            if is_wanted && !warned && began.elapsed() >= NAME_PATIENCE {
                tracing::warn!(
                    scope = self.scope(),
                    "the account's ID is not known, so no pool is used; set --pool-name"
                );
                warned = true;
            }
            sleep(NAME_CHECK).await;
        };
        Borrower::new(self, lender, status, cluster).run().await;
    }

    /// `None` without a pool.
    pub fn pool_status(&self) -> Option<PoolStatus> {
        self.pool.lock().clone()
    }

    /// Each bucket's label, with the burst and rate that a pool would have for it.
    pub fn when_pooled(&self) -> Vec<(String, f64, f64)> {
        let gates = self.gates.lock();
        Vec::from_iter(gates.by_action.values().map(|gate| {
            let allowance = gates.settings.pooled(gate.action);
            (gate.label.clone(), allowance.burst, allowance.rate)
        }))
    }

    /// Says so if this cluster's own shares and a pool's are more than the account has.
    pub fn pool_excess(&self) -> Option<String> {
        let mut status = PoolStatus::default();
        borrower::add_up(&mut status, &[self.gates.lock().shares()]);
        Some(status.excess).filter(|excess| !excess.is_empty())
    }
}
