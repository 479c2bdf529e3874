//! The trait that every controller implements, for a key of its own choice.

use std::sync::Arc;

use async_trait::async_trait;
use tracing::Span;

use super::view::View;
use crate::{
    change::Change,
    cluster::Writer,
    runtime::{Key, Next, Queue, Tuning},
};

/// Made anew for each term. A job starts only while the view is current, and may be dropped at
/// any await.
#[async_trait]
pub(crate) trait Controller: Send + Sync + 'static {
    type Key: JobKey;

    fn tuning(&self) -> Tuning {
        Tuning::default()
    }

    /// Wakes the keys that the change concerns. It must not wait.
    fn notice(&self, cx: &Context<Self::Key>, change: &Change);

    /// A cheap filter, ahead of any span or metric.
    fn concerns(&self, _cx: &Context<Self::Key>, _key: &Self::Key) -> bool {
        true
    }

    /// An error is retried with back-off.
    async fn reconcile(&self, cx: &Context<Self::Key>, key: &Self::Key) -> anyhow::Result<Next>;
}

pub(crate) trait JobKey: Key {
    /// The Node that the job is about, if any, for its span.
    fn node(&self) -> Option<&str>;
}

/// The key of a controller that looks at all Nodes together, and then writes to each alone, so
/// that a write which hangs holds up no pass.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Job {
    Pass,
    Node(Arc<str>),
}

/// One controller's handle on its term.
#[derive(Clone)]
pub(crate) struct Context<K = Job> {
    pub controller: &'static str,
    pub view: Arc<View>,
    pub writer: Writer,
    pub(super) queue: Arc<Queue<K>>,
}

impl<K: Key> Context<K> {
    pub fn wake(&self, key: K) {
        self.queue.wake(key, None);
    }

    /// The job's span becomes a child of `cause`.
    pub fn wake_within(&self, key: K, cause: Span) {
        self.queue.wake(key, Some(cause));
    }
}

impl Context {
    pub fn wake_node(&self, name: &Arc<str>) {
        self.wake(Job::Node(name.clone()));
    }

    pub fn wake_every_node(&self) {
        for node in self.view.nodes.all() {
            self.wake_node(&node.name);
        }
    }
}

impl JobKey for Job {
    fn node(&self) -> Option<&str> {
        match self {
            Self::Pass => None,
            Self::Node(name) => Some(name),
        }
    }
}
