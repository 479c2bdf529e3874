//! The drains in progress in this term.

use std::{collections::HashMap, sync::Arc};

use bulkhead_decisions::{
    controllers::node_termination::{claim, drain::Window},
    model::Node,
};
use bulkhead_proto::v1::Instance;
use parking_lot::Mutex;

use super::{
    progress::{Drain, Progress, Step},
    slots::DrainSlots,
    volumes::Attachments,
};
use crate::{context::Context, metrics::LeaderGauges, pace::Pace};

pub(super) struct Drains {
    limit: usize,
    /// Made at the first drain, when the view is sure to show those of an earlier leader.
    slots: Mutex<Option<DrainSlots>>,
    /// By UID.
    progress: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Progress>>>>,
    attachments: Attachments,
    eviction_retries: Pace,
    by_state: LeaderGauges,
}

impl Drains {
    pub fn new(limit: usize, by_state: LeaderGauges) -> Self {
        Self {
            limit,
            slots: Mutex::default(),
            progress: Mutex::default(),
            attachments: Attachments::default(),
            eviction_retries: Pace::new(10.0, 100),
            by_state,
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
        let progress = Arc::clone(self.progress.lock().entry(node.uid.clone()).or_default());
        let mut progress = progress.lock().await;
        let drain = Drain {
            cx,
            node,
            instance,
            window,
            progress: &mut progress,
            attachments: &self.attachments,
            eviction_retries: &self.eviction_retries,
        };
        let step = drain.advance().await?;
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

    fn free_slot(&self, cx: &Context, node: &Node) {
        let may_have_one = node.deleted.is_some()
            && (cx.view.nodes.current().is_some() || self.slots.lock().is_some());
        if may_have_one && let Some(next) = self.with_slots(cx, |slots| slots.leave(node)) {
            cx.wake_node(&next);
        }
    }

    fn with_slots<T>(&self, cx: &Context, change: impl FnOnce(&mut DrainSlots) -> T) -> T {
        let mut slots = self.slots.lock();
        let slots = slots.get_or_insert_with(|| {
            let mut nodes = cx.view.nodes.all();
            nodes.retain(|it| it.has_termination_finalizer() && claim::drain_began(it).is_some());
            DrainSlots::new(self.limit, nodes.iter().map(Arc::as_ref))
        });
        let (result, (active, queued)) = (change(slots), slots.counts());
        let count = |state: &str| if state == "active" { active } else { queued };
        self.by_state.set(count);
        result
    }
}
