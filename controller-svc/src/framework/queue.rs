//! A controller's queue: a job is in it at most once, and never runs twice at a time.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tracing::Span;

const ROOM_KEPT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Job {
    Node(Arc<str>),
    /// By UID, since the name may be in use again.
    Deleted(Arc<str>),
    Pass,
}

/// A job that has been handed out. It must be given back with [`Queue::finish`].
pub(super) struct Turn {
    pub job: Job,
    /// How many times in a row it has failed.
    pub failures: u32,
    pub waited: Duration,
    /// The span whose result it was woken for.
    pub cause: Option<Span>,
}

/// For one consumer.
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Notify,
    depth: Gauge,
}

#[derive(Default)]
struct State {
    jobs: HashMap<Job, Status>,
    ready: VecDeque<Job>,
    timers: BTreeSet<(Instant, Job)>,
    running: usize,
}

#[derive(Default)]
struct Status {
    woken: Option<Instant>,
    running: bool,
    due: Option<Instant>,
    failures: u32,
    /// Boxed, since there is one of these for every Node that waits.
    cause: Option<Box<Span>>,
}

impl Queue {
    pub fn new(depth: Gauge) -> Self {
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            depth,
        }
    }

    /// Makes the job ready, cutting short any delay. A running job runs once more.
    pub fn wake(&self, job: Job, cause: Option<Span>) {
        let mut state = self.state.lock();
        state.wake(job, cause);
        self.publish(&state);
    }

    pub async fn next(&self) -> Turn {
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

    pub fn finish(&self, job: Job, failures: u32, again_after: Option<Duration>) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.running -= 1;
        let status = state.jobs.entry(job.clone()).or_default();
        (status.running, status.failures) = (false, failures);
        if status.woken.is_some() {
            state.ready.push_back(job);
        } else if let Some(due) = again_after.and_then(|delay| Instant::now().checked_add(delay)) {
            status.due = Some(due);
            state.timers.insert((due, job));
        } else {
            state.jobs.remove(&job);
            state.give_back_room();
        }
        self.publish(state);
    }

    /// Nothing is ready or running. Delayed jobs do not count.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.ready.is_empty() && state.running == 0
    }

    /// How many jobs wait to be tried again.
    pub fn failing(&self) -> usize {
        let state = self.state.lock();
        state.jobs.values().filter(|job| job.failures > 0).count()
    }

    fn publish(&self, state: &State) {
        self.depth.set(state.ready.len() as i64);
        self.changed.notify_one();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.depth.set(0);
    }
}

impl State {
    fn wake(&mut self, job: Job, cause: Option<Span>) {
        let status = self.jobs.entry(job.clone()).or_default();
        status.cause = cause.map(Box::new).or(status.cause.take());
        if let Some(due) = status.due.take() {
            self.timers.remove(&(due, job.clone()));
        }
        if status.woken.is_none() {
            status.woken = Some(Instant::now());
            if !status.running {
                self.ready.push_back(job);
            }
        }
    }

    /// A start or a relist queues every Node, which is rare.
    fn give_back_room(&mut self) {
        let room = (self.jobs.len() * 2).max(ROOM_KEPT);
        if self.jobs.capacity() > room * 2 {
            self.jobs.shrink_to(room);
            self.ready.shrink_to(room);
        }
    }

    fn take(&mut self) -> Option<Turn> {
        let now = Instant::now();
        while let Some((_, job)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.wake(job.clone(), None);
        }
        let job = self.ready.pop_front()?;
        let status = self.jobs.entry(job.clone()).or_default();
        status.running = true;
        self.running += 1;
        Some(Turn {
            job,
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

    fn job(name: &str) -> Job {
        Job::Node(name.into())
    }

    fn ready(queue: &Queue) -> Option<Job> {
        queue.next().now_or_never().map(|turn| turn.job)
    }

    #[tokio::test(start_paused = true)]
    async fn wake_ups_coalesce_and_a_running_job_runs_again_only_afterwards() {
        let queue = Queue::new(Gauge::default());
        for name in ["a", "b", "a"] {
            queue.wake(job(name), None);
        }
        assert_eq!(ready(&queue), Some(job("a")));
        queue.wake(job("a"), None);
        queue.wake(job("a"), None);
        assert_eq!((ready(&queue), ready(&queue)), (Some(job("b")), None));

        queue.finish(job("a"), 0, None);
        assert_eq!((ready(&queue), ready(&queue)), (Some(job("a")), None));
        queue.finish(job("a"), 0, None);
        queue.finish(job("b"), 0, None);
        assert!(queue.is_idle() && queue.state.lock().jobs.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_delay_is_kept_unless_the_job_is_woken() {
        let (queue, minute) = (Queue::new(Gauge::default()), Duration::from_secs(60));
        let start = Instant::now();
        queue.wake(job("a"), None);
        queue.finish(queue.next().await.job, 1, Some(minute));
        assert_eq!(queue.next().await.failures, 1);
        assert_eq!(start.elapsed(), minute);

        queue.finish(job("a"), 2, Some(minute));
        queue.wake(job("a"), None);
        assert_eq!(ready(&queue), Some(job("a")));
        queue.finish(job("a"), 0, None);
        tokio::time::advance(minute * 2).await;
        assert_eq!(ready(&queue), None);
    }
}
