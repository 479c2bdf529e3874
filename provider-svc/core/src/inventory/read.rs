//! Reads of single instances: from the store if it is fresh enough, else by waiting for the cloud.

use std::time::Duration;

use crate::error::{Code, Error};
use futures::future::join_all;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tracing::{Instrument, Span, field::Empty, info_span};

use super::{
    Answer, Inventory, Query, ReadOptions, State,
    metrics::Source,
    misses::{Reply, Waiter},
    store::ABSENCE_HOLDS,
    target::{Key, Sought},
};
use crate::{caller::Caller, cloud::Field};

/// Longer than one request may take, and than the gap between an outage's probes.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// How long a caller who would take a stale answer waits for a better one.
const STALE_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct Freshness {
    not_before: Instant,
    tolerant: bool,
}

enum Pending {
    Ready(Reply),
    Lookup(oneshot::Receiver<Reply>),
    Listing,
}

pub(super) fn too_slow(waited: Duration) -> Error {
    let message = format!("no answer from the cloud within {waited:?}");
    Error::with_retry(Code::Unavailable, message, Duration::from_secs(1))
}

impl Inventory {
    /// Absent is `NotFound`; every other error is unknown.
    pub async fn get(&self, query: Query, options: ReadOptions, caller: &Caller) -> Reply {
        let replies = self.get_many(vec![query], options, caller).await;
        let missing = || Err(Error::internal("a read got no answer"));
        replies.into_iter().next().unwrap_or_else(missing)
    }

    /// One reply for each query, in order. Their misses are queued together, and so share batches.
    pub async fn get_many(
        &self,
        queries: Vec<Query>,
        options: ReadOptions,
        caller: &Caller,
    ) -> Vec<Result<Answer, Error>> {
        let shared = &*self.0;
        let span = info_span!("inventory.read", size = queries.len(), cache = Empty);
        let targets: Vec<_> = (queries.into_iter())
            .map(|query| Sought::of(query, &shared.naming, &*shared.cloud))
            .collect();
        let (not_before, reads) = {
            let state = &mut *shared.state.lock();
            let not_before = self.admit(state, options);
            let freshness = Freshness {
                not_before,
                tolerant: options.max_age != Some(Duration::ZERO),
            };
            let mut begin = |mut target: Sought| {
                let pending = self.begin(state, &mut target, freshness, caller, &span);
                (target, pending)
            };
            let reads: Vec<_> = targets.into_iter().map(|t| t.map(&mut begin)).collect();
            (not_before, reads)
        };
        let waits = |read: &(Sought, Pending)| !matches!(read.1, Pending::Ready(_));
        let missed = reads.iter().flatten().any(waits);
        span.record("cache", if missed { "miss" } else { "hit" });
        let asked_at = Instant::now();
        // In turn, not at once: the deadlines are fixed, and a future for each costs memory.
        let mut replies = Vec::with_capacity(reads.len());
        for read in reads {
            replies.push(match read {
                Ok((target, pending)) => {
                    let finish = self.finish(&target, pending, not_before, asked_at, options);
                    finish.instrument(span.clone()).await
                }
                Err(invalid) => Err(invalid),
            });
        }
        if missed {
            (shared.metrics.miss_wait).observe(asked_at.elapsed().as_secs_f64());
        }
        for guest in replies.iter().flatten().filter(|a| !a.instance.member) {
            shared
                .state
                .lock()
                .store
                .note_asked(&guest.instance.id, asked_at);
        }
        replies
    }

    /// The provider's own reads, which do not count as a caller being active.
    pub(super) async fn read_by_id(&self, ids: &[String], not_before: Instant) {
        let caller = Caller::background();
        // These are what a listing left out, so another would not help.
        let freshness = Freshness {
            not_before,
            tolerant: false,
        };
        let begin = |id: &String| {
            let mut target = Sought {
                key: Some(Key {
                    field: Field::Id,
                    value: id.clone(),
                }),
                name: None,
                zone: None,
            };
            let state = &mut *self.0.state.lock();
            match self.begin(state, &mut target, freshness, &caller, &Span::none()) {
                Pending::Lookup(reply) => Some(reply),
                _ => None,
            }
        };
        let replies: Vec<_> = ids.iter().filter_map(begin).collect();
        let _ = timeout_at(Instant::now() + MAX_WAIT, join_all(replies)).await;
    }

    /// How long to wait for the cloud when there is a stale answer to fall back on.
    pub(super) fn patience(&self) -> Duration {
        match self.is_cloud_down() {
            true => Duration::ZERO,
            false => STALE_AFTER,
        }
    }

    /// Counts the caller as active, and returns the earliest that its read may have begun.
    fn admit(&self, state: &mut State, options: ReadOptions) -> Instant {
        if !state.schedule.has_callers(0, Instant::now()) {
            self.0.wake_listing.notify_one();
        }
        state.not_before(options)
    }

    fn begin(
        &self,
        state: &mut State,
        target: &mut Sought,
        Freshness {
            not_before,
            tolerant,
        }: Freshness,
        caller: &Caller,
        span: &Span,
    ) -> Pending {
        let State { store, misses, .. } = state;
        if let Some(reply) = store.cached(target, not_before) {
            return Pending::Ready(reply);
        }
        let Some(key) = target.key.clone() else {
            return Pending::Listing;
        };
        if let Some(known) = store.stale(target) {
            target.zone = Some(known.instance.zone.clone());
        }
        let (reply, receiver) = oneshot::channel();
        let waiter = Waiter {
            target: target.clone(),
            // A lookup under way may have begun before a write to the instance.
            not_before: not_before.max(store.valid_from(target).unwrap_or(not_before)),
            tolerant,
            caller: caller.clone(),
            span: span.clone(),
            failed_attempts: 0,
            reply,
        };
        match misses.add(key, waiter, &store.zones) {
            Ok(()) => {
                self.0.wake_lookups.notify_one();
                Pending::Lookup(receiver)
            }
            Err(refusal) => Pending::Ready(Err(refusal)),
        }
    }

    async fn finish(
        &self,
        target: &Sought,
        pending: Pending,
        not_before: Instant,
        asked_at: Instant,
        options: ReadOptions,
    ) -> Reply {
        let stale = || {
            let allowed = options.allow_stale;
            allowed.then(|| self.0.state.lock().store.stale(target))?
        };
        let source = match pending {
            Pending::Ready(_) => Source::Cache,
            _ => Source::Cloud,
        };
        let reply = match pending {
            Pending::Ready(reply) => reply,
            pending => {
                let wait = stale().map_or(MAX_WAIT, |_| self.patience());
                let from_cloud = async {
                    match pending {
                        Pending::Lookup(reply) => reply.await.ok(),
                        _ => Some(
                            Box::pin(self.decide_by_listing(target, not_before, asked_at)).await,
                        ),
                    }
                };
                let reply = timeout_at(asked_at + wait, from_cloud).await.ok().flatten();
                reply.unwrap_or_else(|| Err(too_slow(wait)))
            }
        };
        let reply = match reply {
            Err(error) if error.code() != Code::NotFound => stale().ok_or(error),
            reply => reply,
        };
        self.0.metrics.answered(source, &reply);
        reply
    }

    async fn decide_by_listing(
        &self,
        target: &Sought,
        not_before: Instant,
        asked_at: Instant,
    ) -> Reply {
        let recent = asked_at.checked_sub(ABSENCE_HOLDS).unwrap_or(asked_at);
        let listed_at = self.listed_since(not_before.max(recent)).await?;
        self.0.state.lock().store.listed(target, listed_at)
    }
}
