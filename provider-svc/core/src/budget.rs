//! The one gate that every request to the cloud passes: a token bucket, a breaker and a fair
//! queue for each action, and the buckets that actions share.

mod action;
mod breaker;
mod bucket;
mod file;
mod gate;
mod lender;
mod loan;
mod metrics;
mod need;
mod pool;
mod settings;
mod throttling;
mod ticket;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bulkhead_proto::v1::{BudgetStatus, PoolStatus};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::Notify;

pub use self::{
    action::{Action, ActionKind},
    file::BudgetFile,
    lender::{Ask, Lender, LoanReply, LoanRequest, Shares, TOKEN_LIFE},
    settings::{BudgetSettings, SettingsError, parse_cloud_limit, parse_share},
    ticket::{LastLook, Ticket},
};
use self::{gate::Gate, loan::Loan, metrics::BudgetMetrics};
pub use crate::caller::{Caller, Priority};

/// How late the end of throttling may be noticed.
const RECOVERY_CHECK: Duration = Duration::from_secs(5);

pub struct Budget {
    /// For the log. Unset if the provider has one scope.
    scope: OnceLock<String>,
    gates: Mutex<Gates>,
    metrics: BudgetMetrics,
    /// Tells whoever borrows from a pool that some gate has a need.
    demand: Arc<Notify>,
    pool: Mutex<Option<PoolStatus>>,
}

struct Gates {
    settings: BudgetSettings,
    /// By service and name.
    by_action: BTreeMap<(&'static str, &'static str), Arc<Gate>>,
    /// The latest, which may have ended.
    loan: Option<Loan>,
}

impl Gates {
    fn shares(&self) -> Shares {
        (self.settings).shares(self.by_action.values().map(|gate| gate.action))
    }
}

impl Budget {
    /// `actions` are reported from the start; any other gets its bucket on first use.
    pub fn new(settings: BudgetSettings, actions: &[Action], registry: &mut Registry) -> Arc<Self> {
        let budget = Arc::new(Self {
            scope: OnceLock::new(),
            gates: Mutex::new(Gates {
                settings,
                by_action: BTreeMap::new(),
                loan: None,
            }),
            metrics: BudgetMetrics::register(registry),
            demand: Arc::default(),
            pool: Mutex::default(),
        });
        for bucket in actions.iter().flat_map(|action| action.buckets()) {
            budget.gate(bucket);
        }
        registry.register_collector(Box::new(metrics::BudgetGauges(Arc::downgrade(&budget))));
        budget
    }

    /// A budget with the default shares, whose metrics go nowhere.
    #[cfg(test)]
    pub(crate) fn for_tests() -> Arc<Self> {
        Self::new(BudgetSettings::default(), &[], &mut Registry::default())
    }

    /// Has the log name the scope from now on.
    pub fn name_scope(&self, name: &str) {
        self.scope.get_or_init(|| name.to_owned());
    }

    pub fn ticket(self: &Arc<Self>, caller: Caller) -> Ticket {
        Ticket::new(self.clone(), caller)
    }

    pub fn status(&self) -> Vec<BudgetStatus> {
        let gates = self.gates.lock();
        gates.by_action.values().map(|gate| gate.status()).collect()
    }

    pub(crate) fn status_of(&self, action: Action) -> BudgetStatus {
        self.gate(action).status()
    }

    /// Ends spells of throttling, which no request may come to do. Never returns.
    pub(crate) async fn notice_recoveries(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RECOVERY_CHECK).await;
            for gate in self.gates.lock().by_action.values() {
                gate.notice_recovery(self.scope());
            }
        }
    }

    /// Takes effect at once, also for requests that are already waiting.
    pub(crate) fn reconfigure(&self, settings: BudgetSettings) {
        let mut gates = self.gates.lock();
        for gate in gates.by_action.values() {
            gate.resize(settings.allowances(gate.action));
        }
        gates.settings = settings;
    }

    fn scope(&self) -> Option<&str> {
        self.scope.get().map(String::as_str)
    }

    fn gate(&self, action: Action) -> Arc<Gate> {
        let Gates {
            settings,
            by_action,
            loan,
        } = &mut *self.gates.lock();
        let new = || {
            let gate = Gate::new(action, settings.allowances(action), self.demand.clone());
            if let Some(loan) = loan {
                gate.borrow_until(loan.until, false);
            }
            Arc::new(gate)
        };
        let key = (action.service, action.name);
        by_action.entry(key).or_insert_with(new).clone()
    }
}

#[cfg(test)]
mod tests;
