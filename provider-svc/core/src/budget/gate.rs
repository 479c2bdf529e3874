//! One bucket and its breaker, and the queue in front of them.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::BudgetStatus;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    Action, ActionKind,
    breaker::Breaker,
    bucket::{Allowances, Bucket},
    need::{Need, Needs},
    throttling::{Tally, Throttling},
};
use crate::{
    caller::Caller,
    error::{CloudError, ErrorKind},
    fair_queue::{FairQueue, Position},
};

const MAX_WAITING: usize = 20_000;
/// Enough for every route of several full tables.
const MAX_WAITING_PER_CLIENT: usize = 5_000;
/// The rate grows back while a request waits, so the wait is worked out again this often.
const RECHECK: Duration = Duration::from_secs(1);
/// An older error says little of the cloud as it is.
const ERROR_STANDS: Duration = Duration::from_secs(60);

pub(super) struct Gate {
    pub action: Action,
    pub label: String,
    state: Mutex<GateState>,
}

struct GateState {
    bucket: Bucket,
    breaker: Breaker,
    throttling: Throttling,
    last_error: Option<(Instant, CloudError)>,
    queue: FairQueue<Arc<Notify>>,
    needs: Needs,
    demand: Arc<Notify>,
    /// These two are for the status.
    pool_rate: f64,
    borrowed: f64,
}

impl GateState {
    /// Only the head of the queue watches the clock, so every change must wake it.
    fn wake_head(&self) {
        if let Some((_, head)) = self.queue.iter().next() {
            head.notify_one();
        }
    }

    fn need(&mut self, now: Instant) -> Option<Need> {
        // Probes are too few to need a pool.
        let waiting = if self.breaker.is_open() {
            0
        } else {
            self.queue.len()
        };
        self.needs.of(&mut self.bucket, waiting, now)
    }

    fn voice_need(&mut self, now: Instant) {
        if self.need(now).is_some() {
            self.demand.notify_one();
        }
    }

    fn tell_of_throttling(&mut self, now: Instant) {
        self.needs.throttled(now);
        self.voice_need(now);
    }
}

/// Leaves the queue when its request is granted or dropped.
struct Place<'a> {
    gate: &'a Gate,
    position: Position,
}

impl Place<'_> {
    /// Takes a token, or says how long to sleep unless woken.
    fn try_take(&self) -> Result<(), Duration> {
        let state = &mut *self.gate.state.lock();
        if state.queue.iter().next().map(|(head, _)| head) != Some(self.position) {
            return Err(Duration::MAX);
        }
        let now = Instant::now();
        let wait = state.bucket.wait(now).max(state.breaker.wait(now));
        if !wait.is_zero() {
            state.voice_need(now);
            return Err(wait.min(RECHECK));
        }
        state.bucket.take();
        state.breaker.sending(now);
        state.queue.end_turn();
        Ok(())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        state.queue.remove(self.position);
        state.wake_head();
    }
}

/// Tokens that go back to their bucket unless they are spent.
pub(super) struct Tokens {
    gate: Arc<Gate>,
    count: usize,
    /// How many the bucket counts as held: none until all are there, since they may not all fit.
    held: usize,
    waited: bool,
}

impl Tokens {
    pub fn waited(&self) -> bool {
        self.waited
    }

    pub fn kind(&self) -> ActionKind {
        self.gate.action.kind
    }

    pub fn spend(mut self) {
        self.count = 0;
    }
}

impl Drop for Tokens {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        // Counts the refill up to now while the room is still taken.
        state.bucket.tokens(Instant::now());
        state.bucket.held -= self.held;
        state.bucket.give_back(self.count);
        state.voice_need(Instant::now());
        state.wake_head();
    }
}

impl Gate {
    pub fn new(action: Action, allowances: Allowances, demand: Arc<Notify>) -> Self {
        Self {
            action,
            label: action.label(),
            state: Mutex::new(GateState {
                bucket: Bucket::new(allowances, Instant::now()),
                breaker: Breaker::default(),
                throttling: Throttling::default(),
                last_error: None,
                queue: FairQueue::default(),
                needs: Needs::default(),
                demand,
                pool_rate: 0.0,
                borrowed: 0.0,
            }),
        }
    }

    /// Waits for `count` tokens, taking a turn for each.
    pub async fn take(
        self: &Arc<Self>,
        caller: &Caller,
        count: usize,
    ) -> Result<Tokens, CloudError> {
        let mut tokens = Tokens {
            gate: self.clone(),
            count: 0,
            held: 0,
            waited: false,
        };
        let wake = Arc::new(Notify::new());
        while tokens.count < count {
            let place = self.enqueue(caller, wake.clone())?;
            while let Err(wait) = place.try_take() {
                tokens.waited = true;
                let _ = timeout(wait, wake.notified()).await;
            }
            tokens.count += 1;
        }
        self.state.lock().bucket.held += count;
        tokens.held = count;
        Ok(tokens)
    }

