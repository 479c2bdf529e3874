//! `cloud-node-lifecycle`: deletes Nodes whose machines are gone, and taints those that are stopped.

mod kept;

use std::time::Duration;

use bulkhead_proto::v1::InstanceState;

pub use self::kept::Kept;
use crate::{
    absence::{Evidence, Hold, Verdict, first_sight},
    facts::{Explanation, Facts, Observed, Policy},
    model::{Answer, Node, Taint},
};

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
const READY_BUT_ABSENT: &str = "the Node is kept: it is Ready, but the cloud does not show its \
    instance. Check the provider's account and region. If another machine has taken the Node's \
    name, delete the Node and restart that machine's kubelet";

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

    fn explain(&self, facts: &Facts, _: &Observed) -> Explanation {
        let node = facts.node;
        let verdict = first_sight(node, &facts.answer, facts.cloud, self.grace);
        let changes = match decide(node, Some(&verdict)) {
            Decision::Nothing => Explanation::default(),
            Decision::Retaint(wanted) => Explanation::changing(node, &wanted),
            Decision::Delete(evidence) => {
                return Explanation::would(format!("delete the Node: {evidence}"));
            }
            Decision::Keep(hold) => {
                let why = format!("the Node is not Ready, and is kept: {hold}");
                return match hold {
                    Hold::Grace(_) => Explanation::stuck("NodeDeletionDelayed", why),
                    Hold::NoClusterInstance | Hold::ScopeLacking(_) => {
                        Explanation::stuck("NodeDeletionBlocked", why)
                    }
                    Hold::Unknown => Explanation::stuck("InstanceLookupFailed", why),
                    Hold::NotJudged => Explanation::blocked_by(why),
                };
            }
        };
        let rivals = facts.rivals.iter().filter(|rival| rival.by_provider_id);
        let rivals = rivals.map(|rival| rival.name.clone());
        let why = match (facts.instance()).and_then(|it| Kept::of(node, it, rivals)) {
            Some(kept @ Kept::Stopped(_)) => kept.to_string(),
            Some(kept) => {
                return changes.but_stuck(kept.reason(), format!("the Node is kept: {kept}"));
            }
            None if node.deleted.is_some() && matches!(facts.answer, Answer::Absent) => {
                let kept = Kept::Finalizer(node.finalizers.clone());
                return changes.but_stuck(kept.reason(), format!("the Node is kept: {kept}"));
            }
            None if node.is_ours() && matches!(facts.answer, Answer::Absent) => {
                return changes.but_stuck("InstanceNotFound", READY_BUT_ABSENT);
            }
            None => match plain_cause(node, &facts.answer) {
                Some(why) => why,
                None => return changes,
            },
        };
        Explanation {
            would: changes.would,
            ..Explanation::note(format!("the Node is kept: {why}"))
        }
    }
}

/// Why a Node stays, when nothing is wrong with that.
fn plain_cause(node: &Node, answer: &Answer) -> Option<String> {
    Some(match answer {
        _ if node.is_foreign() => return None,
        _ if node.deleted.is_some() => format!(
            "it is being deleted, and is held by the finalizer {}",
            node.finalizers.join(", ")
        ),
        _ if node.is_ready() => "it is Ready".into(),
        Answer::Found(it) if it.is_ending() => format!(
            "instance {} is shutting down, and the Node goes once that is terminated",
            it.id
        ),
        Answer::Found(it) => format!(
            "it is not Ready, but instance {} is alive; look at its kubelet",
            it.id
        ),
        Answer::Absent | Answer::Unknown(_) => return None,
    })
}
