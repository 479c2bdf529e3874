//! What a controller decides on, and what every controller's policy offers the others.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::{Capability, Instance, SyncRoutesResponse};
use tonic::Status;

use crate::model::{Answer, Cloud, Networks, Node, Rival, describe};

const JOINS_WITHIN: Duration = Duration::from_secs(60);

/// All that is known of one Node.
pub struct Facts<'a> {
    pub node: &'a Node,
    pub answer: Answer,
    /// The other Nodes that claim the instance of the answer.
    pub rivals: Vec<Rival>,
    /// Of the whole cluster.
    pub networks: Networks,
    pub cloud: &'a Cloud,
    /// The controllers that run, this one included.
    pub running: &'a [Arc<dyn Policy>],
}

/// What a running controller would remember of a Node, looked up for an explanation.
#[derive(Clone, Default)]
pub struct Observed {
    pub age: Duration,
    /// The reason and message of each of its Events, oldest first.
    pub events: Vec<(String, String)>,
    /// What a dry run says of its routes, or why that failed. `None` if none could be asked for.
    pub routes: Option<Result<Vec<SyncRoutesResponse>, Status>>,
    /// A write that routes need and the cloud denies, with the fix.
    pub route_denial: Option<String>,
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

    /// Whether its own flags leave it no duty, though `--controllers` includes it.
    fn is_switched_off(&self) -> bool {
        false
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

    /// Its decision, in words.
    fn explain(&self, facts: &Facts, observed: &Observed) -> Explanation;
}

/// One controller's view of a Node. With no field set, it has nothing to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    /// Each thing that it would do, for people.
    pub would: Vec<String>,
    /// What keeps it from doing more.
    pub blocked_by: Option<String>,
    /// The reason of the Event that tells of the same, if the Node is stuck.
    pub reason: Option<&'static str>,
    /// Why it does nothing, where that is as it should be.
    pub note: Option<String>,
}

impl Observed {
    /// Whether the Node may simply not have had its turn.
    pub(crate) fn is_new(&self) -> bool {
        self.age <= JOINS_WITHIN
    }

    /// The latest Event that tells of a failed write to the Node.
    pub(crate) fn failed_write(&self) -> Option<(&'static str, &str)> {
        self.last_event(&["NodeWriteRefused", "NodeWriteSlow", "NodeWriteUndone"])
    }

    /// The latest Event that has one of these reasons.
    pub(crate) fn last_event(&self, reasons: &[&'static str]) -> Option<(&'static str, &str)> {
        self.events.iter().rev().find_map(|(reason, message)| {
            Some((*reasons.iter().find(|one| *one == reason)?, &**message))
        })
    }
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
            ..Self::default()
        }
    }

    pub(crate) fn changing(node: &Node, wanted: &Node) -> Self {
        let changes = describe(node, wanted).into_iter();
        Self {
            would: changes.map(|(_, change)| change).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn note(why: impl ToString) -> Self {
        Self {
            note: Some(why.to_string()),
            ..Self::default()
        }
    }

    pub(crate) fn blocked_by(why: impl ToString) -> Self {
        Self {
            blocked_by: Some(why.to_string()),
            ..Self::default()
        }
    }

    pub(crate) fn stuck(reason: &'static str, why: impl ToString) -> Self {
        Self::default().but_stuck(reason, why)
    }

    pub(crate) fn but_stuck(self, reason: &'static str, why: impl ToString) -> Self {
        Self {
            blocked_by: Some(why.to_string()),
            reason: Some(reason),
            ..self
        }
    }
}
