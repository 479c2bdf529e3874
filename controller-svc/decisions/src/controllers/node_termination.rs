//! `node-termination`: deleting an opted-in Node drains it and terminates its instance.

pub mod claim;
pub mod drain;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use bulkhead_proto::v1::{Capability, Instance};
use bulkhead_service_kit::flags::duration;

use self::claim::Exemption;
use crate::{
    absence::{Evidence, Verdict, first_sight},
    facts::{Explanation, Facts, Observed, Policy},
    model::{AUTOSCALER_TAINT, Class, Foreign, Node, TERMINATION_FINALIZER, verify_identity},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The node-termination controller")]
pub struct NodeTerminationFlags {
    /// How long a drain may last before the instance is terminated regardless; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub termination_deadline: Duration,

    /// How many Nodes may drain at once
    #[arg(long, value_name = "N", default_value = "100")]
    pub concurrent_node_drains: NonZeroUsize,
}

pub struct NodeTermination {
    pub grace: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Nothing,
    /// The Node with the finalizer.
    Hold(Box<Node>),
    /// The Node may not have the finalizer. If it has, and must lose it, the Node without.
    Exempt(Exemption, Option<Box<Node>>),
    /// Wait for a fresh read.
    AskTheCloud,
    /// The rest are for a deleted Node that has the finalizer. Release it, and leave the machine alone.
    Abandon(Exemption),
    /// Release the Node: its machine is gone.
    Finish(Evidence),
    /// Why it is not known whether the machine is gone.
    AwaitProof(String),
    /// The instance of this ID is on its way out.
    AwaitShutdown(String),
    /// What stands in the way for now.
    Withhold(String),
    DrainAndTerminate(Arc<Instance>),
}

/// `verdict` is `None` without a fresh read. After a failover the inventory may be an old one, so
/// it alone never costs a Node its finalizer.
pub fn decide(facts: &Facts, verdict: Option<&Verdict>) -> Decision {
    let node = facts.node;
    match (node.deleted, node.has_termination_finalizer()) {
        _ if node.class == Class::Foreign(Foreign::Unreadable) => Decision::Nothing,
        (None, false) if !node.is_ours() || facts.awaits_initialization() => Decision::Nothing,
        (None, _) => while_in_use(facts, verdict),
        (Some(_), true) => once_deleted(facts, verdict),
        (Some(_), false) => Decision::Nothing,
    }
}

fn while_in_use(facts: &Facts, verdict: Option<&Verdict>) -> Decision {
    let (node, instance) = (facts.node, facts.answer.live_instance());
    let held = node.has_termination_finalizer();
    let is_certain = claim::node_exemption(node).is_some()
        || matches!(verdict, Some(Verdict::Alive(fresh))
            if instance_exemption(facts, fresh).is_some_and(|why| !why.is_passing()));
    match claim::node_exemption(node).or_else(|| instance_exemption(facts, instance?)) {
        Some(why) if held && !why.is_passing() && !is_certain => Decision::AskTheCloud,
        Some(why) => {
            let released = (held && !why.is_passing()).then(|| claim::released(node, false).into());
            Decision::Exempt(why, released)
        }
        None if held || instance.is_none() => Decision::Nothing,
        None => {
            let mut wanted = node.clone();
            wanted.finalizers.push(TERMINATION_FINALIZER.to_owned());
            Decision::Hold(wanted.into())
        }
    }
}

fn once_deleted(facts: &Facts, verdict: Option<&Verdict>) -> Decision {
    let node = facts.node;
    if let Some(why) = claim::node_exemption(node) {
        return Decision::Abandon(why);
    }
    let has_begun = claim::drain_began(node).is_some();
    // A drain begins only on a fresh read. From then on the inventory will do, since the
    // provider reads afresh once more before it terminates.
    let instance = match (verdict, facts.answer.live_instance()) {
        (None, Some(known)) if has_begun => known,
        (None, _) => return Decision::AskTheCloud,
        (Some(Verdict::Alive(instance)), _) => instance,
        // Its kubelet is reporting, so the machine is there whatever the cloud shows.
        (Some(Verdict::Gone(Evidence::Absent { .. })), _) if node.is_ready() => {
            let why = "the cloud does not show its instance, but the Node is Ready";
            return Decision::AwaitProof(why.into());
        }
        (Some(Verdict::Gone(evidence)), _) => return Decision::Finish(evidence.clone()),
        (Some(Verdict::Held(hold)), _) => return Decision::AwaitProof(hold.to_string()),
    };
    match instance_exemption(facts, instance) {
        _ if instance.is_ending() => Decision::AwaitShutdown(instance.id.clone()),
        Some(why) if why.is_passing() => Decision::Withhold(why.to_string()),
        Some(_) if verdict.is_none() => Decision::AskTheCloud,
        Some(why) => Decision::Abandon(why),
        None if !has_begun && node.has_taint(AUTOSCALER_TAINT) => {
            Decision::Withhold("the cluster autoscaler is removing the Node".into())
        }
        None => Decision::DrainAndTerminate(instance.clone()),
    }
}

fn instance_exemption(facts: &Facts, instance: &Instance) -> Option<Exemption> {
    let identity = verify_identity(facts.node, instance, &facts.rivals);
    claim::instance_exemption(instance, identity)
}

impl Policy for NodeTermination {
    fn name(&self) -> &'static str {
        "node-termination"
    }

    fn needs(&self) -> Option<Capability> {
        Some(Capability::Terminate)
    }

    fn amend_joining(&self, facts: &Facts) -> Option<Node> {
        match decide(facts, None) {
            Decision::Hold(wanted) => Some(*wanted),
            _ => None,
        }
    }

    fn explain(&self, facts: &Facts, _: &Observed) -> Explanation {
        let verdict = first_sight(facts.node, &facts.answer, facts.cloud, self.grace);
        let release = |why: &dyn std::fmt::Display| format!("release the finalizer: {why}");
        match decide(facts, Some(&verdict)) {
            Decision::Nothing | Decision::AskTheCloud => Explanation::default(),
            Decision::Hold(_) => {
                Explanation::would(format!("add the finalizer {TERMINATION_FINALIZER}"))
            }
            Decision::Exempt(why, None) => Explanation::blocked_by(why),
            Decision::Exempt(why, Some(_)) | Decision::Abandon(why) => {
                Explanation::would(release(&why))
            }
            Decision::Finish(evidence) => Explanation::would(release(&evidence)),
            Decision::AwaitShutdown(_) => {
                Explanation::would("release the finalizer once the instance is terminated")
            }
            Decision::AwaitProof(why) => Explanation::blocked_by(why),
            Decision::Withhold(why) => Explanation::stuck("TerminationWithheld", why),
            Decision::DrainAndTerminate(_) => {
                Explanation::would("drain the Node and terminate its instance")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::Manager;

    use super::*;
    use crate::model::{Answer, Rival, Taint};

    fn explained(change: impl FnOnce(&mut Node, &mut Instance, &mut Vec<Rival>)) -> Explanation {
        let mut node = Node::named("host-1").claiming("m1");
        node.finalizers.push(TERMINATION_FINALIZER.into());
        node.deleted = Some(node.created);
        let mut instance = Instance {
            id: "m1".into(),
            names: vec!["host-1".into()],
            cluster_tagged: true,
            managed_by: Manager::None.into(),
            tags: [(claim::OPT_IN_TAG.into(), "true".into())].into(),
            ..Instance::default()
        };
        let mut rivals = Vec::new();
        change(&mut node, &mut instance, &mut rivals);
        let facts = Facts::for_tests(&node, Answer::Found(instance.into()));
        let grace = Duration::ZERO;
        NodeTermination { grace }.explain(&Facts { rivals, ..facts }, &Observed::default())
    }

    #[test]
    fn a_deleted_node_waits_for_a_rival_the_autoscaler_and_a_provider_that_knows_managers() {
        assert!(explained(|_, _, _| {}).would[0].starts_with("drain"));
        let namesake = Rival {
            name: "host-1.corp".into(),
            by_provider_id: false,
        };
        for (explanation, cause) in [
            (
                explained(|_, _, rivals| rivals.push(namesake)),
                "host-1.corp",
            ),
            (
                explained(|node, _, _| node.taints.push(Taint::no_schedule(AUTOSCALER_TAINT))),
                "autoscaler",
            ),
            (
                explained(|_, instance, _| instance.managed_by = 0),
                "upgrade",
            ),
        ] {
            assert!(explanation.would.is_empty(), "{explanation:?}");
            assert!(explanation.blocked_by.unwrap().contains(cause));
        }
    }

    #[test]
    fn an_unreadable_node_keeps_its_finalizer() {
        let unreadable = explained(|node, _, _| node.class = Class::Foreign(Foreign::Unreadable));
        assert_eq!(unreadable, Explanation::default());
    }
}
