//! The reads that wait for the cloud: joined by key, queued fairly, and cut into batches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use crate::error::{Code, Error};
use tokio::{sync::oneshot, time::Instant};
use tracing::Span;

use super::{
    Answer,
    pacing::QueuedMisses,
    sought::{LookupKey, Sought},
};
use bulkhead_service_kit::backoff::Backoff;

use crate::{
    caller::{Caller, Priority},
    cloud::{CloudError, ErrorKind, Field},
    fair_queue::{FairQueue, Position},
};

/// How many instances one client may have queued: about four seconds of the default budget.
const MAX_QUEUED_PER_CLIENT: usize = 4_000;
const MAX_WAITERS: usize = 20_000;
/// Past `MAX_WAITERS`, a client that has fewer reads waiting than this is still let in.
const MODEST_CLIENT: usize = 256;
const ATTEMPTS: u32 = 4;
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(2),
};
/// How long after a fault batches keep to one zone each.
const SPLIT_FOR: Duration = Duration::from_secs(30);
/// How many zones with no instance seen in them get a batch, since callers can invent zones.
const MAX_UNSEEN_ZONES: usize = 6;

pub(super) type ReadReply = Result<Answer, Error>;

pub(super) struct WaitingRead {
    pub sought: Sought,
    pub not_before: Instant,
    /// A read that began before it asked would have done, so a listing could have served it.
    pub accepts_cached: bool,
    pub caller: Caller,
    pub span: Span,
    pub failed_attempts: u32,
    pub reply: oneshot::Sender<ReadReply>,
}

/// The reads that wait for one key.
#[derive(Default)]
struct Miss {
    waiters: Vec<WaitingRead>,
    /// Its place in the queue of each caller who waits for a new read.
    places: Vec<(Caller, Position)>,
    /// When the newest lookup under way for it began.
    in_flight: Option<Instant>,
    zone: Option<String>,
}

/// Keys that may share a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct LookupGroup {
    pub field: Field,
    pub zone: Option<String>,
}

pub(super) struct LookupBatch {
    pub group: LookupGroup,
    pub keys: Vec<LookupKey>,
    pub began: Instant,
    pub callers: Vec<Span>,
}

pub(super) struct Misses {
    batch_limit: usize,
    by_key: BTreeMap<LookupKey, Miss>,
    queue: FairQueue<LookupKey>,
    waiting: WaitingCounts,
    /// How often in a row a group has failed, and when it may go again.
    failing: HashMap<LookupGroup, (u32, Instant)>,
    split_until: Option<Instant>,
    unseen_zones: BTreeSet<String>,
}

#[derive(Default)]
struct WaitingCounts {
    total: usize,
    by_client: HashMap<std::sync::Arc<str>, usize>,
}

impl WaitingCounts {
    fn enter(&mut self, caller: &Caller) {
        self.total += 1;
        *self.by_client.entry(caller.client.clone()).or_default() += 1;
    }

    fn leave(&mut self, caller: &Caller) {
        self.total -= 1;
        if let Some(count) = self.by_client.get_mut(&caller.client) {
            *count -= 1;
            if *count == 0 {
                self.by_client.remove(&caller.client);
            }
        }
    }

    fn has_room_for(&self, caller: &Caller) -> bool {
        let own = self.by_client.get(&caller.client).copied().unwrap_or(0);
        self.total < MAX_WAITERS || (own < MODEST_CLIENT && self.total < 2 * MAX_WAITERS)
    }
}

impl Misses {
    pub fn new(batch_limit: usize) -> Self {
        Self {
            batch_limit: batch_limit.max(1),
            by_key: BTreeMap::new(),
            queue: FairQueue::default(),
            waiting: WaitingCounts::default(),
            failing: HashMap::new(),
            split_until: None,
            unseen_zones: BTreeSet::new(),
        }
    }

    pub fn waiters(&self) -> usize {
        self.waiting.total
    }

    pub fn queued(&self) -> impl Iterator<Item = &LookupKey> {
        self.queue.iter().map(|(_, key)| key)
    }

