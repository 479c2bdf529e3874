//! Which Nodes may hold the finalizer, and the marks that a drain leaves on one.

use bulkhead_proto::v1::Instance;
use k8s_openapi::jiff::Timestamp;

use crate::node::{IdentityError, Node, Taint};

pub(super) const FINALIZER: &str = "bulkhead.internal/termination";
pub(super) const OPT_IN_TAG: &str = "bulkhead.internal/terminate-on-delete";
pub(super) const DRAIN_TAINT: &str = "bulkhead.internal/terminating";

const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OUR_EXCLUSION: &str = "bulkhead";
const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
];

/// Why deleting a Node must not cost its instance's life.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Exemption {
    #[error("the Node is foreign")]
    Foreign,
    #[error("the Node is Karpenter's")]
    Karpenter,
    #[error("the Node is Cluster API's")]
    ClusterApi,
    #[error("the Node is part of the control plane")]
    ControlPlane,
    #[error("the instance lacks the tag {OPT_IN_TAG}=true")]
    NotOptedIn,
    #[error(transparent)]
    Identity(IdentityError),
}

/// What the Node alone says.
pub(super) fn node_exemption(node: &Node) -> Option<Exemption> {
    let has_role = |role: &&str| node.labels.contains_key(role) || node.has_taint(role);
    if node.instance_id().is_none() {
        Some(Exemption::Foreign)
    } else if node.labels.contains_key("karpenter.sh/nodepool")
        || node.has_taint("karpenter.sh/unregistered")
        || node.owner_kinds.iter().any(|kind| kind == "NodeClaim")
        || (node.finalizers.iter()).any(|name| name == "karpenter.sh/termination")
    {
        Some(Exemption::Karpenter)
    } else if node.annotations.contains_key("cluster.x-k8s.io/machine")
        || node.has_taint("node.cluster.x-k8s.io/uninitialized")
    {
        Some(Exemption::ClusterApi)
    } else if CONTROL_PLANE_ROLES.iter().any(has_role) {
        Some(Exemption::ControlPlane)
    } else {
        None
    }
}

/// What the instance says. Its tags are there from the start, where other owners mark a Node
/// only some time after it has joined.
pub(super) fn instance_exemption(
    instance: &Instance,
    identity: Result<(), IdentityError>,
) -> Option<Exemption> {
    let tagged = |test: fn(&str) -> bool| instance.tags.keys().any(|key| test(key));
    if instance.tags.get(OPT_IN_TAG).is_none_or(|on| on != "true") {
        Some(Exemption::NotOptedIn)
    } else if tagged(|key| key == "karpenter.sh/nodepool") {
        Some(Exemption::Karpenter)
    } else if tagged(|key| key.starts_with("sigs.k8s.io/cluster-api-provider-")) {
        Some(Exemption::ClusterApi)
    } else if tagged(|key| {
        ["k8s.io/role/control-plane", "k8s.io/role/master"].contains(&key)
            || CONTROL_PLANE_ROLES.iter().any(|role| key.ends_with(role))
    }) {
        Some(Exemption::ControlPlane)
    } else {
        identity.err().map(Exemption::Identity)
    }
}

impl Exemption {
    /// A second claim stops a termination but must not undo an opt-in: any kubelet can make one.
    pub fn is_rival_claim(&self) -> bool {
        matches!(self, Self::Identity(IdentityError::Contested { .. }))
    }
}

pub(super) fn is_held(node: &Node) -> bool {
    node.finalizers.iter().any(|name| name == FINALIZER)
}

pub(super) fn hold(node: &mut Node) {
    if !is_held(node) {
        node.finalizers.push(FINALIZER.to_owned());
    }
}

/// Another finalizer may keep the Node, so the marks of a drain go too unless its machine has.
pub(super) fn released(node: &Node, machine_is_gone: bool) -> Node {
    let mut wanted = node.clone();
    wanted.finalizers.retain(|name| name != FINALIZER);
    if !machine_is_gone {
        wanted.taints.retain(|taint| taint.key != DRAIN_TAINT);
        if node.labels.get(NO_LOAD_BALANCERS) == Some(OUR_EXCLUSION) {
            wanted.labels.remove(NO_LOAD_BALANCERS);
        }
    }
    wanted
}

