//! The one gate that every request to the cloud passes: a token bucket, a breaker and a fair
//! queue for each action.

mod breaker;
mod bucket;
mod file;
mod gate;
mod metrics;
mod settings;
mod ticket;

use std::{collections::BTreeMap, sync::Arc};

use bulkhead_proto::v1::BudgetStatus;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

pub use self::{
    file::BudgetFile,
    settings::{BudgetSettings, SettingsError, parse_cloud_limit, parse_share},
    ticket::Ticket,
};
use self::{gate::Gate, metrics::Metrics};
pub use crate::caller::{Caller, Priority};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    Read,
    Write,
}

/// One kind of request, with the whole account's bucket for it as the cloud documents it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Action {
    pub name: &'static str,
    pub kind: ActionKind,
    pub size: f64,
    /// Tokens a second.
    pub refill: f64,
}

impl Action {
    pub const fn read(name: &'static str, size: f64, refill: f64) -> Self {
        Self {
            name,
            kind: ActionKind::Read,
            size,
            refill,
        }
    }

    pub const fn write(name: &'static str, size: f64, refill: f64) -> Self {
        Self {
            kind: ActionKind::Write,
            ..Self::read(name, size, refill)
        }
    }
}

pub struct Budget {
    gates: Mutex<Gates>,
    metrics: Metrics,
}

struct Gates {
    settings: BudgetSettings,
    by_action: BTreeMap<&'static str, Arc<Gate>>,
}

impl Budget {
    /// `actions` are reported from the start; any other gets its bucket on first use.
    pub fn new(settings: BudgetSettings, actions: &[Action], registry: &mut Registry) -> Arc<Self> {
        let budget = Arc::new(Self {
            gates: Mutex::new(Gates {
                settings,
                by_action: BTreeMap::new(),
            }),
            metrics: Metrics::register(registry),
        });
        for action in actions {
            budget.gate(*action);
        }
        registry.register_collector(Box::new(metrics::Gauges(Arc::downgrade(&budget))));
        budget
    }

    /// A budget with the default shares, whose metrics go nowhere.
    #[cfg(test)]
    pub(crate) fn for_tests() -> Arc<Self> {
        Self::new(BudgetSettings::default(), &[], &mut Registry::default())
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

    /// Takes effect at once, also for requests that are already waiting.
    pub(crate) fn reconfigure(&self, settings: BudgetSettings) {
        let mut gates = self.gates.lock();
        for gate in gates.by_action.values() {
            gate.resize(settings.allowance(gate.action));
        }
        gates.settings = settings;
    }

    fn gate(&self, action: Action) -> Arc<Gate> {
        let Gates {
            settings,
            by_action,
        } = &mut *self.gates.lock();
        let new = || Arc::new(Gate::new(action, settings.allowance(action)));
        by_action.entry(action.name).or_insert_with(new).clone()
    }
}

#[cfg(test)]
mod tests;
