//! What this layer tells the ones above it.

use std::sync::Arc;

use bulkhead_decisions::model::Answer;
use bulkhead_proto::v1::Instance;
use tokio::time::Instant;
use tracing::Span;

/// An answer from a read of the cloud that began after `asked_at`.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub answer: Answer,
    pub asked_at: Instant,
}

pub(crate) enum InstanceEvent {
    Changed {
        old: Option<Arc<Instance>>,
        new: Option<Arc<Instance>>,
    },
    /// A recheck that `controller` asked for has its answer.
    Answered {
        node: Arc<str>,
        controller: &'static str,
        batch: Span,
    },
}

/// It may be called under a lock, so it must only pass the event on.
pub(super) type Subscriber = Arc<dyn Fn(InstanceEvent) + Send + Sync>;
