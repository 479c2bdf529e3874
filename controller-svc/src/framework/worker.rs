//! Runs one controller: its queue, spans, metrics and back-off.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bulkhead_proto::{retry_delay, v1::Instance};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};
use tonic::Status;
use tracing::{Instrument, Span, debug, error, field::Empty, info_span, warn};

use super::{
    Context, Next, Runner, Tuning,
    backoff::Backoff,
    queue::{Job, Turn},
};
use crate::{gateway::WriteError, node::Node};

/// A deleted Node never changes, so nothing else would end its retries.
const ATTEMPTS_AFTER_DELETION: u32 = 10;
/// Once every worker is busy, new jobs wait until this part of them is free, or for this long.
const REFILL_DIVISOR: usize = 8;
const REFILL_WITHIN: Duration = Duration::from_millis(200);
const LOG_GAP: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    pub cx: Context,
    runner: Runner,
    tuning: Tuning,
    /// The last state of deleted Nodes that the controller has yet to deal with, by UID.
    deleted: Mutex<HashMap<Arc<str>, Arc<Node>>>,
    backoff: Mutex<Backoff>,
    last_logged: Mutex<Option<Instant>>,
}

impl Worker {
    pub fn new(cx: Context, runner: Runner) -> Self {
        let tuning = runner.tuning();
        if let Runner::WholeCluster(_) = runner {
            cx.queue.wake(Job::Pass, None);
        }
        Self {
            cx,
            runner,
            tuning,
            deleted: Mutex::default(),
            backoff: Mutex::new(Backoff::new(tuning)),
            last_logged: Mutex::default(),
        }
    }

    pub fn node_changed(&self, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let job = match (&self.runner, old, new) {
            (Runner::WholeCluster(controller), ..) => {
                let woken = || controller.woken_by(old.map(|old| &**old), new.map(|new| &**new));
                if !or_if_it_panics(woken) {
                    return;
                }
                Job::Pass
            }
            (_, _, Some(new)) => Job::Node(new.name.clone()),
            (Runner::PerNode(controller), Some(old), None) if controller.minds_deletions() => {
                Job::Deleted(old.uid.as_str().into())
            }
            (_, _, None) => return,
        };
        if let (Some(old), None) = (old, new) {
            let uid = old.uid.as_str().into();
            self.deleted.lock().insert(uid, old.clone());
        }
        self.cx.queue.wake(job, None);
    }

    pub fn claimed_instance_changed(&self, old: Option<&Instance>, new: Option<&Instance>) {
        if let Runner::WholeCluster(controller) = &self.runner
            && or_if_it_panics(|| controller.woken_by_instance(old, new))
        {
            self.cx.queue.wake(Job::Pass, None);
        }
    }

    /// Something other than the Node itself has changed for it.
    pub fn wake_node(&self, name: &Arc<str>, cause: Option<Span>) {
        if let Runner::PerNode(_) = self.runner {
            self.cx.queue.wake(Job::Node(name.clone()), cause);
        }
    }

    pub fn wake_all(&self, nodes: &[Arc<Node>]) {
        match self.runner {
            Runner::PerNode(_) => nodes.iter().for_each(|n| self.wake_node(&n.name, None)),
            Runner::WholeCluster(_) => self.cx.queue.wake(Job::Pass, None),
        }
    }

    /// Dropping this future aborts the jobs that are running.
    pub async fn run(self: Arc<Self>) {
        if !matches!(&self.runner, Runner::PerNode(controller) if controller.starts_early()) {
            self.cx.nodes.until_synced().await;
        }
        let mut running = JoinSet::new();
        loop {
            while running.try_join_next().is_some() {}
            if running.len() >= self.tuning.workers.max(1) {
                running.join_next().await;
                // Jobs that start together make their calls together, which is far cheaper.
                let refill_at = self.tuning.workers - self.tuning.workers / REFILL_DIVISOR;
                let make_room = async {
                    while running.len() > refill_at {
                        running.join_next().await;
                    }
                };
                let _ = timeout(REFILL_WITHIN, make_room).await;
            }
            let turn = self.cx.queue.next().await;
            self.cx.api_server.until_up().await;
            running.spawn(self.clone().take(turn));
        }
    }

    async fn take(self: Arc<Self>, mut turn: Turn) {
        let started = Instant::now();
        let attempt = AssertUnwindSafe(self.attempt(&mut turn)).catch_unwind();
        let (result, delay) = match attempt.await {
            Ok(None) => {
                self.schedule(&turn.job, Next::Done);
                return self.cx.queue.finish(turn.job, 0, None);
            }
            Ok(Some(Ok(next))) => ("success", self.schedule(&turn.job, next)),
            Ok(Some(Err(error))) => self.failed(&turn, &error),
            Err(_) => {
                error!(controller = self.cx.controller, job = ?turn.job, "the controller panicked");
                ("panic", Some(self.tuning.longest_retry))
            }
        };
        let metrics = &self.cx.metrics;
        metrics.reconciled(self.cx.controller, result, started.elapsed());
        let failures = match result {
            "success" => 0,
            _ => turn.failures.saturating_add(1),
        };
        if let Job::Deleted(uid) = &turn.job
            && (failures == 0 || failures >= ATTEMPTS_AFTER_DELETION)
        {
            self.deleted.lock().remove(uid);
        }
        self.cx.queue.finish(turn.job, failures, delay);
    }

