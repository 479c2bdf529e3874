//! What this term remembers of each Service: its spec, which call is to answer for it, and when it
//! is next due. A new leader starts with none of it, and syncs everything once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bulkhead_decisions::{controllers::service::words, model::Service};
use bulkhead_proto::{
    MAX_BATCH,
    v1::{
        LoadBalancerAddress, LoadBalancerPlan, LoadBalancerProblem,
        LoadBalancerProblemKind as Kind, LoadBalancerSpec, LoadBalancerState as State,
        SyncLoadBalancersResponse,
    },
};
use bulkhead_service_kit::backoff::Backoff;
use prost::Message;
use tokio::time::Instant;
use tracing::Span;

/// Of the specs of one call, and so of one spec. Annotations alone can reach only half of it.
pub(super) const MOST_SPEC_BYTES: usize = 512 << 10;
/// Few, so that checks never have much of the budget's queue.
const CHECKED_AT_ONCE: usize = 20;
/// One that is overdue and has given way this often goes as an ordinary sync, so that steady churn
/// hides no drift.
const MOST_GIVING_WAY: u32 = 3;
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
/// For what may pass by itself.
const SOON: Backoff = Backoff {
    first: Duration::from_secs(2),
    longest: Duration::from_secs(60),
};
/// For what a person must mend.
const SELDOM: Backoff = Backoff {
    first: Duration::from_secs(5),
    longest: Duration::from_secs(5 * 60),
};

#[derive(Default)]
pub(super) struct Ledger {
    entries: BTreeMap<Arc<str>, Entry>,
    /// The Services that the next sync names, each with the span that asked for it.
    due: BTreeMap<Arc<str>, Option<Span>>,
    /// Every sync carries these labels of the Nodes. A pass that still runs for an earlier spec
    /// selects from the latest Nodes, so keys are dropped only while no call is open.
    pub label_keys: BTreeSet<String>,
    /// Some Service's health has changed since the gauges were set.
    pub is_uncounted: bool,
}

#[derive(Default)]
pub(super) struct Entry {
    /// The Service as it last was, once it no longer exists.
    pub vanished: Option<Arc<Service>>,
    pub planned: Option<(LoadBalancerSpec, LoadBalancerPlan)>,
    /// It may have a load balancer, which goes with it even if its finalizer is removed by hand.
    pub is_ours: bool,
    /// Set while syncs name it.
    pub kept: Option<Kept>,
    pub deletion: Deletion,
    pub health: Health,
}

#[derive(Default)]
pub(super) struct Kept {
    spec: LoadBalancerSpec,
    /// The sequence of the first call that had this spec.
    since: Option<u64>,
    /// That of the latest sync that names it, until it has answered. Checks do not count.
    awaited: Option<u64>,
    answered: u64,
    failures: u32,
    pub retry_at: Option<Instant>,
    /// `None` before its first result, and while a check is under way.
    checked_at: Option<Instant>,
    /// When the check that is under way began, and when the one before it did.
    checking: Option<(Instant, Instant)>,
    gave_way: u32,
    pub addresses: Vec<LoadBalancerAddress>,
    /// An Event has said that it is being worked on, or has failed, and none that it is ready.
    pub owes_good_news: bool,
    /// The warnings that Events last told of, and when.
    pub warned: Option<(Vec<LoadBalancerProblem>, Instant)>,
}

#[derive(Default)]
pub(super) struct Deletion {
    pub attempts: u32,
    pub has_removed: bool,
}

/// What the gauges count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Health {
    pub state: Option<&'static str>,
    pub stuck: Option<&'static str>,
    pub has_stale_backends: bool,
    pub write_refused: bool,
}

/// One call, as the ledger knows it.
pub(super) struct Batch {
    pub sequence: u64,
    pub is_check: bool,
    pub is_background: bool,
    /// The Services that it has yet to answer for.
    pub open: BTreeSet<Arc<str>>,
}

impl Ledger {
    pub fn entry(&mut self, uid: &Arc<str>) -> &mut Entry {
        self.entries.entry(uid.clone()).or_default()
    }

    pub fn get(&self, uid: &str) -> Option<&Entry> {
        self.entries.get(uid)
    }

    pub fn kept(&mut self, uid: &str) -> Option<&mut Kept> {
        self.entries.get_mut(uid)?.kept.as_mut()
    }

    pub fn uids(&self) -> Vec<Arc<str>> {
        self.entries.keys().cloned().collect()
    }

    pub fn healths(&self) -> impl Iterator<Item = Health> {
        self.entries.values().map(|entry| entry.health)
    }