    fn enqueue(&self, caller: &Caller, wake: Arc<Notify>) -> Result<Place<'_>, CloudError> {
        let mut state = self.state.lock();
        let own = state.queue.len_of(&caller.client);
        // A client with nothing waiting is always let in; their number has its own limit.
        if own >= MAX_WAITING_PER_CLIENT || (own > 0 && state.queue.len() >= MAX_WAITING) {
            let message = format!(
                "too many {} requests wait for the budget; the limit is \
                 {MAX_WAITING_PER_CLIENT} a client and {MAX_WAITING} in all",
                self.label
            );
            return Err(CloudError::new(ErrorKind::Overloaded, "QueueFull", message));
        }
        Ok(Place {
            gate: self,
            position: state.queue.push(caller, wake),
        })
    }

    /// Learns from the outcome of a request.
    pub fn record(&self, error: Option<&CloudError>, scope: Option<&str>) {
        let now = Instant::now();
        let mut state = self.state.lock();
        let was_open = state.breaker.is_open();
        let mut throttling = None;
        match error.map(|error| error.kind) {
            Some(ErrorKind::Throttled) => {
                state.bucket.throttled(now);
                state.tell_of_throttling(now);
                throttling = state.throttling.note(now);
            }
            Some(ErrorKind::Unavailable | ErrorKind::Denied) => state.breaker.failed(now),
            Some(kind) if kind.is_own() => return,
            Some(_) | None => state.breaker.answered(),
        }
        let trouble =
            error.filter(|error| !matches!(error.kind, ErrorKind::Rejected | ErrorKind::Busy));
        state.last_error = trouble.map(|error| (now, error.clone()));
        let is_open = state.breaker.is_open();
        state.wake_head();
        drop(state);
        let action = self.label.as_str();
        if let Some(Tally { requests, seconds }) = throttling {
            tracing::warn!(
                scope,
                action,
                requests,
                seconds,
                error = error.map(ToString::to_string),
                "throttled by the cloud, so slowing down. If it lasts, find what else uses the \
                 account's limit, or have the limit raised"
            );
        } else if is_open && !was_open {
            let error = error.map(ToString::to_string);
            tracing::warn!(
                scope,
                action,
                error,
                "requests keep failing; sending only probes"
            );
        } else if was_open && !is_open {
            tracing::info!(scope, action, "the cloud answers again");
        }
    }

    pub fn notice_recovery(&self, scope: Option<&str>) {
        let ended = self.state.lock().throttling.end_if_quiet(Instant::now());
        if let Some(Tally { requests, seconds }) = ended {
            let action = self.label.as_str();
            tracing::info!(scope, action, requests, seconds, "no longer throttled");
        }
    }

    /// Slows a resource bucket down after throttling. It keeps its tokens, or the retry of a
    /// large request would have to wait for every one of them.
    pub fn shrink(&self) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.bucket.shrink(now);
        state.tell_of_throttling(now);
    }

    /// How many of `wanted` tokens could be had without a wait. A pool is asked for the rest.
    pub fn at_hand(&self, wanted: usize) -> usize {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let at_hand = (state.bucket.tokens(now) as usize).min(wanted);
        state.needs.wish(wanted - at_hand, now);
        state.voice_need(now);
        at_hand
    }

    /// What to ask of a pool. Throttling is in it once.
    pub fn take_need(&self) -> Option<Need> {
        let mut state = self.state.lock();
        let need = state.need(Instant::now());
        state.needs.told();
        need
    }

    /// Takes in borrowed tokens, unless they are void, as after this process was frozen.
    pub fn pour(&self, tokens: f64, void_at: Instant) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if now <= void_at {
            state.bucket.pour(tokens, now);
            state.borrowed += tokens;
            state.wake_head();
        }
    }

    pub fn set_pool_rate(&self, rate: f64) {
        self.state.lock().pool_rate = rate;
    }

    pub fn resize(&self, allowances: Allowances) {
        let mut state = self.state.lock();
        state.bucket.resize(allowances, Instant::now());
        state.wake_head();
    }

    pub fn borrow_until(&self, until: Instant, with_burst: bool) {
        let mut state = self.state.lock();
        state.bucket.borrow_until(until, Instant::now());
        if with_burst {
            state.bucket.add_lent_burst();
        }
        state.wake_head();
    }

    pub fn status(&self) -> BudgetStatus {
        let mut state = self.state.lock();
        let last_error = state.last_error.clone();
        let last_error = last_error.filter(|(at, _)| at.elapsed() < ERROR_STANDS);
        let last_error = last_error.map(|(_, error)| error);
        BudgetStatus {
            scope: String::new(),
            action: self.label.clone(),
            tokens: state.bucket.tokens(Instant::now()).max(0.0),
            burst: state.bucket.allowance().burst,
            configured_rate: state.bucket.allowance().rate,
            rate: state.bucket.rate(),
            waiting: state.queue.len().try_into().unwrap_or(i32::MAX),
            breaker_open: state.breaker.is_open(),
            throttled: state.throttling.is_on(),
            denied: (last_error.as_ref()).is_some_and(|error| error.kind == ErrorKind::Denied),
            last_error: last_error.map(|it| it.to_string()).unwrap_or_default(),
            counts: self.action.counts.to_owned(),
            pool_rate: state.pool_rate,
            borrowed: state.borrowed,
        }
    }
}
