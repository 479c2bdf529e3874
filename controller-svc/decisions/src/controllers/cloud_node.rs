//! `cloud-node`: gives a joining Node its identity, and keeps every Node's addresses current.

mod addresses;
mod blocker;

use std::sync::Arc;

use bulkhead_proto::v1::Instance;
use tonic::Code;

pub use self::{addresses::family_change, blocker::Blocker};
use crate::{
    facts::{Explanation, Facts, Observed, Policy},
    model::{Answer, Class, Node, UNINITIALIZED_TAINT},
};

/// A label, and its deprecated twin.
type Twins = (&'static str, &'static str);

const INSTANCE_TYPE: Twins = (
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
);
const ZONE: Twins = (
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
);
const REGION: Twins = (
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/region",
);

const NOBODY_ACTS: &str = "the Node could join, but no controller has initialised it. Check that one \
                           runs with these flags, is ready and holds the Lease";

pub struct CloudNode;

pub enum Decision {
    Nothing,
    /// The Node once it has joined, with every controller's part, and its instance.
    Initialize(Box<Node>, Arc<Instance>),
    /// What keeps it from joining.
    Wait(Blocker),
    /// The Node brought up to date, and what is wrong with its `--node-ip`.
    Maintain(Box<Node>, Option<Blocker>),
}

pub fn decide(facts: &Facts) -> Decision {
    let node = facts.node;
    if node.is_foreign() {
        return Decision::Nothing;
    }
    if !node.is_uninitialized() {
        return match maintained(node, facts.instance()) {
            (wanted, None) if wanted == *node => Decision::Nothing,
            (wanted, blocker) => Decision::Maintain(wanted.into(), blocker),
        };
    }
    let joined = usable_instance(node, &facts.answer)
        .and_then(|instance| Ok((initialized(node, instance)?, instance.clone())));
    match joined {
        Ok((joined, instance)) => {
            let amended = facts.running.iter().fold(joined, |node, policy| {
                policy.amend_joining(&facts.about(&node)).unwrap_or(node)
            });
            Decision::Initialize(amended.into(), instance)
        }
        Err(blocker) => Decision::Wait(blocker),
    }
}

impl Policy for CloudNode {
    fn name(&self) -> &'static str {
        "cloud-node"
    }

    fn initializes_nodes(&self) -> bool {
        true
    }

    fn explain(&self, facts: &Facts, observed: &Observed) -> Explanation {
        match decide(facts) {
            Decision::Nothing => Explanation::default(),
            Decision::Initialize(wanted, _) => {
                let changes = Explanation::changing(facts.node, &wanted);
                match observed.failed_write() {
                    Some((reason, message)) => changes.but_stuck(reason, message),
                    None if !observed.is_new() => changes.but_stuck("Pending", NOBODY_ACTS),
                    None => changes,
                }
            }
            Decision::Wait(blocker) => Explanation::stuck(blocker.reason(), blocker),
            Decision::Maintain(wanted, blocker) => {
                let changes = Explanation::changing(facts.node, &wanted);
                match blocker {
                    Some(blocker) => changes.but_stuck(blocker.reason(), blocker),
                    None => changes,
                }
            }
        }
    }
}

fn usable_instance<'a>(node: &Node, answer: &'a Answer) -> Result<&'a Arc<Instance>, Blocker> {
    Err(match answer {
        Answer::Found(instance) if instance.is_ending() => Blocker::Terminated(instance.id.clone()),
        Answer::Found(instance) => return Ok(instance),
        Answer::Absent => (node.provider_id.clone()).map_or(Blocker::NoSuchName, Blocker::NoSuchId),
        Answer::Unknown(status) => Blocker::LookupFailed {
            cause: status.message().trim_end_matches('.').to_owned(),
            lasting: matches!(
                status.code(),
                Code::FailedPrecondition | Code::InvalidArgument | Code::PermissionDenied
            ),
        },
    })
}

