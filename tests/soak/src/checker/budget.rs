//! Each provider's requests, held against its share of EC2's documented buckets.
//!
//! A request takes its token some time before it arrives, so a starved machine bunches arrivals.
//! Two bounds hold all the same: an exact one on the total since the first start, and one on
//! every stretch of time, which is widened by the longest that a request can be on its way.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bulkhead_lab::ec2::Request;

/// After this long, a provider gives a request up.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Budgets(HashMap<String, Provider>);

#[derive(Default)]
struct Provider {
    starts: Vec<Instant>,
    /// A start brings a full bucket. A thaw does too, and lets go what was paid for before.
    fresh_bursts: Vec<Instant>,
    spent: HashMap<String, Spent>,
}

struct Spent {
    total: f64,
    /// Tokens taken and not yet regained.
    debt: f64,
    at: Instant,
}

/// Burst and rate by default: a quarter of the bucket for reads, and half for writes.
fn allowance(action: &str) -> (f64, f64) {
    match action {
        "DescribeInstanceTopology" => (1.0, 0.25),
        "CreateTags" | "DeleteTags" => (50.0, 5.0),
        "ModifyNetworkInterfaceAttribute" | "TerminateInstances" => (50.0, 2.5),
        read if read.starts_with("Describe") => (25.0, 5.0),
        _ => (25.0, 2.5),
    }
}

impl Budgets {
    pub fn started(&mut self, name: &str, at: Instant) {
        let provider = self.0.entry(name.into()).or_default();
        provider.fresh_bursts.push(at);
        provider.starts.push(at);
    }

    pub fn thawed(&mut self, name: &str, at: Instant) {
        self.0.entry(name.into()).or_default().fresh_bursts.push(at);
    }

    /// `stall` is the longest that the simulator may have left a request unread.
    pub fn spend(&mut self, request: &Request, stall: Duration) -> Result<(), String> {
        let (action, at) = (&request.action, request.at);
        let name = request.access_key().unwrap_or_default();
        let provider = self.0.entry(name.into()).or_default();
        let first_start = *provider
            .starts
            .first()
            .ok_or(format!("{name:?} is no provider"))?;
        let (burst, rate) = allowance(action);
        let unspent = Spent {
            total: 0.0,
            debt: 0.0,
            at,
        };
        let spent = provider.spent.entry(action.clone()).or_insert(unspent);
        let fresh = (provider.fresh_bursts.iter()).any(|from| (spent.at..at).contains(from));
        let regained = rate * (at - spent.at).as_secs_f64();
        spent.debt = if fresh {
            0.0
        } else {
            (spent.debt - regained).max(0.0)
        } + 1.0;
        spent.total += 1.0;
        spent.at = spent.at.max(at);

        let starts = provider.starts.iter().filter(|start| **start <= at).count();
        if spent.total > starts as f64 * burst + rate * (at - first_start).as_secs_f64() {
            return Err(format!(
                "{name} sent more {action} than it has had tokens for"
            ));
        }
        if spent.debt > burst + rate * (REQUEST_DEADLINE + stall).as_secs_f64() {
            return Err(format!(
                "{name} sent {action} faster than {rate} a second, burst {burst}"
            ));
        }
        Ok(())
    }
}