    pub fn count_queued(&self) -> QueuedMisses {
        QueuedMisses {
            all: self.queue.len(),
            joining: self.queue.len_at(Priority::Joining),
            fill_a_batch: self.queue.len() >= self.batch_limit,
        }
    }

    /// Queues a read, unless a lookup that is fresh enough for it is already under way.
    pub fn add(
        &mut self,
        key: LookupKey,
        waiter: WaitingRead,
        seen: &BTreeSet<String>,
    ) -> Result<(), Error> {
        if self.queue.len_of(&waiter.caller.client) >= MAX_QUEUED_PER_CLIENT
            || !self.waiting.has_room_for(&waiter.caller)
        {
            let message = format!(
                "too many reads wait for the cloud; the limit is {MAX_QUEUED_PER_CLIENT} \
                 instances a client and {MAX_WAITERS} reads in all"
            );
            let wait = Duration::from_secs(1);
            return Err(Error::with_retry(Code::ResourceExhausted, message, wait));
        }
        let miss = self.by_key.entry(key.clone()).or_default();
        if let Some(zone) = &waiter.sought.zone {
            if !seen.contains(zone) && self.unseen_zones.len() < MAX_UNSEEN_ZONES {
                self.unseen_zones.insert(zone.clone());
            }
            if miss.zone.is_none() && (seen.contains(zone) || self.unseen_zones.contains(zone)) {
                miss.zone = Some(zone.clone());
            }
        }
        self.waiting.enter(&waiter.caller);
        miss.waiters.push(waiter);
        miss.queue_from(miss.waiters.len() - 1, &key, &mut self.queue);
        Ok(())
    }

    /// The read that leads the next batch. Without one, when a group that failed may go again.
    pub fn leader(&self, now: Instant) -> Result<(LookupGroup, &WaitingRead), Option<Instant>> {
        let mut earliest: Option<Instant> = None;
        for key in self.queued() {
            let miss = &self.by_key[key];
            let group = self.group(key, miss, now);
            match self.failing.get(&group) {
                Some(&(_, at)) if at > now => earliest = Some(earliest.map_or(at, |e| e.min(at))),
                _ => {
                    let most_urgent = miss.waiters.iter().min_by_key(|w| w.caller.priority);
                    return most_urgent.map(|waiter| (group, waiter)).ok_or(None);
                }
            }
        }
        Err(earliest)
    }

    pub fn take_batch(&mut self, began: Instant) -> Option<LookupBatch> {
        self.drop_abandoned();
        let (group, _) = self.leader(began).ok()?;
        let mut keys: Vec<LookupKey> = Vec::new();
        for key in self.queued() {
            if self.group(key, &self.by_key[key], began) == group && !keys.contains(key) {
                keys.push(key.clone());
                if keys.len() == self.batch_limit {
                    break;
                }
            }
        }
        self.queue.end_turn();
        let mut callers = Vec::new();
        for key in &keys {
            if let Some(miss) = self.by_key.get_mut(key) {
                miss.in_flight = Some(began);
                miss.unqueue(&mut self.queue);
                callers.extend(miss.waiters.iter().map(|waiter| waiter.span.clone()));
            }
        }
        Some(LookupBatch {
            group,
            keys,
            began,
            callers,
        })
    }

    /// Answers the reads for which the batch was fresh enough. Those that `answer` cannot decide
    /// are queued again, for a complete lookup.
    pub fn succeeded(
        &mut self,
        batch: &LookupBatch,
        mut answer: impl FnMut(&LookupKey, &WaitingRead) -> Option<ReadReply>,
    ) {
        self.failing.remove(&batch.group);
        for key in &batch.keys {
            let mut undecided = false;
            self.settle(key, Some(batch.began), |waiter| {
                if waiter.not_before > batch.began {
                    return None;
                }
                let reply = answer(key, waiter);
                undecided |= reply.is_none();
                reply
            });
            if let Some(miss) = self.by_key.get_mut(key).filter(|_| undecided) {
                miss.zone = None;
            }
        }
    }

