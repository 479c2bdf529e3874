//! Sends the misses to the cloud in batches, each in a task that outlives its callers.

use std::{collections::HashMap, time::Duration};

use bulkhead_proto::v1::Instance;
use bulkhead_service_kit::trace;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span, field::Empty, info_span};

use super::{
    Answer, Inventory, State, contained,
    misses::{Batch, Waiter},
    sleep_or_wake,
    target::Key,
};
use crate::{
    budget::Ticket,
    caller::{Caller, Priority},
    cloud::Field,
};

/// Finding that everything queued is backing off takes a scan, so arrivals repeat it no faster.
const RESCAN: Duration = Duration::from_millis(50);
/// What OpenTelemetry keeps by default.
const MAX_LINKS: usize = 128;

enum Next {
    Send { priority: Priority, leader: Span },
    Wait(Option<Instant>),
    BackOff(Instant),
}

fn batch_span(first_caller: &Span) -> Span {
    info_span!(parent: first_caller, "inventory.batch", size = Empty)
}

impl Inventory {
    pub(super) async fn dispatch_lookups(self) {
        loop {
            match self.next_lookup() {
                Next::Send { priority, leader } => self.dispatch(priority, leader).await,
                Next::Wait(until) => sleep_or_wake(until, &self.0.wake_lookups).await,
                Next::BackOff(until) => {
                    sleep(RESCAN).await;
                    sleep_or_wake(Some(until), &self.0.wake_lookups).await;
                }
            }
        }
    }

    fn next_lookup(&self) -> Next {
        let state = &mut *self.0.state.lock();
        let now = state.stamp();
        let State {
            store,
            misses,
            schedule,
            ..
        } = state;
        match schedule.next_lookup(misses.has_full_batch(), now) {
            Some(due) if due <= now => {}
            later => return Next::Wait(later),
        }
        let leader = match misses.leader(now) {
            Ok((_, leader)) => leader,
            Err(Some(until)) => return Next::BackOff(until),
            Err(None) => return Next::Wait(None),
        };
        let listed_at = schedule.listed_at;
        let is_listed = |key: &&Key| store.is_listed(&key.value, listed_at);
        let batch_limit = self.0.cloud.profile().lookup_batch.max(1);
        let lookups = || {
            misses
                .queued()
                .filter(is_listed)
                .count()
                .div_ceil(batch_limit)
        };
        if schedule.list_if_cheaper(lookups, now) {
            self.0.wake_listing.notify_one();
            return Next::Wait(Some(now));
        }
        Next::Send {
            priority: leader.caller.priority,
            leader: leader.span.clone(),
        }
    }

    /// Waits for the token first and cuts the batch after, so that all who arrive meanwhile share it.
    async fn dispatch(&self, priority: Priority, leader: Span) {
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
        let batch = {
            let mut state = self.0.state.lock();
            let (began, full_batch) = (state.stamp(), state.misses.has_full_batch());
            let Some(batch) = state.misses.take_batch(began) else {
                return;
            };
            state.schedule.lookup_began(full_batch, began);
            batch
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
        tokio::spawn(self.clone().look_up(batch, ticket).instrument(span));
    }

    async fn look_up(self, mut batch: Batch, ticket: Ticket) {
        let shared = &*self.0;
        // Holding the callers' spans would keep them open after their calls have ended.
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
        state.schedule.lookup_ended(avoidable, now);
        shared.wake_lookups.notify_one();
        shared.wake_listing.notify_one();
        shared.wake_late_labels.notify_one();
    }

    /// Returns whether a recent listing would have answered any of the batch.
    fn answer_batch(&self, state: &mut State, batch: &Batch, instances: Vec<Instance>) -> bool {
        let State { store, misses, .. } = state;
        let by_id: HashMap<String, Answer> = (store.record_seen(instances, batch.began))
            .into_iter()
            .map(|answer| (answer.instance.id.clone(), answer))
            .collect();
        // Names with other domains share a key, so a key is absent only if nothing came back at all.
        let by_name = batch.group.field != Field::Id;
        let is_absent = |key: &&Key| match by_name {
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
        misses.succeeded(
            batch,
            |key,
             Waiter {
                 target, tolerant, ..
             }| {
                if !complete && is_absent(&key) {
                    return None;
                }
                let matches: Vec<Answer> = match target.name.as_deref().filter(|_| by_name) {
                    Some(name) => {
                        store.doubt_older_holders(target, batch.began);
                        let holds = |answer: &&Answer| {
                            answer.instance.answers_to(name) && !answer.instance.is_terminated()
                        };
                        by_id.values().filter(holds).cloned().collect()
                    }
                    // A newer read may have shown what this one did not.
                    None => (by_id
                        .get(&key.value)
                        .cloned()
                        .or_else(|| store.get(&key.value)))
                    .into_iter()
                    .collect(),
                };
                avoidable |= *tolerant && matches.iter().any(|answer| answer.instance.member);
                Some(target.choose(matches, network_id))
            },
        );
        avoidable
    }

    pub(super) fn is_cloud_down(&self) -> bool {
        let action = self.0.cloud.profile().lookup_action;
        self.0.budget.status_of(action).breaker_open
    }
}