    /// `None` if the job turns out to be none of this controller's business.
    async fn attempt(&self, turn: &mut Turn) -> Option<anyhow::Result<Next>> {
        let (cx, cause) = (&self.cx, turn.cause.take());
        match (&self.runner, &turn.job) {
            (Runner::PerNode(controller), Job::Node(name)) => {
                let node = cx.nodes.get(name);
                let node = node.filter(|node| controller.concerns(cx, node))?;
                let work = controller.reconcile(cx, &node);
                Some(self.traced(turn, cause, Some(&node), work).await)
            }
            (Runner::PerNode(controller), Job::Deleted(uid)) => {
                let node = self.deleted.lock().get(uid).cloned()?;
                let work = controller
                    .deleted(cx, &node)
                    .map(|r| r.map(|()| Next::Done));
                Some(self.traced(turn, cause, Some(&node), work).await)
            }
            (Runner::WholeCluster(controller), _) => {
                let deleted: Vec<_> = self.deleted.lock().values().cloned().collect();
                let work = controller.pass(cx, &deleted);
                let result = self.traced(turn, cause, None, work).await;
                for node in deleted.iter().filter(|_| result.is_ok()) {
                    self.deleted.lock().remove(node.uid.as_str());
                }
                Some(result)
            }
            (Runner::PerNode(_), Job::Pass) => None,
        }
    }

    async fn traced(
        &self,
        turn: &Turn,
        cause: Option<Span>,
        node: Option<&Node>,
        work: impl Future<Output = anyhow::Result<Next>>,
    ) -> anyhow::Result<Next> {
        let span = info_span!(
            parent: cause.as_ref().and_then(Span::id),
            "reconcile",
            otel.name = self.cx.controller,
            otel.status_code = Empty,
            controller = self.cx.controller,
            node = node.map(|node| &*node.name),
            queued_ms = turn.waited.as_millis() as i64,
        );
        drop(cause);
        let result = work.instrument(span.clone()).await;
        if result.is_err() {
            span.record("otel.status_code", "ERROR");
        }
        result
    }

    /// Returns the delay before the job's next turn, if it is the queue that must time it.
    fn schedule(&self, job: &Job, next: Next) -> Option<Duration> {
        if let Job::Node(name) = job {
            let limit = match next {
                Next::Recheck => Some(Duration::MAX),
                Next::RecheckWithin(limit) => Some(limit),
                Next::Done | Next::After(_) => None,
            };
            let rechecks = &self.cx.instances.rechecks;
            match limit.zip(self.cx.nodes.get(name)) {
                Some((limit, node)) => rechecks.ask(self.cx.controller, node, limit),
                None => rechecks.withdraw(self.cx.controller, name),
            }
        }
        match (next, &self.runner) {
            (Next::After(delay), _) => Some(delay),
            (_, Runner::WholeCluster(controller)) => Some(controller.period()),
            (_, Runner::PerNode(_)) => None,
        }
    }

    fn failed(&self, turn: &Turn, error: &anyhow::Error) -> (&'static str, Option<Duration>) {
        let (controller, cause) = (self.cx.controller, format!("{error:#}"));
        let (result, expected) = match error.downcast_ref() {
            Some(WriteError::Conflict | WriteError::Gone) => ("conflict", true),
            Some(WriteError::Unreachable(_) | WriteError::NotLeader) => ("error", true),
            _ => ("error", !self.cx.provider_connection.is_up()),
        };
        if !expected && turn.failures.saturating_add(1).is_power_of_two() && self.may_log() {
            warn!(controller, job = ?turn.job, failures = turn.failures + 1, cause, "will retry");
        } else {
            debug!(controller, job = ?turn.job, cause, "will retry");
        }
        let advised = match error.downcast_ref::<bulkhead_client::Error>() {
            Some(error) => error.retry_after(),
            None => error.downcast_ref::<Status>().and_then(retry_delay),
        };
        let delay = self.backoff.lock().delay(turn.failures);
        (result, Some(delay.max(advised.unwrap_or_default())))
    }

    /// A fault that hits every Node must not cost a line for each.
    fn may_log(&self) -> bool {
        let mut last = self.last_logged.lock();
        let due = last.is_none_or(|last| last.elapsed() >= LOG_GAP);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

/// A filter that panics must not stop the changes from reaching other controllers.
fn or_if_it_panics(filter: impl FnOnce() -> bool) -> bool {
    std::panic::catch_unwind(AssertUnwindSafe(filter)).unwrap_or(true)
}