    pub fn set_health(&mut self, uid: &str, edit: impl FnOnce(&mut Health)) {
        if let Some(Entry { health, .. }) = self.entries.get_mut(uid) {
            let before = *health;
            edit(health);
            self.is_uncounted |= before != *health;
        }
    }

    /// Has syncs name the Service with this spec. Says whether the spec is new.
    pub fn keep(&mut self, uid: &Arc<str>, spec: &LoadBalancerSpec, keys: &[String]) -> bool {
        let entry = self.entry(uid);
        (entry.is_ours, entry.deletion) = (true, Deletion::default());
        let kept = entry.kept.get_or_insert_default();
        let is_new = kept.spec != *spec;
        if is_new {
            (kept.spec, kept.since, kept.failures) = (spec.clone(), None, 0);
            kept.addresses.clear();
        }
        if is_new || kept.retry_at.is_some_and(|at| at <= Instant::now()) {
            kept.retry_at = None;
            self.due.insert(uid.clone(), Some(Span::current()));
        }
        self.label_keys.extend(keys.iter().cloned());
        if is_new {
            self.set_health(uid, |health| {
                (health.state, health.stuck) = (Some("pending"), None)
            });
        }
        is_new
    }

    /// No sync that is made after this names the Service.
    pub fn withdraw(&mut self, uid: &Arc<str>, state: Option<&'static str>) {
        self.due.remove(uid);
        let was_kept = self.entry(uid).kept.take().is_some();
        self.set_health(uid, |health| {
            if was_kept || health.state != state {
                *health = Health {
                    state,
                    ..Health::default()
                };
            }
        });
    }

    pub fn forget(&mut self, uid: &str) {
        self.due.remove(uid);
        self.is_uncounted |= self.entries.remove(uid).is_some();
    }