    /// Queues the batch's reads again, as long as they have attempts left and `retry` holds.
    pub fn failed(&mut self, batch: &LookupBatch, error: &CloudError, retry: bool, now: Instant) {
        self.note_fault(error, now);
        let (failures, retry_at) = self.failing.entry(batch.group.clone()).or_insert((0, now));
        *failures += 1;
        *retry_at = now + RETRIES.after(*failures);
        let error = Error::from(error.clone());
        for key in &batch.keys {
            self.settle(key, Some(batch.began), |waiter| {
                if waiter.not_before > batch.began {
                    return None;
                }
                waiter.failed_attempts += 1;
                (!retry || waiter.failed_attempts >= ATTEMPTS).then(|| Err(error.clone()))
            });
        }
    }

    /// Parts the batches by zone after a fault, since one zone's outage fails all that touch it.
    pub fn note_fault(&mut self, error: &CloudError, now: Instant) {
        if error.kind == ErrorKind::Unavailable {
            self.split_until = Some(now + SPLIT_FOR);
        }
    }

    /// Answers every read that `answer` can, whatever it was waiting for.
    pub fn answer_any(&mut self, mut answer: impl FnMut(&WaitingRead) -> Option<ReadReply>) {
        for key in self.by_key.keys().cloned().collect::<Vec<_>>() {
            self.settle(&key, None, |waiter| answer(waiter));
        }
    }

    pub fn drop_abandoned(&mut self) {
        let abandoned = |miss: &Miss| miss.waiters.iter().any(|waiter| waiter.reply.is_closed());
        let misses = self.by_key.iter().filter(|(_, miss)| abandoned(miss));
        for key in misses.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.settle(&key, None, |_| None);
        }
        if self.by_key.is_empty() {
            self.unseen_zones.clear();
        }
        let now = Instant::now();
        self.failing.retain(|_, (_, at)| *at + SPLIT_FOR > now);
    }

    fn group(&self, key: &LookupKey, miss: &Miss, now: Instant) -> LookupGroup {
        let split = self.split_until.is_some_and(|until| until > now);
        LookupGroup {
            field: key.field,
            zone: miss
                .zone
                .clone()
                .filter(|_| split && key.field == Field::Id),
        }
    }

    /// Replies where `answer` can, and leaves the miss queued only for those who still need it.
    fn settle(
        &mut self,
        key: &LookupKey,
        ended: Option<Instant>,
        mut answer: impl FnMut(&mut WaitingRead) -> Option<ReadReply>,
    ) {
        let Some(miss) = self.by_key.get_mut(key) else {
            return;
        };
        if miss.in_flight == ended {
            miss.in_flight = None;
        }
        for mut waiter in std::mem::take(&mut miss.waiters) {
            match answer(&mut waiter) {
                None if !waiter.reply.is_closed() => miss.waiters.push(waiter),
                reply => {
                    self.waiting.leave(&waiter.caller);
                    if let Some(reply) = reply {
                        let _ = waiter.reply.send(reply);
                    }
                }
            }
        }
        if miss.waiters.is_empty() {
            miss.unqueue(&mut self.queue);
            if miss.in_flight.is_none() {
                self.by_key.remove(key);
            }
        } else {
            miss.queue_from(0, key, &mut self.queue);
        }
    }
}

impl Miss {
    /// Gives a place to each waiter from `first` on whom the lookup under way does not serve.
    fn queue_from(&mut self, first: usize, key: &LookupKey, queue: &mut FairQueue<LookupKey>) {
        for WaitingRead {
            caller, not_before, ..
        } in &self.waiters[first..]
        {
            let served = self.in_flight.is_some_and(|began| began >= *not_before);
            if !served && self.places.iter().all(|(queued, _)| queued != caller) {
                let position = queue.push(caller, key.clone());
                self.places.push((caller.clone(), position));
            }
        }
    }

    fn unqueue(&mut self, queue: &mut FairQueue<LookupKey>) {
        for (_, position) in self.places.drain(..) {
            queue.remove(position);
        }
    }
}
