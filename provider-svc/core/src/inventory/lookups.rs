//! Sends the misses to the cloud in batches, each in a task that outlives its callers.

use std::{collections::BTreeMap, time::Duration};

use bulkhead_proto::v1::Instance;
use bulkhead_service_kit::trace;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::{Instrument, Span, field::Empty, info_span};

use super::{
    Answer, Inventory, InventoryState, contained, misses::LookupBatch, reap, sleep_supervising,
    sought::LookupKey,
};
use crate::{
    budget::Ticket,
    caller::{Caller, Priority},
    cloud::Field,
};

/// The pause after finding that everything queued is backing off, since that takes a scan.
const RESCAN: Duration = Duration::from_millis(50);
/// How many callers a batch's span links: what OpenTelemetry keeps by default.
const MAX_LINKS: usize = 128;

enum NextLookup {
    Send { priority: Priority, leader: Span },
    Wait(Option<Instant>),
    BackOff(Instant),
}

fn batch_span(first_caller: &Span) -> Span {
    info_span!(parent: first_caller, "inventory.batch", size = Empty)
}

impl Inventory {
    pub(super) async fn dispatch_lookups(self) {
        let (wake, lookups) = (&self.0.wake_lookups, &mut JoinSet::new());
        loop {
            reap(lookups);
            match self.next_lookup() {
                NextLookup::Send { priority, leader } => {
                    self.dispatch(priority, leader, lookups).await
                }
                NextLookup::Wait(until) => sleep_supervising(until, wake, lookups).await,
                NextLookup::BackOff(until) => {
                    sleep(RESCAN).await;
                    sleep_supervising(Some(until), wake, lookups).await;
                }
            }
        }
    }

    fn next_lookup(&self) -> NextLookup {
        let state = &mut *self.0.state.lock();
        let now = state.stamp();
        let InventoryState {
            store,
            misses,
            schedule,
            pacing,
            ..
        } = state;
        match pacing.next_lookup(misses.count_queued(), schedule.is_coming(), now) {
            Some(due) if due <= now => {}
            later => return NextLookup::Wait(later),
        }
        let leader = match misses.leader(now) {
            Ok((_, leader)) => leader,
            Err(Some(until)) => return NextLookup::BackOff(until),
            Err(None) => return NextLookup::Wait(None),
        };
        let listed_at = schedule.listed_at();
        let is_listed = |key: &&LookupKey| store.is_listed(&key.value, listed_at);
        let batch_limit = self.0.cloud.profile().lookup_batch.max(1);
        // Counts the lookups that a listing would save, after the next. It must serve the head of
        // the queue too, or a stream of such listings would starve whoever is there.
        let saved = || match misses.queued().next().filter(is_listed) {
            Some(_) => (misses.queued().filter(is_listed).count() - 1) / batch_limit,
            None => 0,
        };
        if let Some(begins) = schedule.list_if_cheaper(saved, now) {
            pacing.defer_to_listing(begins);
            self.0.wake_listing.notify_one();
            return NextLookup::Wait(Some(now));
        }
        NextLookup::Send {
            priority: leader.caller.priority,
            leader: leader.span.clone(),
        }
    }

    /// Waits for the token first and cuts the batch after, so that all who arrive meanwhile share it.
    async fn dispatch(&self, priority: Priority, leader: Span, lookups: &mut JoinSet<()>) {
        // Clients take their turns inside the batches, which together count as one at the gate.
        let ticket = self.0.budget.ticket(Caller {
            client: "lookups".into(),
            priority: priority.min(Priority::Normal),
        });
        let mut span = batch_span(&leader);
        let action = self.0.cloud.profile().lookup_action;
        if ticket
            .prepay(action)
            .instrument(span.clone())
            .await
            .is_err()
        {
            return sleep(RESCAN).await;
        }
        let (batch, in_burst) = {
            let mut state = self.0.state.lock();
            let (began, queued) = (state.stamp(), state.misses.count_queued());
            let Some(batch) = state.misses.take_batch(began) else {
                return;
            };
            state.pacing.lookup_began(queued, began);
            (batch, queued.are_a_burst())
        };
        let mut first = leader.id();
        if let Some(caller) = batch.callers.first()
            && batch.callers.iter().all(|caller| caller.id() != first)
        {
            span = batch_span(caller);
            first = caller.id();
        }
        let mut others: Vec<_> = batch.callers.iter().filter(|c| c.id() != first).collect();
        others.dedup_by_key(|caller| caller.id());
        for other in others.into_iter().take(MAX_LINKS) {
            trace::link(&span, other);
        }
        span.record("size", batch.keys.len());
        self.0.metrics.batch_size.observe(batch.keys.len() as f64);
        lookups.spawn(
            self.clone()
                .look_up(batch, in_burst, ticket)
                .instrument(span),
        );
    }

