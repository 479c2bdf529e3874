//! Runs one controller for one term, with its spans, metrics and log lines.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tracing::{Instrument, Span, debug, error, field::Empty, info_span, warn};

use super::{
    controller::{Context, Controller, JobKey},
    view::View,
};
use crate::{
    change::Change,
    cluster::{WriteError, Writer},
    metrics::Metrics,
    pace::Pace,
    runtime::{Next, Outcome, Queue, Turn, work},
};

/// A controller at work, whatever its key.
pub(crate) trait Running: Send + Sync {
    fn notice(&self, change: &Change);
    /// Never ends. Dropping it aborts the jobs that are running.
    fn run(self: Arc<Self>) -> BoxFuture<'static, ()>;
    /// No job is ready or running.
    fn is_idle(&self) -> bool;
}

pub(crate) struct Driver<C: Controller> {
    controller: C,
    cx: Context<C::Key>,
    metrics: Arc<Metrics>,
    /// A fault that hits every Node must not cost a line for each.
    warnings: Pace,
}

impl<C: Controller> Running for Driver<C> {
    fn notice(&self, change: &Change) {
        self.controller.notice(&self.cx, change);
    }

    fn run(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let (queue, tuning) = (self.cx.queue.clone(), self.controller.tuning());
        work(queue, tuning, move |turn| self.clone().take(turn)).boxed()
    }

    fn is_idle(&self) -> bool {
        self.cx.queue.is_idle()
    }
}

impl<C: Controller> Driver<C> {
    pub fn new(
        name: &'static str,
        controller: C,
        view: Arc<View>,
        writer: Writer,
        metrics: Arc<Metrics>,
    ) -> Self {
        let queue = Arc::new(Queue::new(metrics.add_controller(name)));
        let cx = Context {
            controller: name,
            view,
            writer,
            queue,
        };
        Self {
            controller,
            cx,
            metrics,
            warnings: Pace::new(1.0, 1),
        }
    }

    async fn take(self: Arc<Self>, mut turn: Turn<C::Key>) -> Outcome {
        self.cx.view.nodes.until_current().await;
        let (controller, started) = (self.cx.controller, Instant::now());
        let attempt = AssertUnwindSafe(self.attempt(&mut turn)).catch_unwind();
        let (attempt, node) = (attempt.await, turn.key.node());
        self.cx.writer.report_job(node, None);
        let (result, outcome) = match attempt {
            Ok(None) => return Ok(Next::Done),
            Ok(Some(Ok(next))) => ("success", Ok(next)),
            Ok(Some(Err(error))) => self.failed(&turn, &error),
            Err(_) => {
                error!(controller, node, job = ?turn.key, "the controller panicked");
                self.cx.writer.report_job(node, Some("it panicked"));
                ("panic", Err(self.controller.tuning().retries.longest))
            }
        };
        let took = started.elapsed();
        self.metrics.reconciled(controller, result, took);
        outcome
    }

    /// `None` if the job turns out to be none of this controller's business.
    async fn attempt(&self, turn: &mut Turn<C::Key>) -> Option<anyhow::Result<Next>> {
        let cx = Context {
            writer: self.cx.writer.for_job(),
            ..self.cx.clone()
        };
        let cause = turn.cause.take();
        if !self.controller.concerns(&cx, &turn.key) {
            return None;
        }
        let span = info_span!(
            parent: cause.as_ref().and_then(Span::id),
            "reconcile",
            otel.name = cx.controller,
            otel.status_code = Empty,
            controller = cx.controller,
            node = turn.key.node(),
            service = Empty,
            queued_ms = turn.waited.as_millis() as i64,
        );
        drop(cause);
        let job = self.controller.reconcile(&cx, &turn.key);
        let result = job.instrument(span.clone()).await;
        if result.is_err() {
            span.record("otel.status_code", "ERROR");
        }
        Some(result)
    }

    fn failed(&self, turn: &Turn<C::Key>, error: &anyhow::Error) -> (&'static str, Outcome) {
        use WriteError::*;
        let (controller, cause) = (self.cx.controller, format!("{error:#}"));
        let node = turn.key.node();
        self.cx.writer.report_job(node, Some(&cause));
        let write_error = error.downcast_ref::<WriteError>();
        // The loss of a peer is logged once, by its connection.
        let (result, expected) = match write_error {
            Some(Conflict | Gone | Outdated) => ("conflict", true),
            Some(Unreachable(_) | NotLeader) => ("error", true),
            Some(Provider(error)) => ("error", error.is_disconnected()),
            _ => ("error", false),
        };
        let failures = turn.failures.saturating_add(1);
        if !expected && failures.is_power_of_two() && self.warnings.try_take() {
            warn!(controller, node, job = ?turn.key, failures, cause, "will retry");
        } else {
            debug!(controller, node, job = ?turn.key, cause, "will retry");
        }
        let wait_at_least = write_error.and_then(WriteError::retry_after);
        (result, Err(wait_at_least.unwrap_or_default()))
    }
}
