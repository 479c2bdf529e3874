//! Labels that cost a call of their own. They are fetched behind the reads, and delay none.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bulkhead_proto::v1::{Instance, InstanceState};
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::{Inventory, contained, sleep_or_wake};
use bulkhead_service_kit::backoff::Backoff;

use crate::{caller::Caller, cloud::Labels};

const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(4),
    longest: Duration::from_secs(600),
};

#[derive(Default)]
pub(super) struct LateLabels {
    /// Each with the instance as it was then, since a restart or a resize moves it.
    fetched: BTreeMap<String, (Placement, Labels)>,
    owed: BTreeMap<String, OwedLabels>,
}

type Placement = (Option<i64>, String);

struct OwedLabels {
    due: Instant,
    tries: u32,
}

fn placement(instance: &Instance) -> Placement {
    let launched_at = instance.launched_at.map(|at| at.seconds);
    (launched_at, instance.instance_type.clone())
}

impl LateLabels {
    /// Adds the labels that were fetched before, or notes that they are owed.
    pub fn complete(&mut self, instance: &mut Instance, now: Instant) {
        if let Some((then, labels)) = self.fetched.get(&instance.id)
            && instance.labels_pending
            && *then == placement(instance)
        {
            instance.labels.extend(labels.clone());
            instance.labels_pending = false;
        }
        if instance.labels_pending && instance.state() == InstanceState::Running {
            let owed = OwedLabels { due: now, tries: 0 };
            self.owed.entry(instance.id.clone()).or_insert(owed);
        } else {
            self.owed.remove(&instance.id);
        }
    }

    pub fn settle(&mut self, instance: &mut Instance, labels: Labels) {
        let fetched = (placement(instance), labels);
        self.fetched.insert(instance.id.clone(), fetched);
        self.complete(instance, Instant::now());
    }

    pub fn forget(&mut self, id: &str) {
        self.fetched.remove(id);
        self.owed.remove(id);
    }

    fn next_due(&self) -> Option<Instant> {
        self.owed.values().map(|owed| owed.due).min()
    }

    /// Takes the IDs that have been due the longest. They come due again together, unless settled meanwhile.
    fn take_due(&mut self, now: Instant, limit: usize) -> Vec<String> {
        let mut due: Vec<_> = self.owed.iter_mut().filter(|(_, o)| o.due <= now).collect();
        due.sort_by_key(|(_, owed)| owed.due);
        due.truncate(limit);
        let tries = due.iter().map(|(_, owed)| owed.tries).min().unwrap_or(0) + 1;
        let again = now + RETRIES.after(tries);
        let postpone = |(id, owed): (&String, &mut OwedLabels)| {
            *owed = OwedLabels { due: again, tries };
            id.clone()
        };
        due.into_iter().map(postpone).collect()
    }
}

impl Inventory {
    pub(super) async fn fetch_late_labels(self) {
        let shared = &*self.0;
        let ticket = shared.budget.ticket(Caller::background());
        let mut failing = false;
        loop {
            let (instances, next_due) = self.due_for_labels();
            if instances.is_empty() {
                sleep_or_wake(next_due, &shared.wake_late_labels).await;
                continue;
            }
            let outcome = contained(shared.cloud.late_labels(&ticket, &instances))
                .instrument(info_span!("inventory.late_labels", size = instances.len()))
                .await;
            let was_failing = std::mem::replace(&mut failing, outcome.is_err());
            match outcome {
                Ok(labels) => shared.state.lock().store.add_late_labels(labels),
                Err(_) if was_failing => {}
                Err(error) => tracing::warn!(
                    error = error.to_string(),
                    "some labels cannot be fetched; Nodes join without them and get them later"
                ),
            }
        }
    }

    /// The instances to ask about now, and when the next are due.
    fn due_for_labels(&self) -> (Vec<Instance>, Option<Instant>) {
        let state = &mut *self.0.state.lock();
        let now = state.stamp();
        if !state.schedule.has_callers(state.store.watchers(), now) {
            return (Vec::new(), None);
        }
        let limit = self.0.cloud.profile().late_labels_batch.max(1);
        let ids = state.store.late_labels.take_due(now, limit);
        let instances = (ids.iter().filter_map(|id| state.store.get(id)))
            .map(|answer| Arc::unwrap_or_clone(answer.instance));
        (instances.collect(), state.store.late_labels.next_due())
    }
}