/// The taint carries the time at which the drain began, since a kubelet cannot change a taint.
pub(super) fn cordoned(node: &Node, now: Timestamp) -> Node {
    // The API server keeps whole seconds, and a deadline must never come early.
    let next_second = Timestamp::from_second(now.as_second() + 1).unwrap_or(now);
    let began = next_second.max(node.deleted.unwrap_or(now));
    let mut wanted = node.clone();
    wanted.taints.retain(|taint| taint.key != DRAIN_TAINT);
    wanted.taints.push(Taint {
        time_added: Some(began.to_string()),
        ..Taint::no_schedule(DRAIN_TAINT)
    });
    if !node.labels.contains_key(NO_LOAD_BALANCERS) {
        wanted.labels.insert(NO_LOAD_BALANCERS, OUR_EXCLUSION);
    }
    wanted
}

/// A taint from before the deletion is not ours.
pub(super) fn drain_began(node: &Node) -> Option<Timestamp> {
    let taint = node.taints.iter().find(|taint| taint.key == DRAIN_TAINT)?;
    let began: Timestamp = taint.time_added.as_ref()?.parse().ok()?;
    (began >= node.deleted?).then_some(began)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::TextMap;

    #[test]
    fn other_owners_and_the_control_plane_are_exempt() {
        let exemption = |mark: fn(&mut Node)| {
            let mut node = Node::named("n").claiming("m1");
            mark(&mut node);
            node_exemption(&node)
        };
        assert_eq!(exemption(|_| {}), None);
        assert_eq!(node_exemption(&Node::named("n")), Some(Exemption::Foreign));
        let marks: [(fn(&mut Node), _); 6] = [
            (
                |n| n.labels.insert("karpenter.sh/nodepool", "p"),
                Exemption::Karpenter,
            ),
            (
                |n| n.owner_kinds.push("NodeClaim".into()),
                Exemption::Karpenter,
            ),
            (
                |n| n.finalizers.push("karpenter.sh/termination".into()),
                Exemption::Karpenter,
            ),
            (
                |n| n.annotations.insert("cluster.x-k8s.io/machine", "m"),
                Exemption::ClusterApi,
            ),
            (
                |n| n.labels.insert(CONTROL_PLANE_ROLES[0], ""),
                Exemption::ControlPlane,
            ),
            (
                |n| n.taints.push(Taint::no_schedule(CONTROL_PLANE_ROLES[3])),
                Exemption::ControlPlane,
            ),
        ];
        for (mark, expected) in marks {
            assert_eq!(exemption(mark), Some(expected));
        }
    }

    #[test]
    fn only_the_exact_opt_in_counts_and_other_tags_can_undo_it() {
        let exemption = |opt_in: &str, other: &str| {
            let tags = [
                (OPT_IN_TAG.into(), opt_in.into()),
                (other.into(), "1".into()),
            ]
            .into();
            let instance = Instance {
                tags,
                ..Instance::default()
            };
            instance_exemption(&instance, Ok(()))
        };
        assert_eq!(exemption("true", "Name"), None);
        for (opt_in, other, expected) in [
            ("True", "Name", Exemption::NotOptedIn),
            ("", "Name", Exemption::NotOptedIn),
            ("true", "karpenter.sh/nodepool", Exemption::Karpenter),
            (
                "true",
                "sigs.k8s.io/cluster-api-provider-x/role",
                Exemption::ClusterApi,
            ),
            ("true", "k8s.io/role/control-plane", Exemption::ControlPlane),
            (
                "true",
                "p/node-role.kubernetes.io/control-plane",
                Exemption::ControlPlane,
            ),
        ] {
            assert_eq!(exemption(opt_in, other), Some(expected), "{other}");
        }
    }

    #[test]
    fn the_start_of_a_drain_is_read_back_from_the_node_and_never_predates_the_deletion() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let mut node = Node::named("n");
        node.deleted = Some(at("2026-01-01T00:00:10Z"));
        assert_eq!(drain_began(&node), None);
        let began = |now| drain_began(&cordoned(&node, at(now)));
        assert_eq!(
            began("2026-01-01T00:00:20.2Z"),
            Some(at("2026-01-01T00:00:21Z"))
        );
        assert_eq!(began("2026-01-01T00:00:00Z"), node.deleted);

        let mut forged = cordoned(&Node::named("n"), at("2020-01-01T00:00:00Z"));
        forged.deleted = node.deleted;
        assert_eq!(drain_began(&forged), None);
    }

    #[test]
    fn giving_up_takes_back_only_our_own_marks() {
        for exclusion in [None, Some("theirs")] {
            let mut node = Node::named("n");
            node.finalizers.push("other/finalizer".into());
            node.labels = TextMap::from_iter(exclusion.map(|value| (NO_LOAD_BALANCERS, value)));
            let mut draining = cordoned(&node, Timestamp::now());
            hold(&mut draining);
            assert_eq!(released(&draining, false), node);
        }
    }
}
