//! Which Nodes may hold the finalizer, and the marks that a drain leaves on one.

use bulkhead_proto::v1::{Instance, Manager};
use k8s_openapi::jiff::Timestamp;

use crate::model::{IdentityError, NO_LOAD_BALANCERS_LABEL, Node, TERMINATION_FINALIZER, Taint};

pub const OPT_IN_TAG: &str = "bulkhead.internal/terminate-on-delete";
pub const DRAIN_TAINT: &str = "bulkhead.internal/terminating";

const OUR_EXCLUSION: &str = "bulkhead";
const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
];

/// Why deleting a Node must not cost its instance's life.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Exemption {
    #[error("the Node is foreign")]
    Foreign,
    #[error("the Node is Karpenter's")]
    Karpenter,
    #[error("the Node is Cluster API's")]
    ClusterApi,
    #[error("the Node is part of the control plane")]
    ControlPlane,
    #[error("something else manages the instance")]
    OtherManager,
    #[error("the provider does not say who manages the instance; upgrade it")]
    ManagerUnknown,
    #[error("the instance lacks the tag {OPT_IN_TAG}=true")]
    NotOptedIn,
    #[error(transparent)]
    Identity(IdentityError),
}

/// What the Node alone says.
pub fn node_exemption(node: &Node) -> Option<Exemption> {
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

/// What the instance says. Its marks are there from the start, where other owners mark a Node
/// only some time after it has joined.
pub fn instance_exemption(
    instance: &Instance,
    identity: Result<(), IdentityError>,
) -> Option<Exemption> {
    if instance.tags.get(OPT_IN_TAG).is_none_or(|on| on != "true") {
        return Some(Exemption::NotOptedIn);
    }
    Some(match Manager::try_from(instance.managed_by) {
        Ok(Manager::None) => Exemption::Identity(identity.err()?),
        Ok(Manager::Unspecified) => Exemption::ManagerUnknown,
        Ok(Manager::Karpenter) => Exemption::Karpenter,
        Ok(Manager::ClusterApi) => Exemption::ClusterApi,
        Ok(Manager::ControlPlane) => Exemption::ControlPlane,
        Err(_) => Exemption::OtherManager,
    })
}

impl Exemption {
    /// Whether it stops a termination but must not undo an opt-in. Any kubelet can make a second
    /// claim, and a provider is older than its controller only during an upgrade.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Identity(IdentityError::Contested { .. }) | Self::ManagerUnknown
        )
    }
}

/// Another finalizer may keep the Node, so the marks of a drain go too unless its machine has.
pub fn released(node: &Node, machine_is_gone: bool) -> Node {
    let mut wanted = node.clone();
    wanted
        .finalizers
        .retain(|name| name != TERMINATION_FINALIZER);
    if !machine_is_gone {
        wanted.taints.retain(|taint| taint.key != DRAIN_TAINT);
        if node.labels.get(NO_LOAD_BALANCERS_LABEL) == Some(OUR_EXCLUSION) {
            wanted.labels.remove(NO_LOAD_BALANCERS_LABEL);
        }
    }
    wanted
}

/// The taint carries the time at which the drain began, since a kubelet cannot change a taint.
pub fn cordoned(node: &Node, now: Timestamp) -> Node {
    // The API server keeps whole seconds, and a deadline must never come early.
    let next_second = Timestamp::from_second(now.as_second() + 1).unwrap_or(now);
    let began = next_second.max(node.deleted.unwrap_or(now));
    let mut wanted = node.clone();
    wanted.taints.retain(|taint| taint.key != DRAIN_TAINT);
    wanted.taints.push(Taint {
        time_added: Some(began.to_string()),
        ..Taint::no_schedule(DRAIN_TAINT)
    });
    if !node.labels.contains_key(NO_LOAD_BALANCERS_LABEL) {
        wanted.labels.insert(NO_LOAD_BALANCERS_LABEL, OUR_EXCLUSION);
    }
    wanted
}

/// A taint from before the deletion is not ours.
pub fn drain_began(node: &Node) -> Option<Timestamp> {
    let taint = node.taints.iter().find(|taint| taint.key == DRAIN_TAINT)?;
    let began: Timestamp = taint.time_added.as_ref()?.parse().ok()?;
    (began >= node.deleted?).then_some(began)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TextMap;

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
    fn only_the_exact_opt_in_counts_and_any_manager_undoes_it() {
        for (opt_in, managed_by, expected) in [
            ("true", Manager::None.into(), None),
            ("True", Manager::None.into(), Some(Exemption::NotOptedIn)),
            ("", Manager::None.into(), Some(Exemption::NotOptedIn)),
            (
                "true",
                Manager::Karpenter.into(),
                Some(Exemption::Karpenter),
            ),
            (
                "true",
                Manager::ClusterApi.into(),
                Some(Exemption::ClusterApi),
            ),
            (
                "true",
                Manager::ControlPlane.into(),
                Some(Exemption::ControlPlane),
            ),
            ("true", 99, Some(Exemption::OtherManager)),
        ] {
            let instance = Instance {
                tags: [(OPT_IN_TAG.into(), opt_in.into())].into(),
                managed_by,
                ..Instance::default()
            };
            assert_eq!(instance_exemption(&instance, Ok(())), expected);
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
            node.labels =
                TextMap::from_iter(exclusion.map(|value| (NO_LOAD_BALANCERS_LABEL, value)));
            let mut draining = cordoned(&node, Timestamp::now());
            draining.finalizers.push(TERMINATION_FINALIZER.into());
            assert_eq!(released(&draining, false), node);
        }
    }
}
