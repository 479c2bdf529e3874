//! What is said to `lend.lua`, and what it answers.

use std::collections::BTreeMap;

use anyhow::Context;
use bulkhead_provider_core::budget::{LoanReply, LoanRequest, Shares};
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) const SOURCE: &str = include_str!("lend.lua");

/// Providers of different releases share the key, so its contents may only gain fields.
pub(crate) fn key(pool: &str) -> String {
    format!("bulkhead:pool:{pool}")
}

/// One connection's calls. It follows the store's clock, so that the script can tell a step of
/// that clock from time that has passed.
#[derive(Default)]
pub(crate) struct Dialogue {
    asked_at: Option<Instant>,
    /// The store's time in the latest answer, in milliseconds.
    store_time: u64,
}

impl Dialogue {
    pub fn ask(&mut self, request: &LoanRequest) -> String {
        let now = Instant::now();
        let since = (self.asked_at.replace(now)).map_or(0, |at| (now - at).as_millis() as u64);
        let asks = request.asks.iter().map(|ask| {
            json!({
                "bucket": ask.bucket,
                "capacity": ask.capacity,
                "rate": ask.rate,
                "tokens": ask.tokens,
                "throttled": ask.throttled,
            })
        });
        let shares = request.shares;
        let argument = json!({
            "expected": self.store_time.saturating_add(since),
            "cluster": request.cluster,
            "shares": [shares.own_reads, shares.own_writes, shares.pool],
            "asks": Value::from_iter(asks),
        });
        argument.to_string()
    }

    pub fn read(&mut self, answer: &str) -> anyhow::Result<LoanReply> {
        type Parts = BTreeMap<String, f64>;
        type Answer = (u64, Parts, Parts, Vec<[f64; 3]>);
        let answer = serde_json::from_str::<Answer>(answer).ok();
        let (now, granted, slowed, clusters) = answer.context("the answer makes no sense")?;
        self.store_time = now;
        let shares = |[own_reads, own_writes, pool]: [f64; 3]| Shares {
            own_reads,
            own_writes,
            pool,
        };
        Ok(LoanReply {
            granted,
            slowed,
            clusters: clusters.into_iter().map(shares).collect(),
        })
    }
}
