//! The loop that asks the lender, and what it makes of the answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bulkhead_proto::v1::PoolStatus;
use bulkhead_service_kit::backoff::Backoff;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::spell::Spell;
use crate::budget::{
    Budget,
    bucket::{Allowance, Allowances, Bucket},
    lender::{Ask, Lender, LoanReply, LoanRequest, Shares, TOKEN_LIFE},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const RECONNECTS: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(5),
};
/// The pause after an ask that was met, and after one that was not.
const IN_PLENTY: Duration = Duration::from_millis(10);
const IN_WANT: Duration = Duration::from_millis(100);
/// An idle provider reports this often, so that trouble shows before tokens are needed.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Shares such as ten of 1/10 do not add up exactly.
const ROUNDING: f64 = 1e-6;

pub(super) struct Borrower<L> {
    budget: Arc<Budget>,
    lender: L,
    status: PoolStatus,
    cluster: String,
    /// The whole pool's bucket, by label. Even a lender that grants everything gets no more asked.
    ceilings: BTreeMap<String, Bucket>,
    failures: u32,
    outage: Spell,
    excess: Spell,
}

impl<L: Lender> Borrower<L> {
    pub fn new(budget: Arc<Budget>, lender: L, status: PoolStatus, cluster: String) -> Self {
        let mut excess = Spell::default();
        // The start has told of this one.
        if budget.pool_excess().is_some() {
            excess.begins();
        }
        Self {
            budget,
            lender,
            status,
            cluster,
            ceilings: BTreeMap::new(),
            failures: 0,
            outage: Spell::default(),
            excess,
        }
    }

    pub async fn run(mut self) {
        let PoolStatus { name, store, .. } = &self.status;
        let scope = self.budget.scope();
        tracing::info!(scope, pool = name, store, "joining the budget pool");
        self.publish(None);
        loop {
            let Err(error) = self.borrow_until_failure().await;
            if self.outage.begins() {
                tracing::warn!(
                    scope = self.budget.scope(),
                    pool = self.status.name,
                    store = self.status.store,
                    error,
                    "the budget pool cannot be used; going on at this provider's own share"
                );
            }
            self.status.error = error;
            self.publish(None);
            self.failures = self.failures.saturating_add(1);
            sleep(RECONNECTS.after(self.failures)).await;
        }
    }

    async fn borrow_until_failure(&mut self) -> Result<std::convert::Infallible, String> {
        let connected = timeout(CONNECT_DEADLINE, self.lender.connect()).await;
        connected.map_err(|_| format!("no connection within {CONNECT_DEADLINE:?}"))??;
        let mut report_at = Instant::now();
        loop {
            let request = self.request();
            if request.asks.is_empty() && Instant::now() < report_at {
                let _ = timeout_at(report_at, self.budget.demand.notified()).await;
                continue;
            }
            let reply = self.borrow(&request).await?;
            report_at = Instant::now() + HEARTBEAT;
            self.note_answer(&reply);
            let is_met = |ask: &Ask| {
                let granted = reply.granted.get(&ask.bucket);
                granted.is_some_and(|tokens| *tokens > ask.tokens - ROUNDING)
            };
            let in_want = !request.asks.is_empty() && !request.asks.iter().any(is_met);
            sleep(if in_want { IN_WANT } else { IN_PLENTY }).await;
        }
    }

    fn request(&mut self) -> LoanRequest {
        let (gates, now) = (self.budget.gates.lock(), Instant::now());
        let asks = gates.by_action.values().filter_map(|gate| {
            let need = gate.take_need()?;
            let pooled = gates.settings.pooled(gate.action);
            let whole = Allowances {
                own: pooled,
                borrowing: pooled,
            };
            let ceiling = self.ceilings.entry(gate.label.clone());
            let ceiling = ceiling.or_insert_with(|| Bucket::new(whole, now));
            ceiling.resize(whole, now);
            let Allowance { burst, rate } = for_lender(pooled);
            Some(Ask {
                bucket: gate.label.clone(),
                capacity: burst,
                rate,
                tokens: need.tokens.min(ceiling.tokens(now)).max(0.0),
                throttled: need.throttled,
            })
        });
        LoanRequest {
            asks: asks.collect(),
            pool: self.status.name.clone(),
            cluster: self.cluster.clone(),
            shares: gates.shares(),
        }
    }

