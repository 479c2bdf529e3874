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
    Answer, Inventory, InventoryState, Query, ReadOptions, contained,
    metrics::AnswerSource,
    misses::{ReadReply, WaitingRead},
    sought::{LookupKey, Sought, is_inside},
    store::ABSENCE_HOLDS,
};
use crate::{caller::Caller, cloud::Field};

/// How long a read waits for the cloud: longer than a request, or the gap between two probes.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(20);
/// How long a caller who would take a stale answer waits for a better one.
const STALE_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct ReadFreshness {
    not_before: Instant,
    accepts_cached: bool,
}

enum PendingRead {
    Ready(ReadReply),
    Lookup(oneshot::Receiver<ReadReply>),
    Listing,
}

pub(super) fn too_slow(waited: Duration) -> Error {
    let message = format!("no answer from the cloud within {waited:?}");
    Error::with_retry(Code::Unavailable, message, Duration::from_secs(1))
}

impl Inventory {
    /// Absent is `NotFound`; every other error is unknown.
    pub async fn get(&self, query: Query, options: ReadOptions, caller: &Caller) -> ReadReply {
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
        let all_sought: Vec<_> = (queries.into_iter())
            .map(|query| Sought::of(query, &shared.naming, &*shared.cloud))
            .collect();
        let (not_before, reads) = {
            let state = &mut *shared.state.lock();
            let not_before = self.admit(state, options);
            let freshness = ReadFreshness {
                not_before,
                accepts_cached: options.max_age != Some(Duration::ZERO),
            };
            let mut begin = |mut sought: Sought| {
                let pending = self.begin(state, &mut sought, freshness, caller, &span);
                (sought, pending)
            };
            let reads: Vec<_> = all_sought.into_iter().map(|t| t.map(&mut begin)).collect();
            (not_before, reads)
        };
        let waits = |read: &(Sought, PendingRead)| !matches!(read.1, PendingRead::Ready(_));
        let missed = reads.iter().flatten().any(waits);
        span.record("cache", if missed { "miss" } else { "hit" });
        let asked_at = Instant::now();
        // In turn, not at once: the deadlines are fixed, and a future for each costs memory.
        let mut replies = Vec::with_capacity(reads.len());
        for read in reads {
            replies.push(match read {
                Ok((sought, pending)) => {
                    let finish =
                        self.finish(&sought, pending, not_before, asked_at, options, caller);
                    finish.instrument(span.clone()).await
                }
                Err(invalid) => Err(invalid),
            });
        }
        if missed {
            (shared.metrics.miss_wait).observe(asked_at.elapsed().as_secs_f64());
        }
        for non_member in replies.iter().flatten().filter(|a| !a.instance.member) {
            shared
                .state
                .lock()
                .store
                .note_asked(&non_member.instance.id, asked_at);
        }
        replies
    }

    /// Reads for the provider itself, which does not count as a caller being active.
    pub(super) async fn read_by_id(&self, ids: &[String], not_before: Instant) {
        let caller = Caller::background();
        // Never counts towards an early listing, since these are what a listing left out.
        let freshness = ReadFreshness {
            not_before,
            accepts_cached: false,
        };
        let begin = |id: &String| {
            let mut sought = Sought {
                key: Some(LookupKey {
                    field: Field::Id,
                    value: id.clone(),
                }),
                name: None,
                first_name_wins: false,
                zone: None,
            };
            let state = &mut *self.0.state.lock();
            match self.begin(state, &mut sought, freshness, &caller, &Span::none()) {
                PendingRead::Lookup(reply) => Some(reply),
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
    fn admit(&self, state: &mut InventoryState, options: ReadOptions) -> Instant {
        if !state.schedule.has_callers(0, Instant::now()) {
            self.0.wake_listing.notify_one();
        }
        state.not_before(options)
    }

    fn begin(
        &self,
        state: &mut InventoryState,
        sought: &mut Sought,
        ReadFreshness {
            not_before,
            accepts_cached,
        }: ReadFreshness,
        caller: &Caller,
        span: &Span,
    ) -> PendingRead {
        let InventoryState { store, misses, .. } = state;
        if let Some(reply) = store.cached(sought, not_before) {
            return PendingRead::Ready(reply);
        }
        let Some(key) = sought.key.clone() else {
            return PendingRead::Listing;
        };
        if let Some(known) = store.stale(sought) {
            sought.zone = Some(known.instance.zone.clone());
        }
        let (reply, receiver) = oneshot::channel();
        let waiter = WaitingRead {
            sought: sought.clone(),
            // A lookup under way may have begun before a write to the instance.
            not_before: not_before.max(store.valid_from(sought).unwrap_or(not_before)),
            accepts_cached,
            caller: caller.clone(),
            span: span.clone(),
            failed_attempts: 0,
            reply,
        };
        match misses.add(key, waiter, &store.zones) {
            Ok(()) => {
                self.0.wake_lookups.notify_one();
                PendingRead::Lookup(receiver)
            }
            Err(refusal) => PendingRead::Ready(Err(refusal)),
        }
    }

    async fn finish(
        &self,
        sought: &Sought,
        pending: PendingRead,
        not_before: Instant,
        asked_at: Instant,
        options: ReadOptions,
        caller: &Caller,
    ) -> ReadReply {
        let stale = || {
            let allowed = options.allow_stale;
            allowed.then(|| self.0.state.lock().store.stale(sought))?
        };
        let source = match pending {
            PendingRead::Ready(_) => AnswerSource::Cache,
            _ => AnswerSource::Cloud,
        };
        let reply = match pending {
            PendingRead::Ready(reply) => reply,
            pending => {
                let wait = stale().map_or(MAX_WAIT, |_| self.patience());
                let from_cloud = async {
                    match pending {
                        PendingRead::Lookup(reply) => reply.await.ok(),
                        _ => Some(
                            Box::pin(self.decide_by_listing(sought, not_before, asked_at, caller))
                                .await,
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

    /// Decides a name that the cloud cannot search for.
    async fn decide_by_listing(
        &self,
        sought: &Sought,
        not_before: Instant,
        asked_at: Instant,
        caller: &Caller,
    ) -> ReadReply {
        let shared = &*self.0;
        let network_id = &shared.cloud.profile().network_id;
        let recent = asked_at.checked_sub(ABSENCE_HOLDS).unwrap_or(asked_at);
        let listed_at = self.listed_since(not_before.max(recent)).await?;
        let mut matches = shared.state.lock().store.listed(sought, listed_at);
        if !(matches.iter()).any(|answer| is_inside(&answer.instance, network_id)) {
            // Reads what the listing's filter hid, without which the name cannot be absent.
            let ticket = shared.budget.ticket(caller.clone());
            let unlisted = contained(shared.cloud.unlisted(&ticket, listed_at)).await?;
            for instance in unlisted.iter().filter(|one| sought.fits_by_name(one)) {
                matches.retain(|known| known.instance.id != instance.id);
                matches.push(Answer::new(instance.clone(), listed_at));
            }
        }
        sought.choose(matches, network_id)
    }
}
