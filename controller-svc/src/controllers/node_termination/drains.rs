//! The drains in progress in this term, and their metrics.

use std::{collections::HashMap, sync::Arc};

use bulkhead_decisions::{
    controllers::node_termination::{claim, drain::Window},
    model::Node,
};
use bulkhead_proto::v1::Instance;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};

use super::{
    progress::{Drain, Progress, Step},
    slots::DrainSlots,
    volumes::Attachments,
};
use crate::{
    context::{Context, Job},
    metrics::{Counters, LeaderGauges, register},
    pace::Pace,
};

#[derive(Clone)]
pub(super) struct DrainMetrics {
    drains: LeaderGauges,
    releases: Counters,
    duration: Histogram,
}

pub(super) struct Drains {
    limit: usize,
    /// Made at the first drain, when the view is sure to show those of an earlier leader.
    slots: Mutex<Option<DrainSlots>>,
    /// By UID.
    progress: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Progress>>>>,
    attachments: Attachments,
    eviction_retries: Pace,
    metrics: DrainMetrics,
}

impl DrainMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let help = "Nodes that drain, or wait to";
        let label = ("state", &["active", "queued"][..]);
        let drains = LeaderGauges::new(registry, "node_drains", help, label);
        let help = "Deleted Nodes whose finalizer was released";
        let label = ("outcome", &["terminated", "abandoned"][..]);
        let releases = Counters::new(registry, "node_terminations", help, label);
        let help = "From a Node's deletion until its instance was gone";
        let duration = Histogram::new(exponential_buckets(4.0, 2.0, 12));
        let duration = register(
            registry,
            "node_termination_duration_seconds",
            help,
            duration,
        );
        Self {
            drains,
            releases,
            duration,
        }
    }
}

impl Drains {
    pub fn new(limit: usize, metrics: DrainMetrics) -> Self {
        Self {
            limit,
            slots: Mutex::default(),
            progress: Mutex::default(),
            attachments: Attachments::default(),
            eviction_retries: Pace::new(10.0, 100),
            metrics,
        }
    }

    /// Whether the Node may begin to drain. If not, it is woken when it may.
    pub fn admit(&self, cx: &Context, node: &Node) -> bool {
        self.with_slots(cx, |slots| slots.admit(node))
    }

    pub async fn advance(
        &self,
        cx: &Context,
        (node, instance): (&Node, &Instance),
        window: Window,
    ) -> anyhow::Result<Step> {
        self.with_slots(cx, |_| ());
        let progress = self
            .progress
            .lock()
            .entry(node.uid.clone())
            .or_default()
            .clone();
        let (attachments, eviction_retries) = (&self.attachments, &self.eviction_retries);
        let drain = Drain {
            cx,
            node,
            instance,
            window,
            attachments,
            eviction_retries,
        };
        let step = progress.lock().await.advance(drain).await?;
        // An instance that the cloud will not terminate must not keep other Nodes from draining.
        if matches!(step, Step::Finished) {
            self.free_slot(cx, node);
        }
        Ok(step)
    }

    /// For a Node that cannot go on for now. It keeps its slot only if it has begun to drain.
    pub fn pause(&self, cx: &Context, node: &Node) {
        if claim::drain_began(node).is_none() {
            self.free_slot(cx, node);
        }
    }

    pub fn end(&self, cx: &Context, node: &Node) {
        self.progress.lock().remove(&node.uid);
        self.free_slot(cx, node);
    }

    pub fn count_release(&self, cx: &Context, node: &Node, machine_is_gone: bool) {
        let outcome = if machine_is_gone {
            "terminated"
        } else {
            "abandoned"
        };
        self.metrics.releases.inc(outcome);
        if let Some(deleted) = node.deleted.filter(|_| machine_is_gone) {
            let took = (cx.view.clock)().duration_since(deleted);
            self.metrics.duration.observe(took.as_secs_f64().max(0.0));
        }
    }

    fn free_slot(&self, cx: &Context, node: &Node) {
        let may_have_one = node.deleted.is_some()
            && (cx.view.nodes.current().is_some() || self.slots.lock().is_some());
        if may_have_one && let Some(next) = self.with_slots(cx, |slots| slots.leave(node)) {
            cx.wake(Job::Node(next));
        }
    }

    fn with_slots<T>(&self, cx: &Context, change: impl FnOnce(&mut DrainSlots) -> T) -> T {
        let mut slots = self.slots.lock();
        let slots = slots.get_or_insert_with(|| {
            let nodes = cx.view.nodes.all();
            let is_draining = |node: &&Node| {
                node.has_termination_finalizer() && claim::drain_began(node).is_some()
            };
            DrainSlots::new(
                self.limit,
                nodes.iter().map(Arc::as_ref).filter(is_draining),
            )
        });
        let (result, (active, queued)) = (change(slots), slots.counts());
        let count = |state: &str| if state == "active" { active } else { queued };
        self.metrics.drains.set(count);
        result
    }
}
