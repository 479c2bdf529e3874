//! `cloud-node-lifecycle`: deletes Nodes whose machines are gone, and taints those that are stopped.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::InstanceState;

use crate::{
    absence::{Evidence, Hold, Verdict, first_sight},
    facts::{Explanation, Facts, Policy},
    model::{Node, Taint},
};

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

pub struct Lifecycle {
    pub grace: Duration,
}

pub enum Decision {
    Nothing,
    /// The Node with the shutdown taint, or without.
    Retaint(Box<Node>),
    Delete(Evidence),
    Keep(Hold),
}

/// `verdict` is `None` if the cloud has not been asked.
pub fn decide(node: &Node, verdict: Option<&Verdict>) -> Decision {
    let mut wanted = node.clone();
    match verdict.filter(|_| is_in_doubt(node)) {
        _ if is_back(node) => wanted.taints.retain(|taint| !is_shutdown_taint(taint)),
        Some(Verdict::Gone(evidence)) => return Decision::Delete(evidence.clone()),
        Some(Verdict::Held(hold)) => return Decision::Keep(hold.clone()),
        Some(Verdict::Alive(instance))
            if instance.state() == InstanceState::Stopped && !has_shutdown_taint(node) =>
        {
            wanted.taints.push(Taint::no_schedule(SHUTDOWN_TAINT));
        }
        Some(Verdict::Alive(_)) | None => return Decision::Nothing,
    }
    Decision::Retaint(wanted.into())
}

/// A Node that is already being deleted waits for someone's finalizer, and not for us.
pub fn is_in_doubt(node: &Node) -> bool {
    !node.is_foreign() && !node.is_ready() && node.deleted.is_none()
}

/// Ready again, and still tainted.
pub fn is_back(node: &Node) -> bool {
    !node.is_foreign() && node.is_ready() && has_shutdown_taint(node)
}

fn is_shutdown_taint(taint: &Taint) -> bool {
    taint.key == SHUTDOWN_TAINT && taint.effect == "NoSchedule"
}

fn has_shutdown_taint(node: &Node) -> bool {
    node.taints.iter().any(is_shutdown_taint)
}

impl Policy for Lifecycle {
    fn name(&self) -> &'static str {
        "cloud-node-lifecycle"
    }

    fn explain(&self, facts: &Facts, _: &[Arc<Node>]) -> Explanation {
        let verdict = first_sight(facts.node, &facts.answer, &facts.cloud.naming, self.grace);
        match decide(facts.node, Some(&verdict)) {
            Decision::Nothing => Explanation::default(),
            Decision::Retaint(wanted) => Explanation::changing(facts.node, &wanted),
            Decision::Delete(evidence) => {
                Explanation::would(format!("delete the Node: {evidence}"))
            }
            Decision::Keep(hold) => {
                Explanation::blocked_by(format!("the Node is not Ready, and is kept: {hold}"))
            }
        }
    }
}