    /// Says whether there is any.
    pub fn make_all_due(&mut self) -> bool {
        for (uid, _) in self.entries.iter().filter(|(_, it)| it.kept.is_some()) {
            self.due.entry(uid.clone()).or_default();
        }
        self.has_due()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn is_due(&self, uid: &str) -> bool {
        self.due.contains_key(uid)
    }

    pub fn take_first_cause(&mut self) -> Option<Span> {
        self.due.values_mut().find_map(Option::take)
    }

    pub fn drop_unused_label_keys(&mut self) {
        let plans = self.entries.values().flat_map(|entry| &entry.planned);
        let used = BTreeSet::from_iter(plans.flat_map(|(_, plan)| &plan.node_label_keys));
        self.label_keys.retain(|key| used.contains(key));
    }

    /// The specs of the due Services that still `hold`, and whether more are left for another call.
    /// One that does not hold stays due, for its job to look at.
    pub fn take_due(
        &mut self,
        batch: &mut Batch,
        holds: impl Fn(&LoadBalancerSpec) -> bool,
    ) -> (Vec<LoadBalancerSpec>, bool) {
        let due = Vec::from_iter(self.due.keys().cloned());
        let (specs, has_more) = self.fill(batch, due, holds);
        for uid in &batch.open {
            if let Some(cause) = self.due.remove(uid).flatten() {
                Span::current().follows_from(cause.id());
            }
            if let Some(kept) = self.kept(uid) {
                (kept.awaited, kept.retry_at) = (Some(batch.sequence), None);
            }
        }
        (specs, has_more)
    }

    /// When the Service that was checked longest ago was.
    pub fn oldest_check(&self) -> Option<Instant> {
        let kept = self.entries.values().flat_map(|entry| &entry.kept);
        kept.filter_map(|kept| kept.checked_at).min()
    }

    /// The specs of a few Services that were last checked at least `age` ago.
    pub fn take_unchecked(
        &mut self,
        batch: &mut Batch,
        age: Duration,
        holds: impl Fn(&LoadBalancerSpec) -> bool,
    ) -> Vec<LoadBalancerSpec> {
        let mut old = Vec::from_iter(self.entries.iter().filter_map(|(uid, entry)| {
            let kept = entry.kept.as_ref().filter(|kept| holds(&kept.spec))?;
            let at = kept.checked_at.filter(|at| at.elapsed() >= age)?;
            let gives_way = kept.gave_way < MOST_GIVING_WAY || at.elapsed() < age / 3 * 4;
            Some((gives_way, at, uid.clone()))
        }));
        old.sort();
        batch.is_background = old.first().is_none_or(|(gives_way, ..)| *gives_way);
        old.retain(|(gives_way, ..)| *gives_way == batch.is_background);
        let uids = old.into_iter().take(CHECKED_AT_ONCE).map(|(.., uid)| uid);
        let (specs, _) = self.fill(batch, uids.collect(), |_| true);
        for uid in &batch.open {
            if let Some(kept) = self.kept(uid) {
                kept.checking = kept.checked_at.take().map(|last| (Instant::now(), last));
                if !batch.is_background {
                    kept.awaited = Some(batch.sequence);
                }
            }
        }
        specs
    }

    fn fill(
        &mut self,
        batch: &mut Batch,
        uids: Vec<Arc<str>>,
        holds: impl Fn(&LoadBalancerSpec) -> bool,
    ) -> (Vec<LoadBalancerSpec>, bool) {
        let (mut specs, mut bytes) = (Vec::new(), 0);
        for uid in uids {
            let Some(kept) = self.kept(&uid).filter(|kept| holds(&kept.spec)) else {
                continue;
            };
            bytes += kept.spec.encoded_len();
            if specs.len() == MAX_BATCH || (bytes > MOST_SPEC_BYTES && !specs.is_empty()) {
                return (specs, true);
            }
            kept.since.get_or_insert(batch.sequence);
            specs.push(kept.spec.clone());
            batch.open.insert(uid);
        }
        (specs, false)
    }

    /// Takes in a result. Says whether it is the latest word on the Service's present spec.
    pub fn take_in(&mut self, batch: &Batch, result: &SyncLoadBalancersResponse) -> bool {
        let Some(kept) = self.kept(&result.uid) else {
            return false;
        };
        let (sequence, state) = (batch.sequence, result.state());
        let was_awaited = kept.awaited.take_if(|it| *it == sequence).is_some();
        let checking = kept.checking.take_if(|_| batch.is_check);
        if state == State::Superseded {
            if let Some((began, last)) = checking {
                (kept.checked_at, kept.gave_way) = match batch.is_background {
                    true => (Some(last), kept.gave_way.saturating_add(1)),
                    // An ordinary sync passes its demand for fresh reads on to the later call.
                    false => (Some(began), 0),
                };
            }
            // Whatever took over is no call of this term, and its result will not come here.
            if was_awaited {
                kept.retry_at = Some(Instant::now() + SOON.first);
            }
            return false;
        }
        if let Some((began, _)) = checking {
            (kept.checked_at, kept.gave_way) = (Some(began), 0);
        } else if kept.checking.is_none() {
            kept.checked_at.get_or_insert_with(Instant::now);
        }
        if kept.since.is_none_or(|since| sequence < since) || sequence < kept.answered {
            return false;
        }
        kept.answered = sequence;
        if !result.addresses.is_empty() {
            kept.addresses = result.addresses.clone();
        }
        let has_failed = state == State::Failed;
        kept.failures = if has_failed { kept.failures + 1 } else { 0 };
        let advised = result.retry_after.and_then(|it| it.try_into().ok());
        let wait = match state {
            // A backend that was skipped is worth another look.
            State::Ready | State::NotServed => advised.map(|it: Duration| it.max(SHORTEST_WAIT)),
            _ => Some(wait_after(&result.errors, kept.failures, advised)),
        };
        let wait = wait.filter(|_| kept.awaited.is_none());
        kept.retry_at = wait.and_then(|wait| Instant::now().checked_add(wait));
        self.set_health(&result.uid, |health| {
            health.state = match state {
                State::Ready => Some("ready"),
                State::Failed => Some("failed"),
                State::NotServed => None,
                _ => Some("pending"),
            };
            health.stuck = has_failed.then(|| result.errors.first().map_or("Cloud", words::label));
            let is_of_backends = |it: &LoadBalancerProblem| it.kind() == Kind::Backend;
            health.has_stale_backends = has_failed
                && (!result.excluded_are_out || result.errors.iter().any(is_of_backends));
        });
        true
    }

    /// The call has ended. What it did not answer for is due again.
    pub fn end(&mut self, batch: &Batch) {
        for uid in &batch.open {
            let Some(kept) = self.kept(uid) else {
                continue;
            };
            if let Some((_, last)) = kept.checking.take_if(|_| batch.is_check) {
                kept.checked_at = Some(last);
            }
            if kept.awaited.take_if(|it| *it == batch.sequence).is_some() {
                self.due.entry(uid.clone()).or_default();
            }
        }
    }
}

/// How long to wait after work that is not done, with so many failures in a row.
pub(super) fn wait_after(
    errors: &[LoadBalancerProblem],
    failures: u32,
    advised: Option<Duration>,
) -> Duration {
    let may_pass =
        |it: &LoadBalancerProblem| matches!(it.kind(), Kind::Unspecified | Kind::Backend);
    let own = match errors {
        [] if advised.is_some() => SHORTEST_WAIT,
        _ if errors.is_empty() || errors.iter().any(may_pass) => SOON.after(failures),
        _ => SELDOM.after(failures),
    };
    own.max(advised.unwrap_or_default())
}

#[cfg(test)]
mod tests;
