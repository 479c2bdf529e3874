//! What the view of the cluster and the mirror of the instances announce, and controllers wake for.

use std::sync::Arc;

use bulkhead_decisions::model::{Node, Service};
use bulkhead_proto::v1::Instance;
use tokio::sync::mpsc::UnboundedSender;
use tracing::Span;

/// Sending never waits, so it may be done under a lock.
pub(crate) type Subscriber = UnboundedSender<Change>;

/// A heartbeat is none of these.
pub(crate) enum Change {
    /// `old` is `None` for a Node that was added, `new` for one that was deleted.
    Node {
        old: Option<Arc<Node>>,
        new: Option<Arc<Node>>,
    },
    /// Controllers hear only of one that a Node's providerID names.
    Instance {
        old: Option<Arc<Instance>>,
        new: Option<Arc<Instance>>,
    },
    /// The instance of the Node of this name has changed, or who else claims it.
    Around(Arc<str>),
    /// A recheck that `controller` asked for has its answer.
    Answered {
        node: Arc<str>,
        controller: &'static str,
        batch: Span,
    },
    /// Only of one that has a load balancer, or may have.
    Service {
        old: Option<Arc<Service>>,
        new: Option<Arc<Service>>,
    },
    /// The Services were listed anew, or their watch has begun or ceased to fail.
    ServiceWatch,
    /// Anything may need work: the Nodes were listed anew, or else the provider is back.
    Resumed { listed: bool },
}