    async fn look_up(self, mut batch: LookupBatch, in_burst: bool, ticket: Ticket) {
        let shared = &*self.0;
        // Lets go of the callers' spans, or this would keep them open after their calls have ended.
        batch.callers.clear();
        let values: Vec<_> = batch.keys.iter().map(|key| key.value.clone()).collect();
        let outcome = contained(match batch.group.zone {
            Some(_) => shared.cloud.look_up_in_zone(&ticket, &values),
            None => shared.cloud.look_up(&ticket, batch.group.field, &values),
        })
        .await;
        let outage = self.is_cloud_down();
        let state = &mut *shared.state.lock();
        let now = state.stamp();
        let avoidable = match outcome {
            Ok(instances) => self.answer_batch(state, &batch, instances),
            Err(error) => {
                let retry = error.kind.is_retryable() && !outage;
                state.misses.failed(&batch, &error, retry, now);
                false
            }
        };
        state.pacing.lookup_ended();
        if in_burst && avoidable {
            state.pacing.avoidable += 1;
            let spent = state.pacing.avoidable;
            state.schedule.list_if_cheaper(|| spent, now);
        }
        shared.wake_lookups.notify_one();
        shared.wake_listing.notify_one();
        shared.wake_late_labels.notify_one();
    }

    /// Returns whether a recent listing would have answered any of the batch.
    fn answer_batch(
        &self,
        state: &mut InventoryState,
        batch: &LookupBatch,
        instances: Vec<Instance>,
    ) -> bool {
        let InventoryState { store, misses, .. } = state;
        let by_name = batch.group.field != Field::Id;
        let answers = match by_name {
            true => store.record_named(&batch.keys, instances, batch.began),
            false => store.record_seen(instances, batch.began),
        };
        let by_id: BTreeMap<String, Answer> = (answers.into_iter())
            .map(|answer| (answer.instance.id.clone(), answer))
            .collect();
        // Names with other domains share a key, so a key is absent only if nothing came back at all.
        let is_absent = |key: &&LookupKey| match by_name {
            true => by_id.is_empty(),
            false => !by_id.contains_key(&key.value),
        };
        let complete = batch.group.zone.is_none();
        if complete {
            let absent = batch.keys.iter().filter(is_absent).cloned().collect();
            store.record_absent(absent, batch.began);
        }

        let network_id = &self.0.cloud.profile().network_id;
        let mut avoidable = false;
        misses.succeeded(batch, |key, waiter| {
            if !complete && is_absent(&key) {
                return None;
            }
            let sought = &waiter.sought;
            let matches: Vec<Answer> = if by_name {
                store.invalidate_older_holders(sought, batch.began);
                let fits = |answer: &&Answer| sought.fits_by_name(&answer.instance);
                by_id.values().filter(fits).cloned().collect()
            } else {
                // Falls back on the store, since a newer read may have shown what this did not.
                let shown = by_id.get(&key.value).cloned();
                Vec::from_iter(shown.or_else(|| store.get(&key.value)))
            };
            avoidable |=
                waiter.accepts_cached && matches.iter().any(|answer| answer.instance.member);
            Some(sought.choose(matches, network_id))
        });
        avoidable
    }

    pub fn is_cloud_down(&self) -> bool {
        let action = self.0.cloud.profile().lookup_action;
        self.0.budget.status_of(action).breaker_open
    }
}