/// A tainted Node, once it has joined.
fn initialized(node: &Node, instance: &Instance) -> Result<Node, Blocker> {
    let mut wanted = node.clone();
    let placement = [
        (INSTANCE_TYPE, instance.instance_type.as_str()),
        (ZONE, &instance.zone),
        (REGION, &instance.region),
    ];
    let placement = (placement.into_iter().filter(|(_, value)| !value.is_empty()))
        .flat_map(|((label, twin), value)| [(label, value), (twin, value)]);
    wanted.labels = node.labels.iter().chain(placement).collect();
    add_cloud_metadata(&mut wanted, instance);
    wanted.addresses = addresses::wanted(&wanted, instance)?;
    wanted
        .provider_id
        .get_or_insert_with(|| instance.provider_id.clone());
    (wanted.class, wanted.claim) = (Class::Ours, Some(instance.id[..].into()));
    wanted
        .taints
        .retain(|taint| taint.key != UNINITIALIZED_TAINT);
    Ok(wanted)
}

/// A Node without the taint, brought up to date, and what is wrong with its `--node-ip`.
fn maintained(node: &Node, instance: Option<&Instance>) -> (Node, Option<Blocker>) {
    let mut wanted = node.clone();
    for (label, twin) in [INSTANCE_TYPE, ZONE, REGION] {
        if let Some(value) = node.labels.get(twin) {
            wanted.labels.insert(label, value);
        }
    }
    let Some(instance) = instance.filter(|instance| !instance.is_ending()) else {
        return (wanted, None);
    };
    // Labels that came too late for the joining write. The region shows that there was one.
    if node.instance_id().is_some() && node.labels.contains_key(REGION.0) {
        add_cloud_metadata(&mut wanted, instance);
        follow_resize(&mut wanted, instance);
    }
    match addresses::wanted(&wanted, instance) {
        Ok(addresses) => wanted.addresses = addresses,
        Err(blocker @ Blocker::NodeIp(_)) => return (wanted, Some(blocker)),
        Err(_) => {}
    }
    (wanted, None)
}

/// Corrects an instance type that a cloud controller wrote, which is always both labels.
fn follow_resize(node: &mut Node, instance: &Instance) {
    let (label, twin) = INSTANCE_TYPE;
    let is_ours = node.labels.contains_key(twin) && !node.instance_type_overridden;
    if is_ours && !instance.instance_type.is_empty() {
        node.labels.insert(label, &instance.instance_type);
        node.labels.insert(twin, &instance.instance_type);
    }
}

