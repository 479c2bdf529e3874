//! A controller's queue: a key is in it at most once, and never runs twice at a time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Debug,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tracing::Span;

pub(crate) trait Key: Clone + Ord + Debug + Send + Sync + 'static {}
impl<K: Clone + Ord + Debug + Send + Sync + 'static> Key for K {}

/// A job that has been handed out. It must be given back with [`Queue::finish`].
pub(crate) struct Turn<K> {
    pub key: K,
    /// How many times in a row it has failed.
    pub failures: u32,
    pub waited: Duration,
    /// The span whose result it was woken for.
    pub cause: Option<Span>,
}

/// For one consumer.
pub(crate) struct Queue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
    depth: Gauge,
}

struct State<K> {
    jobs: BTreeMap<K, KeyState>,
    ready: VecDeque<K>,
    timers: BTreeSet<(Instant, K)>,
    running: usize,
}

#[derive(Default)]
struct KeyState {
    woken: Option<Instant>,
    running: bool,
    due: Option<Instant>,
    failures: u32,
    /// Boxed, since there is one of these for every key that waits.
    cause: Option<Box<Span>>,
}

impl<K: Key> Queue<K> {
    pub fn new(depth: Gauge) -> Self {
        Self {
            state: Mutex::new(State {
                jobs: BTreeMap::new(),
                ready: VecDeque::new(),
                timers: BTreeSet::new(),
                running: 0,
            }),
            changed: Notify::new(),
            depth,
        }
    }

    /// Makes the job ready, cutting short any delay. A running job runs once more.
    pub fn wake(&self, key: K, cause: Option<Span>) {
        let mut state = self.state.lock();
        state.wake(key, cause);
        self.publish(&state);
    }

    pub async fn next(&self) -> Turn<K> {
        loop {
            let due = {
                let mut state = self.state.lock();
                if let Some(turn) = state.take() {
                    self.publish(&state);
                    return turn;
                }
                state.timers.first().map(|(due, _)| *due)
            };
            match due {
                Some(due) => drop(timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    pub fn finish(&self, key: K, failures: u32, again_after: Option<Duration>) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.running -= 1;
        let status = state.jobs.entry(key.clone()).or_default();
        (status.running, status.failures) = (false, failures);
        if status.woken.is_some() {
            state.ready.push_back(key);
        } else if let Some(due) = again_after.and_then(|delay| Instant::now().checked_add(delay)) {
            status.due = Some(due);
            state.timers.insert((due, key));
        } else {
            state.jobs.remove(&key);
        }
        self.publish(state);
    }

    /// Nothing is ready or running. Delayed jobs do not count.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.ready.is_empty() && state.running == 0
    }

    fn publish(&self, state: &State<K>) {
        self.depth.set(state.ready.len() as i64);
        self.changed.notify_one();
    }
}

impl<K> Drop for Queue<K> {
    fn drop(&mut self) {
        self.depth.set(0);
    }
}

impl<K: Key> State<K> {
    fn wake(&mut self, key: K, cause: Option<Span>) {
        let status = self.jobs.entry(key.clone()).or_default();
        status.cause = cause.map(Box::new).or(status.cause.take());
        if let Some(due) = status.due.take() {
            self.timers.remove(&(due, key.clone()));
        }
        if status.woken.is_none() {
            status.woken = Some(Instant::now());
            if !status.running {
                self.ready.push_back(key);
            }
        }
    }

    fn take(&mut self) -> Option<Turn<K>> {
        let now = Instant::now();
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.wake(key.clone(), None);
        }
        let key = self.ready.pop_front()?;
        let status = self.jobs.entry(key.clone()).or_default();
        status.running = true;
        self.running += 1;
        Some(Turn {
            key,
            failures: status.failures,
            waited: status.woken.take().unwrap_or(now).elapsed(),
            cause: status.cause.take().map(|span| *span),
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn ready(queue: &Queue<&'static str>) -> Option<&'static str> {
        queue.next().now_or_never().map(|turn| turn.key)
    }

    #[tokio::test(start_paused = true)]
    async fn wake_ups_coalesce_and_a_running_job_runs_again_only_afterwards() {
        let queue = Queue::new(Gauge::default());
        for name in ["a", "b", "a"] {
            queue.wake(name, None);
        }
        assert_eq!(ready(&queue), Some("a"));
        queue.wake("a", None);
        queue.wake("a", None);
        assert_eq!((ready(&queue), ready(&queue)), (Some("b"), None));

        queue.finish("a", 0, None);
        assert_eq!((ready(&queue), ready(&queue)), (Some("a"), None));
        queue.finish("a", 0, None);
        queue.finish("b", 0, None);
        assert!(queue.is_idle() && queue.state.lock().jobs.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_delay_is_kept_unless_the_job_is_woken() {
        let (queue, minute) = (Queue::new(Gauge::default()), Duration::from_secs(60));
        let start = Instant::now();
        queue.wake("a", None);
        queue.finish(queue.next().await.key, 1, Some(minute));
        assert_eq!(queue.next().await.failures, 1);
        assert_eq!(start.elapsed(), minute);

        queue.finish("a", 2, Some(minute));
        queue.wake("a", None);
        assert_eq!(ready(&queue), Some("a"));
        queue.finish("a", 0, None);
        tokio::time::advance(minute * 2).await;
        assert_eq!(ready(&queue), None);
    }
}
