//! What the budget needs of a pool that several clusters share.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;

/// Borrowed tokens are void unless they are in their bucket this long after they were asked for.
pub const TOKEN_LIFE: Duration = Duration::from_secs(1);

/// One provider's line to a pool. An error is for people, and holds no secret. Either future may
/// be dropped at any point.
#[async_trait]
pub trait Lender: Send + 'static {
    /// Where it is, for people.
    fn address(&self) -> String;

    /// Does whatever is slow before a loan. Comes first, and again after each failure.
    async fn connect(&mut self) -> Result<(), String>;

    /// Over all providers, a bucket's grants must keep within the largest `capacity` and `rate`
    /// that they name, whatever the lender forgets.
    async fn lend(&mut self, request: &LoanRequest) -> Result<LoanReply, String>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoanRequest {
    pub pool: String,
    /// The same for all replicas of a cluster. Clusters get equal parts of what is scarce.
    pub cluster: String,
    pub shares: Shares,
    /// Empty if the provider only reports that it is there.
    pub asks: Vec<Ask>,
}

/// Parts of the account's buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    pub own_reads: f64,
    pub own_writes: f64,
    pub pool: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub bucket: String,
    pub capacity: f64,
    /// Tokens a second.
    pub rate: f64,
    /// The most that can be used now. Parts of a token are lent too.
    pub tokens: f64,
    /// The cloud has throttled a request since the last ask.
    pub throttled: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoanReply {
    /// Tokens, by bucket.
    pub granted: BTreeMap<String, f64>,
    /// For each bucket that throttling has slowed, the part of its rate that is left.
    pub slowed: BTreeMap<String, f64>,
    /// The clusters that were heard from lately, this one included.
    pub clusters: Vec<Shares>,
}

impl LoanReply {
    /// Whether a sound lender could have answered `request` so.
    pub(super) fn fits(&self, request: &LoanRequest) -> bool {
        /// A number may have been rounded on its way.
        const ROUNDING: f64 = 1.0 + 1e-9;
        let is_part = |number: &f64| (0.0..=1.0).contains(number);
        let was_asked = |(bucket, tokens): (&String, &f64)| {
            let ask = request.asks.iter().find(|ask| ask.bucket == *bucket);
            ask.is_some_and(|ask| (0.0..=ask.tokens * ROUNDING).contains(tokens))
        };
        let mut shares =
            (self.clusters.iter()).flat_map(|it| [it.own_reads, it.own_writes, it.pool]);
        self.granted.iter().all(was_asked)
            && self.slowed.values().all(is_part)
            && !self.clusters.is_empty()
            && shares.all(|share| is_part(&share))
    }
}
