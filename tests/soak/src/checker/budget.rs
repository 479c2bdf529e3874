//! All providers' requests together, held against the cluster's share of one account's buckets.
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

#[derive(Clone)]
pub(super) struct Budgets {
    settings: Settings,
    /// The part of the account that the providers may borrow besides.
    pub pool_share: f64,
    providers: HashSet<String>,
    /// Each brings a full bucket of a provider's own.
    starts: Vec<Duration>,
    spent: HashMap<String, Spent>,
}

#[derive(Clone, Default)]
struct Spent {
    total: f64,
    /// Tokens taken and not yet regained.
    debt: f64,
    at: Duration,
    restarts: usize,
}

/// One of the cloud's, as it is documented.
struct Bucket {
    name: String,
    size: f64,
    refill: f64,
    /// The cluster's part of it, by default.
    share: f64,
}

/// Those that an action pays.
fn buckets(action: &str) -> Vec<Bucket> {
    const READ: f64 = 0.25;
    const WRITE: f64 = 0.5;
    let bucket = |name: String, (size, refill, share)| Bucket {
        name,
        size,
        refill,
        share,
    };
    let Some((api, action)) = action.split_once(':') else {
        let limits = match action {
            // STS has limits of its own, which the provider does not budget for.
            "AssumeRole" => return Vec::new(),
            "DescribeInstanceTopology" => (1.0, 1.0, READ),
            "CreateTags" | "DeleteTags" => (100.0, 10.0, WRITE),
            "ModifyNetworkInterfaceAttribute" | "TerminateInstances" => (100.0, 5.0, WRITE),
            read if read.starts_with("Describe") => (100.0, 20.0, READ),
            _ => (50.0, 5.0, WRITE),
        };
        return vec![bucket(action.into(), limits)];
    };
    let category = match action {
        _ if action.starts_with("Describe") => ("reads", (40.0, 10.0, READ)),
        _ if action.starts_with("Register") || action.starts_with("Deregister") => {
            ("registrations", (20.0, 4.0, WRITE))
        }
        _ if action == "CreateLoadBalancer" || action.ends_with("Subnets") => {
            ("provisioning", (10.0, 0.2, WRITE))
        }
        _ => ("changes", (20.0, 3.0, WRITE)),
    };
    let both = [category, ("requests", (40.0, 10.0, READ))];
    (both.map(|(name, limits)| bucket(format!("{api} {name}"), limits))).into()
}

/// From best to worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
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
    /// the pool.
    fn allowance(&self, bucket: &Bucket) -> (f64, f64, f64) {
        let part = |share: f64| (bucket.size * share, bucket.refill * share);
        let (pool_burst, pool_rate) = part(self.pool_share);
        let (burst, rate) = part(bucket.share * self.settings.share);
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
        let name = &request.provider;
        if !self.providers.contains(name) {
            return Spending::Beyond(format!("{name:?} is no provider"));
        }
        let buckets = buckets(&request.action).into_iter();
        let paid = buckets.map(|bucket| self.pay(&bucket, request.at, delay));
        paid.max().unwrap_or(Spending::Within)
    }

    fn pay(&mut self, bucket: &Bucket, at: Duration, delay: Duration) -> Spending {
        let (what, (own_burst, burst, rate)) = (&bucket.name, self.allowance(bucket));
        let starts = self.starts.iter().filter(|start| **start <= at).count();
        let restarts = starts.saturating_sub(self.providers.len());
        let spent = self.spent.entry(what.clone()).or_default();
        let regained = rate * at.saturating_sub(spent.at).as_secs_f64()
            + own_burst * restarts.saturating_sub(spent.restarts) as f64;
        spent.debt = (spent.debt - regained).max(0.0) + 1.0;
        spent.total += 1.0;
        (spent.at, spent.restarts) = (spent.at.max(at), spent.restarts.max(restarts));

        let age = at.saturating_sub(self.starts[0]).as_secs_f64();
        if spent.total > burst + restarts as f64 * own_burst + rate * age + ROUNDING {
            Spending::Beyond(format!(
                "the providers sent more {what} than they have had tokens for"
            ))
        } else if spent.debt > burst + rate * (REQUEST_DEADLINE + delay).as_secs_f64() {
            Spending::Beyond(format!(
                "the providers sent {what} faster than {rate:.2} a second, burst {burst:.1}"
            ))
        } else if spent.debt > burst + ROUNDING {
            Spending::Bunched
        } else {
            Spending::Within
        }
    }
}
