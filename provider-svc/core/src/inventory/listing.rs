//! Refreshes the inventory by paged listing, and serves those who wait for one.

use std::{collections::HashSet, net::IpAddr, time::Duration};

use crate::error::Error;
use bulkhead_proto::MAX_BATCH;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};
use tracing::{Instrument, info_span};

use super::{
    Holder, Inventory, Packed, ReadOptions, contained,
    read::{self, too_slow},
    reap, sleep_supervising,
};
use crate::{
    caller::{Caller, Priority},
    cloud::{CloudError, ErrorKind},
};

/// How long a caller waits for a listing: enough for the largest clusters, whose listings take minutes.
const MAX_WAIT: Duration = Duration::from_secs(300);

pub(crate) struct MemberPage {
    pub instances: Vec<Packed>,
    pub more: bool,
    pub listed_at: Instant,
    pub stale: bool,
}

impl Inventory {
    /// Up to `size` members whose IDs follow `after`.
    pub async fn list(
        &self,
        after: &str,
        size: usize,
        options: ReadOptions,
    ) -> Result<MemberPage, Error> {
        let (listed_at, stale) = self.listing_for(options, MAX_WAIT).await?;
        let state = self.0.state.lock();
        let mut members = state.store.members(listed_at, after).cloned();
        Ok(MemberPage {
            instances: members.by_ref().take(size).collect(),
            more: members.next().is_some(),
            listed_at,
            stale,
        })
    }

    /// For each address, the members that have it. No address is ever looked up in the cloud.
    pub async fn holders(
        &self,
        addresses: &[IpAddr],
        options: ReadOptions,
    ) -> Result<Vec<Vec<Holder>>, Error> {
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        // No longer than any other read, with which it may share a call.
        let (listed_at, stale) = self.listing_for(options, read::MAX_WAIT).await?;
        let store = &mut self.0.state.lock().store;
        let holders = |address: &IpAddr| store.holders(*address, listed_at, stale);
        Ok(addresses.iter().map(holders).collect())
    }

    /// When the listing that answers a call began, and whether that is older than was asked for.
    async fn listing_for(
        &self,
        options: ReadOptions,
        longest_wait: Duration,
    ) -> Result<(Instant, bool), Error> {
        let (not_before, fallback) = {
            let mut state = self.0.state.lock();
            let fallback = options.allow_stale && state.schedule.listed_at().is_some();
            (state.not_before(options), fallback)
        };
        let wait = if fallback {
            self.patience()
        } else {
            longest_wait
        };
        let outcome = timeout(wait, self.listed_since(not_before)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(too_slow(wait)));
        let listed_at = match (outcome, self.0.state.lock().schedule.listed_at()) {
            (Err(_), Some(listed_at)) if fallback => listed_at,
            (outcome, _) => outcome?,
        };
        Ok((listed_at, listed_at < not_before))
    }

    /// Waits for a complete listing that began at `not_before` or later, and says when it began.
    pub(super) async fn listed_since(&self, not_before: Instant) -> Result<Instant, Error> {
        let mut waited = false;
        loop {
            let ended = self.0.listing_ended.notified();
            {
                let schedule = &mut self.0.state.lock().schedule;
                match (schedule.listed_at(), schedule.error()) {
                    (Some(listed_at), _) if listed_at >= not_before => return Ok(listed_at),
                    (_, Some(error)) if waited => return Err(error.clone().into()),
                    _ => schedule.want_listing(not_before),
                }
            }
            self.0.wake_listing.notify_one();
            ended
                .instrument(info_span!("inventory.await_listing"))
                .await;
            waited = true;
        }
    }

    pub(super) async fn keep_listing(self) {
        let shared = &*self.0;
        let mut rechecks = JoinSet::new();
        loop {
            reap(&mut rechecks);
            let (began, priority) = match self.begin_listing_if_due() {
                Ok(begun) => begun,
                Err(due) => {
                    sleep_supervising(due, &shared.wake_listing, &mut rechecks).await;
                    continue;
                }
            };
            let outcome = contained(self.read_pages(began, priority))
                .instrument(info_span!("inventory.listing"))
                .await;
            let unlisted = self.end_listing(began, outcome);
            if !unlisted.is_empty() {
                rechecks.spawn(self.clone().recheck(unlisted, began));
            }
            shared.listing_ended.notify_waiters();
            shared.wake_lookups.notify_one();
        }
    }

    /// Begins a listing if one is due, and otherwise says when one will be.
    fn begin_listing_if_due(&self) -> Result<(Instant, Priority), Option<Instant>> {
        let state = &mut *self.0.state.lock();
        let now = state.stamp();
        match state.schedule.next_listing(state.store.watchers(), now) {
            Some(due) if due <= now => Ok((now, state.schedule.listing_began(now))),
            later => Err(later),
        }
    }

    /// Returns how many pages there were. Each serves readers as soon as it arrives.
    async fn read_pages(&self, began: Instant, priority: Priority) -> Result<usize, CloudError> {
        let shared = &*self.0;
        let ticket = shared.budget.ticket(Caller::provider(priority));
        let mut tokens = HashSet::new();
        let mut token = None;
        loop {
            let page = shared.cloud.list_page(&ticket, token.as_deref()).await?;
            {
                let mut state = shared.state.lock();
                state.store.record_seen(page.instances, began);
                state.answer_from_store();
            }
            shared.wake_late_labels.notify_one();
            let Some(next) = page.next else {
                return Ok(tokens.len() + 1);
            };
            if !tokens.insert(next.clone()) {
                let message = "the listing went round in a circle";
                return Err(CloudError::new(
                    ErrorKind::Unavailable,
                    "RepeatedPage",
                    message,
                ));
            }
            token = Some(next);
        }
    }

    /// Returns the IDs that a complete listing left out.
    fn end_listing(&self, began: Instant, outcome: Result<usize, CloudError>) -> Vec<String> {
        let shared = &*self.0;
        let action = shared.cloud.profile().lookup_action;
        let rate = shared.budget.status_of(action).configured_rate;
        shared.metrics.listed(outcome.is_ok());
        let mut state = shared.state.lock();
        let now = state.stamp();
        let was_failing = state.schedule.error().is_some();
        let scope = Some(state.store.scope.clone()).filter(|name| !name.is_empty());
        state.pacing.avoidable = 0;
        match outcome {
            Ok(pages) => {
                state.schedule.listing_succeeded(pages, rate, now);
                let unlisted = state.store.finish_listing(began);
                state.answer_from_store();
                drop(state);
                if was_failing {
                    tracing::info!(scope, "listing the cluster's instances works again");
                }
                unlisted
            }
            Err(error) => {
                state.misses.note_fault(&error, now);
                state.schedule.listing_failed(error.clone(), now);
                drop(state);
                if !was_failing {
                    let error = error.to_string();
                    tracing::warn!(
                        scope,
                        error,
                        "cannot list the cluster's instances; will keep trying"
                    );
                }
                Vec::new()
            }
        }
    }

    /// Reads by ID what a listing left out. The answers reach the store on their own.
    async fn recheck(self, ids: Vec<String>, not_before: Instant) {
        for chunk in ids.chunks(MAX_BATCH) {
            self.read_by_id(chunk, not_before).await;
        }
    }
}
