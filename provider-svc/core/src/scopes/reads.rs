//! Reads of single instances. An AWS providerID names no account, so a scope in the wrong one
//! finds everything absent: only a scope that sees some of the cluster can vouch for an absence.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{PATIENCE, Scope, Scopes, search::Search};
use crate::{
    caller::Caller,
    error::{Code, Error},
    inventory::{Answer, Query, ReadOptions},
};

/// Longer than a read may take, and shorter than a client's deadline.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

impl Scopes {
    /// Absent is `NotFound`; every other error is unknown.
    pub(crate) async fn get(
        &self,
        query: Query,
        options: ReadOptions,
        caller: &Caller,
    ) -> Result<Answer, Error> {
        let reply = self.get_many(vec![query], options, caller).await.pop();
        reply.unwrap_or_else(|| Err(Error::internal("a read got no answer")))
    }

    /// One reply for each query, in order.
    pub(crate) async fn get_many(
        &self,
        queries: Vec<Query>,
        options: ReadOptions,
        caller: &Caller,
    ) -> Vec<Result<Answer, Error>> {
        if !self.are_several() {
            let inventory = &self.first().inventory;
            return inventory.get_many(queries, options, caller).await;
        }
        // Apart, so that it adds nothing to the memory of each call with one scope.
        Box::pin(self.search(queries, options, caller)).await
    }

    async fn search(
        &self,
        queries: Vec<Query>,
        options: ReadOptions,
        caller: &Caller,
    ) -> Vec<Result<Answer, Error>> {
        let deadline = Instant::now() + LONGEST_WAIT;
        let mut searches = Vec::from_iter(queries.into_iter().map(|query| Search {
            candidates: self.could_hold(&query),
            awaited: self.likely_hold(&query),
            replies: BTreeMap::new(),
            query,
        }));
        self.ask(&mut searches, options, caller).await;
        searches.iter_mut().for_each(Search::widen);
        self.ask(&mut searches, options, caller).await;

        let absent = searches.iter().filter(|search| search.is_absent());
        let witnesses = BTreeSet::from_iter(absent.flat_map(|it| it.candidates.clone()));
        let doubts = (witnesses.into_iter()).map(|at| self.doubt(at, deadline, caller));
        let doubts = BTreeMap::from_iter(join_all(doubts).await.into_iter().flatten());
        Vec::from_iter(searches.iter().map(|it| it.verdict(&self.all, &doubts)))
    }

    /// Asks the awaited scopes side by side, until every search is settled.
    async fn ask(&self, searches: &mut [Search], options: ReadOptions, caller: &Caller) {
        let mut reads = FuturesUnordered::new();
        for (at, scope) in self.all.iter().enumerate() {
            let (places, queries): (Vec<_>, Vec<_>) = (searches.iter().enumerate())
                .filter(|(_, search)| search.awaited.contains(&at))
                .map(|(place, search)| (place, search.query.clone()))
                .unzip();
            if !places.is_empty() {
                let read = scope.provider.inventory.get_many(queries, options, caller);
                reads.push(async move { (at, places, read.await) });
            }
        }
        let impatient_at = Instant::now() + PATIENCE;
        loop {
            let is_patient = Instant::now() < impatient_at;
            let answering = self.those(|it| is_patient && !it.provider.inventory.is_cloud_down());
            if (searches.iter()).all(|search| search.is_settled(|at| answering.contains(&at))) {
                return;
            }
            tokio::select! {
                biased;
                Some((at, places, replies)) = reads.next() => {
                    for (place, reply) in places.into_iter().zip(replies) {
                        searches[place].awaited.retain(|awaited| *awaited != at);
                        searches[place].replies.insert(at, reply);
                    }
                }
                () = sleep_until(impatient_at), if is_patient => {}
                else => return,
            }
        }
    }

    /// Why the scope cannot vouch for what it has just found absent. The read that tells comes
    /// after those, since an earlier one would vouch for a scope that has gone blind since.
    async fn doubt(&self, at: usize, deadline: Instant, caller: &Caller) -> Option<(usize, Error)> {
        let member = self.all[at].provider.inventory.any_member(caller);
        let doubt = match timeout_at(deadline, member).await {
            // A role in the wrong account sees the cluster too, if that account is another scope's.
            Ok(Ok(Some(id))) => {
                let has_it = |it: &&Scope| it.provider.inventory.has_ended(&id).is_some();
                Error::failed_precondition(format!(
                    "the cloud shows {id}, which scope {} has too, so this is no account of its \
                     own and nothing can be told absent; correct the scope's role or endpoint",
                    self.all[..at].iter().find(has_it)?.name
                ))
            }
            Ok(Ok(None)) => Error::failed_precondition(
                "the cloud shows neither this instance nor any other of the cluster, so it cannot \
                 be told absent; check the scope's account, region and policy, or remove the scope",
            ),
            Ok(Err(error)) => error,
            Err(_) => {
                let message = "the cloud did not show the cluster in time";
                Error::with_retry(Code::Unavailable, message, Duration::from_secs(1))
            }
        };
        Some((at, doubt))
    }
}
