//! Takes jobs from a queue, runs so many at a time, and decides when each runs again.

use std::{sync::Arc, time::Duration};

use bulkhead_service_kit::backoff::Backoff;
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};

use super::queue::{Key, Queue, Turn};
use crate::pace::Pace;

/// A job that takes longer than this gives its worker back and goes on as an extra, if there is
/// room. So jobs that hang hold up no others, however few workers there are.
const LONG_JOB: Duration = Duration::from_millis(400);
const MOST_EXTRAS: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub workers: usize,
    pub retries: Backoff,
    /// A limit on the retries of all keys together, with ten seconds' worth of burst. Zero is none.
    pub retries_per_second: u32,
}

/// When to run again, if no change comes first.
pub(crate) enum Next {
    Done,
    After(Duration),
}

/// A failure says how long to wait at least.
pub(crate) type Outcome = Result<Next, Duration>;

impl Default for Tuning {
    fn default() -> Self {
        Self {
            workers: 100,
            retries: Backoff {
                first: Duration::from_millis(250),
                longest: Duration::from_secs(60),
            },
            retries_per_second: 0,
        }
    }
}

/// Never ends. Dropping it aborts the jobs that are running.
pub(crate) async fn work<K: Key, F>(
    queue: Arc<Queue<K>>,
    tuning: Tuning,
    job: impl Fn(Turn<K>) -> F,
) where
    F: Future<Output = Outcome> + Send + 'static,
{
    let workers = Arc::new(Semaphore::new(tuning.workers.min(Semaphore::MAX_PERMITS)));
    let extras = Arc::new(Semaphore::new(MOST_EXTRAS));
    let rate = tuning.retries_per_second;
    let retries = Arc::new(Pace::new(rate.into(), rate * 10));
    let mut running = JoinSet::new();
    while let Ok(worker) = workers.clone().acquire_owned().await {
        let turn = queue.next().await;
        // A job that never gave its key back would stop that key for good.
        while let Some(ended) = running.try_join_next() {
            ended.expect("a job panicked");
        }
        let (key, failures) = (turn.key.clone(), turn.failures.saturating_add(1));
        let (queue, extras, retries) = (queue.clone(), extras.clone(), retries.clone());
        let mut job = Box::pin(job(turn));
        running.spawn(async move {
            let outcome = loop {
                if let Ok(outcome) = timeout(LONG_JOB, &mut job).await {
                    break outcome;
                }
                if let Ok(_extra) = extras.try_acquire() {
                    drop(worker);
                    break job.await;
                }
            };
            match outcome {
                Ok(Next::Done) => queue.finish(key, 0, None),
                Ok(Next::After(delay)) => queue.finish(key, 0, Some(delay)),
                Err(wait_at_least) => {
                    let wait = tuning.retries.after(failures).max(retries.reserve());
                    queue.finish(key, failures, Some(wait.max(wait_at_least)));
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use prometheus_client::metrics::gauge::Gauge;
    use tokio::time::Instant;

    use super::*;

    /// When each job began, in milliseconds. Keys below `hanging` never end, and the others fail.
    async fn starts(tuning: Tuning, keys: u32, hanging: u32, seconds: u64) -> Vec<(u32, u128)> {
        let (queue, starts, began) = (
            Arc::new(Queue::new(Gauge::default())),
            Mutex::new(Vec::new()),
            Instant::now(),
        );
        (0..keys).for_each(|key| queue.wake(key, None));
        let job = |turn: Turn<u32>| {
            starts.lock().push((turn.key, began.elapsed().as_millis()));
            async move {
                if turn.key < hanging {
                    std::future::pending::<()>().await;
                }
                Err(Duration::ZERO)
            }
        };
        let _ = timeout(Duration::from_secs(seconds), work(queue, tuning, job)).await;
        starts.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn jobs_that_hang_give_their_workers_back() {
        let tuning = Tuning {
            workers: 2,
            ..Tuning::default()
        };
        let starts = starts(tuning, 5, 4, 1).await;
        assert_eq!(starts[..5], [(0, 0), (1, 0), (2, 400), (3, 400), (4, 800)]);
    }

    #[tokio::test(start_paused = true)]
    async fn retries_back_off_and_share_a_limit() {
        let alone = starts(Tuning::default(), 1, 0, 60).await.len();
        assert!((8..=10).contains(&alone), "{alone}");
        let tuning = Tuning {
            retries_per_second: 10,
            ..Tuning::default()
        };
        let retries = starts(tuning, 400, 0, 10).await.len() - 400;
        assert!((195..=201).contains(&retries), "{retries}");
    }
}
