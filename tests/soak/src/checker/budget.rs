//! Each provider's requests, held against its share of EC2's documented buckets.
//!
//! A request takes its token some time before it arrives, so a starved machine bunches arrivals.
//! Two bounds hold all the same: an exact one on the total since the first start, and one on
//! every stretch of time, which is widened by the longest that a request can be on its way.

use std::collections::HashMap;
use std::time::Duration;

use super::CloudRequest;

/// After this long, a provider gives a request up.
pub(super) const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// On a paused clock a request comes at the very moment of its token.
const ROUNDING: f64 = 1e-6;

pub(super) struct Budgets {
    replicas: f64,
    providers: HashMap<String, Provider>,
}

#[derive(Default)]
struct Provider {
    /// Each brings a full bucket.
    starts: Vec<Duration>,
    spent: HashMap<String, Spent>,
}

#[derive(Default)]
struct Spent {
    total: f64,
    /// Tokens taken and not yet regained.
    debt: f64,
    at: Duration,
}

pub(super) enum Spending {
    Within,
    /// Beyond the bucket, unless earlier requests were delayed on their way.
    Bunched,
    Beyond(String),
}

impl Budgets {
    pub fn new(replicas: u32) -> Self {
        Self {
            replicas: replicas.into(),
            providers: HashMap::new(),
        }
    }

    pub fn started(&mut self, name: &str, at: Duration) {
        self.providers
            .entry(name.into())
            .or_default()
            .starts
            .push(at);
    }

    /// Burst and rate by default: a quarter of the bucket for reads, and half for writes.
    fn allowance(&self, action: &str) -> (f64, f64) {
        let (burst, rate) = match action {
            "DescribeInstanceTopology" => (0.25, 0.25),
            "CreateTags" | "DeleteTags" => (50.0, 5.0),
            "ModifyNetworkInterfaceAttribute" | "TerminateInstances" => (50.0, 2.5),
            read if read.starts_with("Describe") => (25.0, 5.0),
            _ => (25.0, 2.5),
        };
        (f64::max(burst / self.replicas, 1.0), rate / self.replicas)
    }

    /// `delay` is how much longer than its deadline a request may have been on its way.
    pub fn spend(&mut self, request: &CloudRequest, delay: Duration) -> Spending {
        let (name, action, at) = (&request.provider, &request.action, request.at);
        let (burst, rate) = self.allowance(action);
        let Some(provider) = self.providers.get_mut(name) else {
            return Spending::Beyond(format!("{name:?} is no provider"));
        };
        let spent = provider.spent.entry(action.clone()).or_default();
        let restarted = (provider.starts.iter()).any(|start| (spent.at..at).contains(start));
        let regained = rate * at.saturating_sub(spent.at).as_secs_f64();
        spent.debt = if restarted {
            0.0
        } else {
            (spent.debt - regained).max(0.0)
        } + 1.0;
        spent.total += 1.0;
        spent.at = spent.at.max(at);

        let starts = provider.starts.iter().filter(|start| **start <= at).count();
        let age = at.saturating_sub(provider.starts[0]);
        if spent.total > starts as f64 * burst + rate * age.as_secs_f64() + ROUNDING {
            Spending::Beyond(format!(
                "{name} sent more {action} than it has had tokens for"
            ))
        } else if spent.debt > burst + rate * (REQUEST_DEADLINE + delay).as_secs_f64() {
            Spending::Beyond(format!(
                "{name} sent {action} faster than {rate:.2} a second, burst {burst:.1}"
            ))
        } else if spent.debt > burst + ROUNDING {
            Spending::Bunched
        } else {
            Spending::Within
        }
    }
}
