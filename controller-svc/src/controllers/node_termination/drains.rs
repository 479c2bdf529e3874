//! The drains in progress under this leader, and their metrics.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc};

use governor::{Quota, RateLimiter};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use super::progress::{Progress, Shared, Step};
use super::{claim, drain::Window, slots::Slots, volumes::Attachments};
use crate::{framework::Context, metrics::register, node::Node};

const EVICTION_RETRIES: Quota =
    Quota::per_second(NonZeroU32::new(10).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());

type Label = [(&'static str, &'static str); 1];

pub(super) struct Drains {
    limit: usize,
    term: Arc<Mutex<Option<Term>>>,
    shared: Shared,
    drains: Family<Label, Gauge>,
    releases: Family<Label, Counter>,
    duration: Histogram,
}

/// Dropped with the leadership, and the watches with it.
struct Term {
    slots: Slots,
    /// By UID.
    progress: HashMap<String, Arc<tokio::sync::Mutex<Progress>>>,
}

impl Drains {
    pub fn new(limit: usize, registry: &mut Registry) -> Self {
        let this = Self {
            limit,
            term: Arc::default(),
            shared: Shared {
                attachments: Attachments::default(),
                eviction_retries: RateLimiter::direct(EVICTION_RETRIES),
            },
            drains: register(
                registry,
                "node_drains",
                "Nodes that drain, or wait to",
                Family::default(),
            ),
            releases: register(
                registry,
                "node_terminations",
                "Deleted Nodes whose finalizer was released",
                Family::default(),
            ),
            duration: register(
                registry,
                "node_termination_duration_seconds",
                "From a Node's deletion until its instance was gone",
                Histogram::new(exponential_buckets(4.0, 2.0, 12)),
            ),
        };
        publish(&this.drains, (0, 0));
        for machine_is_gone in [true, false] {
            drop(this.releases.get_or_create(&outcome(machine_is_gone)));
        }
        this
    }

    /// Whether the Node may begin to drain. If not, it is woken when it may.
    pub fn admit(&self, cx: &Context, node: &Node) -> bool {
        self.with_term(cx, |term| term.slots.admit(node))
    }

    pub async fn advance(&self, cx: &Context, node: &Node, window: Window) -> anyhow::Result<Step> {
        let progress = self.with_term(cx, |term| {
            term.progress.entry(node.uid.clone()).or_default().clone()
        });
        let step = progress
            .lock()
            .await
            .advance(cx, &self.shared, node, window)
            .await?;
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
        self.with_term(cx, |term| term.progress.remove(&node.uid));
        self.free_slot(cx, node);
    }

    pub fn count_release(&self, node: &Node, machine_is_gone: bool) {
        self.releases.get_or_create(&outcome(machine_is_gone)).inc();
        if let Some(deleted) = node.deleted.filter(|_| machine_is_gone) {
            let took = Timestamp::now().duration_since(deleted);
            self.duration.observe(took.as_secs_f64().max(0.0));
        }
    }

    fn free_slot(&self, cx: &Context, node: &Node) {
        if let Some(next) = self.with_term(cx, |term| term.slots.leave(node)) {
            cx.wake(&next);
        }
    }

    fn with_term<T>(&self, cx: &Context, change: impl FnOnce(&mut Term) -> T) -> T {
        let mut term = self.term.lock();
        let term = term.get_or_insert_with(|| self.open_term(cx));
        let result = change(term);
        publish(&self.drains, term.slots.counts());
        result
    }

    fn open_term(&self, cx: &Context) -> Term {
        let (over, term, drains) = (cx.term_over(), self.term.clone(), self.drains.clone());
        tokio::spawn(async move {
            over.await;
            term.lock().take();
            publish(&drains, (0, 0));
        });
        let nodes = cx.nodes.all();
        let draining = (nodes.iter().map(Arc::as_ref))
            .filter(|node| claim::is_held(node) && claim::drain_began(node).is_some());
        Term {
            slots: Slots::new(self.limit, draining),
            progress: HashMap::new(),
        }
    }
}

fn publish(drains: &Family<Label, Gauge>, (active, queued): (usize, usize)) {
    for (state, count) in [("active", active), ("queued", queued)] {
        drains.get_or_create(&[("state", state)]).set(count as i64);
    }
}

fn outcome(machine_is_gone: bool) -> Label {
    [(
        "outcome",
        if machine_is_gone {
            "terminated"
        } else {
            "abandoned"
        },
    )]
}
