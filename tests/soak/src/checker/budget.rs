//! All providers' requests together, held against the cluster's share of EC2's documented buckets.
//!
//! A request takes its token some time before it arrives, so a starved machine bunches arrivals.
//! Two bounds hold all the same: an exact one on the total since the first start, and one on
//! every stretch of time, which is widened by the longest that a request can be on its way.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{CloudRequest, Settings};

/// After this long, a provider gives a request up.
pub(super) const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// On a paused clock a request comes at the very moment of its token.
const ROUNDING: f64 = 1e-6;
/// What a replica keeps of its part, by default.
const OWN_PART: f64 = 1.0 / 6.0;
const LEAST_KEPT_RATE: f64 = 0.05;

pub(super) struct Budgets {
    settings: Settings,
    /// The part of the account that the providers may borrow besides.
    pub pool_share: f64,
    providers: HashSet<String>,
    /// Each brings a full bucket of a provider's own.
    starts: Vec<Duration>,
    spent: HashMap<String, Spent>,
}

#[derive(Default)]
struct Spent {
    total: f64,
    /// Tokens taken and not yet regained.
    debt: f64,
    at: Duration,
    restarts: usize,
}

pub(super) enum Spending {
    Within,
    /// Beyond the bucket, unless earlier requests were delayed on their way.
    Bunched,
    Beyond(String),
}

impl Budgets {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            pool_share: 0.0,
            providers: HashSet::new(),
            starts: Vec::new(),
            spent: HashMap::new(),
        }
    }

    pub fn started(&mut self, name: &str, at: Duration) {
        self.providers.insert(name.into());
        self.starts.push(at);
    }

    /// The burst of one provider's own, and the burst and rate of all that run, with the loan and
    /// the pool. By default the cluster has a quarter of the bucket for reads, and half for writes.
    fn allowance(&self, action: &str) -> (f64, f64, f64) {
        let (burst, rate) = match action {
            "DescribeInstanceTopology" => (0.25, 0.25),
            "CreateTags" | "DeleteTags" => (50.0, 5.0),
            "ModifyNetworkInterfaceAttribute" | "TerminateInstances" => (50.0, 2.5),
            read if read.starts_with("Describe") => (25.0, 5.0),
            _ => (25.0, 2.5),
        };
        let default_share = if action.starts_with("Describe") {
            0.25
        } else {
            0.5
        };
        let pooled = self.pool_share / default_share;
        let (pool_burst, pool_rate) = (burst * pooled, rate * pooled);
        let (burst, rate) = (burst * self.settings.share, rate * self.settings.share);
        let (replicas, running) = (
            f64::from(self.settings.replicas),
            self.providers.len() as f64,
        );
        let own = if replicas > 1.0 {
            OWN_PART / replicas
        } else {
            1.0
        };
        let own_burst = f64::max(burst * own, 1.0);
        let absent = replicas - running;
        let burst = f64::max(burst - absent * own_burst, running * own_burst);
        let own_rate = f64::max(rate * own, f64::min(rate / replicas, LEAST_KEPT_RATE));
        (
            own_burst,
            burst + pool_burst,
            rate - absent * own_rate + pool_rate,
        )
    }

    /// `delay` is how much longer than its deadline a request may have been on its way.
    pub fn spend(&mut self, request: &CloudRequest, delay: Duration) -> Spending {
        let (name, action, at) = (&request.provider, &request.action, request.at);
        if !self.providers.contains(name) {
            return Spending::Beyond(format!("{name:?} is no provider"));
        }
        let (own_burst, burst, rate) = self.allowance(action);
        let starts = self.starts.iter().filter(|start| **start <= at).count();
        let restarts = starts.saturating_sub(self.providers.len());
        let spent = self.spent.entry(action.clone()).or_default();
        let regained = rate * at.saturating_sub(spent.at).as_secs_f64()
            + own_burst * restarts.saturating_sub(spent.restarts) as f64;
        spent.debt = (spent.debt - regained).max(0.0) + 1.0;
        spent.total += 1.0;
        (spent.at, spent.restarts) = (spent.at.max(at), spent.restarts.max(restarts));

        let age = at.saturating_sub(self.starts[0]).as_secs_f64();
        if spent.total > burst + restarts as f64 * own_burst + rate * age + ROUNDING {
            Spending::Beyond(format!(
                "the providers sent more {action} than they have had tokens for"
            ))
        } else if spent.debt > burst + rate * (REQUEST_DEADLINE + delay).as_secs_f64() {
            Spending::Beyond(format!(
                "the providers sent {action} faster than {rate:.2} a second, burst {burst:.1}"
            ))
        } else if spent.debt > burst + ROUNDING {
            Spending::Bunched
        } else {
            Spending::Within
        }
    }
}
