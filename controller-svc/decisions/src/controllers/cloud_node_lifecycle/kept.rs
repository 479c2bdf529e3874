//! Nodes that stay although their instance is known to be down, or is not theirs alone.

use std::sync::Arc;

use bulkhead_proto::v1::{Instance, InstanceState};

use crate::model::Node;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Kept {
    #[error(
        "it is Ready, but instance {0} is terminated. It is deleted once it stops being Ready. If \
         it stays Ready, another machine has taken its name: delete the Node, and restart that \
         machine's kubelet"
    )]
    Ready(String),
    #[error("instance {0} is stopped, and may start again. Terminate it to have the Node deleted")]
    Stopped(String),
    #[error(
        "it is deleted and its instance is gone, but it is held by the finalizer {}. If this \
         lasts, look at the program that set the finalizer, or remove it", .0.join(", ")
    )]
    Finalizer(Vec<String>),
    #[error(
        "instance {instance} is claimed twice, by Node {rival} too. Delete the Node that is not \
         that machine, and correct its kubelet's --provider-id"
    )]
    ClaimedTwice { instance: String, rival: Arc<str> },
}

impl Kept {
    pub const LABELS: [&str; 4] = ["ready", "stopped", "finalizer", "claimed_twice"];

    /// `claimants` are the names of Nodes whose providerID names the instance.
    pub fn of(
        node: &Node,
        instance: &Instance,
        claimants: impl IntoIterator<Item = Arc<str>>,
    ) -> Option<Self> {
        let id = || instance.id.clone();
        let rival = claimants.into_iter().find(|name| *name != node.name);
        match (instance.is_terminated(), rival) {
            _ if !node.is_ours() => None,
            (true, _) if node.deleted.is_some() => Some(Self::Finalizer(node.finalizers.clone())),
            (true, _) => node.is_ready().then(|| Self::Ready(id())),
            (false, Some(rival)) => Some(Self::ClaimedTwice {
                instance: id(),
                rival,
            }),
            (false, None) => (instance.state() == InstanceState::Stopped && !node.is_ready())
                .then(|| Self::Stopped(id())),
        }
    }

    /// The value of the metric label `reason`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Ready(_) => "ready",
            Self::Stopped(_) => "stopped",
            Self::Finalizer(_) => "finalizer",
            Self::ClaimedTwice { .. } => "claimed_twice",
        }
    }

    /// The Event's reason.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Ready(_) => "InstanceTerminated",
            Self::Stopped(_) => "InstanceStopped",
            Self::Finalizer(_) => "NodeHeldByFinalizer",
            Self::ClaimedTwice { .. } => "InstanceClaimedTwice",
        }
    }
}
