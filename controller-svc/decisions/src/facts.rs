//! What a controller decides on, and what every controller's policy offers the others.

use std::sync::Arc;

use bulkhead_proto::v1::{Capability, Instance};

use crate::model::{Answer, Cloud, Node, Rival, describe};

/// All that is known of one Node.
pub struct Facts<'a> {
    pub node: &'a Node,
    pub answer: Answer,
    /// The other Nodes that claim the instance of the answer.
    pub rivals: Vec<Rival>,
    pub cloud: &'a Cloud,
    /// The controllers that run, this one included.
    pub running: &'a [Arc<dyn Policy>],
}

/// A controller's settings, with its `decide`. No controller names another: this is all that
/// they know of each other.
pub trait Policy: Send + Sync {
    /// Its value in `--controllers`, its span's name and its `controller` metric label.
    fn name(&self) -> &'static str;

    /// What the cloud must be able to do for it to run.
    fn needs(&self) -> Option<Capability> {
        None
    }

    /// Whether it makes the write that initialises a Node.
    fn initializes_nodes(&self) -> bool {
        false
    }

    /// The Node with this controller's part of that write, if it has one. In `facts`, the Node
    /// already has its providerID and labels.
    fn amend_joining(&self, _facts: &Facts) -> Option<Node> {
        None
    }

    /// Its decision, in words. `cluster` holds every Node.
    fn explain(&self, facts: &Facts, cluster: &[Arc<Node>]) -> Explanation;
}

/// One controller's view of a Node. With neither field set, it has nothing to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    /// Each thing that it would do, for people.
    pub would: Vec<String>,
    /// What keeps it from doing more.
    pub blocked_by: Option<String>,
}

impl Facts<'_> {
    pub fn instance(&self) -> Option<&Instance> {
        self.answer.instance().map(Arc::as_ref)
    }

    /// Whether another controller is about to write the Node, so that a write now would conflict.
    pub fn awaits_initialization(&self) -> bool {
        self.node.is_uninitialized() && self.running.iter().any(|one| one.initializes_nodes())
    }

    /// The same facts about the Node as it is going to be.
    pub fn about<'b>(&'b self, node: &'b Node) -> Facts<'b> {
        Facts {
            node,
            answer: self.answer.clone(),
            rivals: self.rivals.clone(),
            ..*self
        }
    }
}

impl Explanation {
    pub(crate) fn would(change: impl ToString) -> Self {
        Self {
            would: vec![change.to_string()],
            blocked_by: None,
        }
    }

    pub(crate) fn changing(node: &Node, wanted: &Node) -> Self {
        let changes = describe(node, wanted).into_iter();
        Self {
            would: changes.map(|(_, change)| change).collect(),
            blocked_by: None,
        }
    }

    pub(crate) fn blocked_by(why: impl ToString) -> Self {
        Self::default().but(Some(why))
    }

    pub(crate) fn but(self, blocker: Option<impl ToString>) -> Self {
        let blocked_by = blocker.map(|why| why.to_string());
        Self { blocked_by, ..self }
    }
}
