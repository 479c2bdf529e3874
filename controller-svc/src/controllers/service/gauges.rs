//! The controller's metrics.

use bulkhead_decisions::controllers::service::words::STUCK_LABELS;
use bulkhead_proto::v1::LoadBalancerChange;
use prometheus_client::registry::Registry;

use super::ledger::Ledger;
use crate::metrics::{Counters, LeaderGauges};

#[derive(Clone)]
pub(super) struct Gauges {
    by_state: LeaderGauges,
    stuck: LeaderGauges,
    stale: LeaderGauges,
    pub watch_failing: LeaderGauges,
    changes: Counters,
}

impl Gauges {
    pub fn new(registry: &mut Registry) -> Self {
        let help = "Services whose load balancer this controller keeps";
        let label = ("state", &["ready", "pending", "failed", "deleting"][..]);
        let by_state = LeaderGauges::new(registry, "load_balancers", help, label);
        let help = "Services whose last sync or deletion failed";
        let label = ("reason", &STUCK_LABELS[..]);
        let stuck = LeaderGauges::new(registry, "load_balancers_stuck", help, label);
        let help = "Services whose backends could not be put right";
        let stale = LeaderGauges::single(registry, "load_balancers_with_stale_backends", help);
        let help = "1 while the Services cannot be listed or watched";
        let watch_failing = LeaderGauges::single(registry, "service_watch_failing", help);
        let help = "Writes to load balancers and their parts";
        let label = ("impact", &["change", "removal"][..]);
        Self {
            by_state,
            stuck,
            stale,
            watch_failing,
            changes: Counters::new(registry, "load_balancer_changes", help, label),
        }
    }

    pub fn follow(&self, ledger: &mut Ledger) {
        if std::mem::take(&mut ledger.is_uncounted) {
            let healths = || ledger.healths();
            self.by_state.count(healths().filter_map(|it| it.state));
            let reasons =
                healths().map(|it| it.stuck.or(it.write_refused.then_some("WriteRefused")));
            self.stuck.count(reasons.flatten());
            let stale = healths().filter(|it| it.has_stale_backends).count();
            self.stale.set(|_| stale);
        }
    }

    pub fn count_changes(&self, changes: &[LoadBalancerChange]) {
        for change in changes {
            self.changes
                .inc(if change.destroys { "removal" } else { "change" });
        }
    }
}