    async fn borrow(&mut self, request: &LoanRequest) -> Result<LoanReply, String> {
        let void_at = Instant::now() + TOKEN_LIFE;
        let reply = timeout_at(void_at, self.lender.lend(request)).await;
        let reply = reply.map_err(|_| format!("no answer within {TOKEN_LIFE:?}"))??;
        if !reply.fits(request) {
            return Err("the answer makes no sense".to_owned());
        }
        for gate in self.budget.gates.lock().by_action.values() {
            let ceiling = self.ceilings.get_mut(&gate.label);
            if let Some((tokens, ceiling)) = reply.granted.get(&gate.label).zip(ceiling) {
                ceiling.pour(-tokens, Instant::now());
                gate.pour(*tokens, void_at);
            }
        }
        Ok(reply)
    }

    fn note_answer(&mut self, reply: &LoanReply) {
        self.failures = 0;
        self.status.error.clear();
        self.publish(Some(reply));
        let PoolStatus { name, excess, .. } = &self.status;
        let scope = self.budget.scope();
        if self.outage.ends() {
            tracing::info!(scope, pool = name, "the budget pool is in use again");
        }
        if excess.is_empty() {
            self.excess.ends();
        } else if self.excess.begins() {
            tracing::warn!(scope, pool = name, "{excess}");
        }
    }

    /// Without a `reply`, the status knows only of this cluster.
    fn publish(&mut self, reply: Option<&LoanReply>) {
        let gates = self.budget.gates.lock();
        for gate in gates.by_action.values() {
            let scale = reply.map_or(0.0, |it| *it.slowed.get(&gate.label).unwrap_or(&1.0));
            gate.set_pool_rate(for_lender(gates.settings.pooled(gate.action)).rate * scale);
        }
        let own = [gates.shares()];
        drop(gates);
        add_up(&mut self.status, reply.map_or(&own, |it| &it.clusters));
        (self.status.share, self.status.answering) = (own[0].pool, reply.is_some());
        *self.budget.pool.lock() = Some(self.status.clone());
    }
}

/// Tokens that are on their way come on top of what the lender holds, so it holds that much less.
fn for_lender(pooled: Allowance) -> Allowance {
    let life = TOKEN_LIFE.as_secs_f64();
    let rate = pooled.rate.min(pooled.burst / 2.0 / life);
    let burst = pooled.burst - rate * life;
    Allowance { burst, rate }
}

/// Fills in what these clusters and their pool may use together.
pub(super) fn add_up(status: &mut PoolStatus, clusters: &[Shares]) {
    let pool = clusters.iter().map(|it| it.pool).fold(0.0, f64::max);
    let reads = pool + clusters.iter().map(|it| it.own_reads).sum::<f64>();
    let writes = pool + clusters.iter().map(|it| it.own_writes).sum::<f64>();
    status.clusters = clusters.len().try_into().unwrap_or(i32::MAX);
    status.shares_differ = clusters.iter().any(|it| it.pool < pool - ROUNDING);
    (status.total_read_share, status.total_write_share) = (reads, writes);
    status.excess.clear();
    if reads.max(writes) > 1.0 + ROUNDING {
        let whose = match clusters.len() {
            1 => "this cluster".to_owned(),
            count => format!("{count} clusters"),
        };
        status.excess = format!(
            "the pool and the own shares of {whose} add up to more than the account has: {:.1}% \
             of its reads and {:.1}% of its writes",
            reads * 100.0,
            writes * 100.0
        );
    }
}