/// A value already on the Node is kept.
fn add_cloud_metadata(node: &mut Node, instance: &Instance) {
    for (own, given) in [
        (&mut node.labels, &instance.labels),
        (&mut node.annotations, &instance.annotations),
    ] {
        for (key, value) in given {
            if !value.is_empty() && !own.contains_key(key) {
                own.insert(key, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::{self, AddressType, InstanceState};
    use tonic::Status;

    use super::*;
    use crate::model::Taint;

    fn initialized(node: &Node, answer: &Answer) -> Result<Node, Blocker> {
        match decide(&Facts::for_tests(node, answer.clone())) {
            Decision::Initialize(wanted, _) => Ok(*wanted),
            Decision::Wait(blocker) => Err(blocker),
            _ => panic!("the Node is not joining"),
        }
    }

    fn instance() -> Instance {
        Instance {
            id: "m1".into(),
            provider_id: "test://here/m1".into(),
            instance_type: "large".into(),
            region: "here".into(),
            labels: [("cloud/rack".into(), "7".into())].into(),
            annotations: [("cloud/account".into(), "a".into())].into(),
            addresses: vec![v1::Address {
                r#type: AddressType::InternalIp.into(),
                address: "10.0.0.1".into(),
                ..v1::Address::default()
            }],
            ..Instance::default()
        }
    }

    fn found(change: impl FnOnce(&mut Instance)) -> Answer {
        let mut instance = instance();
        change(&mut instance);
        Answer::Found(instance.into())
    }

    #[test]
    fn joining_sets_the_identity_and_removes_only_our_taint() {
        let mut node = Node::named("n").tainted();
        node.taints.push(Taint::no_schedule("cni"));
        node.labels = [(INSTANCE_TYPE.0, "wrong"), ("cloud/rack", "own")]
            .into_iter()
            .collect();
        let wanted = initialized(&node, &found(|_| {})).unwrap();
        assert_eq!(wanted.provider_id.as_deref(), Some("test://here/m1"));
        assert_eq!(wanted.taints, [Taint::no_schedule("cni")]);
        let labels = [
            (INSTANCE_TYPE.0, "large"),
            (INSTANCE_TYPE.1, "large"),
            (REGION.0, "here"),
            (REGION.1, "here"),
            ("cloud/rack", "own"),
        ];
        assert_eq!(wanted.labels, labels.into_iter().collect());
        assert_eq!(wanted.annotations.get("cloud/account"), Some("a"));
        assert_eq!(maintained(&wanted, Some(&instance())), (wanted, None));
    }

    #[test]
    fn a_provider_id_is_never_respelt() {
        let node = Node::named("n").claiming("m1").tainted();
        let wanted = initialized(&node, &found(|_| {})).unwrap();
        assert_eq!(wanted.provider_id, node.provider_id);
    }

    #[test]
    fn only_a_live_instance_with_an_address_lets_a_node_join() {
        for (answer, reason) in [
            (Answer::Absent, "InstanceNotFound"),
            (
                Answer::Unknown(Status::unavailable("")),
                "InstanceLookupFailed",
            ),
            (
                found(|it| it.set_state(InstanceState::Terminated)),
                "InstanceTerminated",
            ),
            (
                found(|it| it.set_state(InstanceState::ShuttingDown)),
                "InstanceTerminated",
            ),
            (
                found(|it| it.addresses[0].set_type(AddressType::Hostname)),
                "InstanceHasNoAddress",
            ),
        ] {
            let blocker = initialized(&Node::named("n").tainted(), &answer).unwrap_err();
            assert_eq!(blocker.reason(), reason);
        }
    }

    #[test]
    fn late_labels_go_only_to_nodes_that_were_initialized() {
        let has_rack = |node: &Node| {
            let (wanted, _) = maintained(node, Some(&instance()));
            assert_eq!(
                (wanted.addresses.len(), &wanted.provider_id),
                (1, &node.provider_id)
            );
            wanted.labels.contains_key("cloud/rack")
        };
        let mut unclaimed = Node::named("n");
        assert!(!has_rack(&unclaimed.clone().claiming("m1")));
        unclaimed.labels.insert(REGION.0, "here");
        assert!(!has_rack(&unclaimed));
        assert!(has_rack(&unclaimed.claiming("m1")));
    }

    #[test]
    fn addresses_stay_when_the_instance_has_none_or_is_ending() {
        let node = initialized(&Node::named("n").tainted(), &found(|_| {})).unwrap();
        let ending = found(|it| {
            it.set_state(InstanceState::ShuttingDown);
            it.addresses[0].address = "10.0.0.2".into();
        });
        for answer in [found(|it| it.addresses.clear()), ending, Answer::Absent] {
            let instance = answer.instance().map(|instance| &**instance);
            assert_eq!(maintained(&node, instance).0, node);
        }
    }

    #[test]
    fn a_deprecated_label_is_copied_to_its_twin_and_not_back() {
        let mut node = Node::named("n");
        node.labels = [(ZONE.1, "a"), (ZONE.0, "b"), (REGION.0, "r")]
            .into_iter()
            .collect();
        let expected = [(ZONE.1, "a"), (ZONE.0, "a"), (REGION.0, "r")];
        assert_eq!(
            maintained(&node, None).0.labels,
            expected.into_iter().collect()
        );
    }
}
