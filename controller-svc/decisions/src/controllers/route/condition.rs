//! `NetworkUnavailable`, and what each route problem means for it.

use bulkhead_proto::v1::RouteProblem;

use crate::model::{Condition, Node};

const ROUTE_CREATED: &str = "RouteCreated";
const CNI_REASONS: [&str; 5] = [
    "CalicoIsDown",
    "CalicoIsUp",
    "CiliumIsUp",
    "FlannelIsUp",
    "WeaveIsUp",
];

pub const PROBLEM_LABELS: [(RouteProblem, &str); 8] = [
    (RouteProblem::TableFull, "table_full"),
    (RouteProblem::WriteFailed, "write_failed"),
    (RouteProblem::NotAllowed, "not_allowed"),
    (RouteProblem::Contested, "contested"),
    (RouteProblem::Occupied, "occupied"),
    (RouteProblem::TargetDown, "target_down"),
    (RouteProblem::ForwardingFailed, "forwarding_failed"),
    (RouteProblem::Unspecified, "unknown"),
];

/// What a Node's routes add up to. The worst of them counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RouteOutcome {
    Routed,
    Unknown,
    /// We will not make the route, but one that works may be there from before.
    Refused,
    Missing,
}

impl RouteOutcome {
    pub fn of(problem: Option<RouteProblem>) -> Self {
        use RouteProblem::*;
        match problem {
            None => Self::Routed,
            Some(Unspecified | TargetDown) => Self::Unknown,
            Some(NotAllowed | Contested | Occupied | ForwardingFailed) => Self::Refused,
            Some(TableFull | WriteFailed) => Self::Missing,
        }
    }
}

pub fn cni_reason(node: &Node) -> Option<&str> {
    let reason = node.network_unavailable.as_ref()?.reason.as_str();
    CNI_REASONS.contains(&reason).then_some(reason)
}

pub fn is_available(node: &Node) -> bool {
    (node.network_unavailable.as_ref()).is_some_and(|condition| condition.status == Some(false))
}

pub fn is_routed_by_us(node: &Node) -> bool {
    (node.network_unavailable.as_ref()).is_some_and(|condition| condition.reason == ROUTE_CREATED)
}

pub fn available() -> Condition {
    Condition {
        status: Some(false),
        reason: ROUTE_CREATED.into(),
        message: "RouteController created a route".into(),
    }
}

fn unavailable() -> Condition {
    Condition {
        status: Some(true),
        reason: "NoRouteCreated".into(),
        message: "RouteController failed to create a route".into(),
    }
}

/// The condition to write, if any. A False that someone else set always stands.
pub fn change(node: &Node, outcome: RouteOutcome) -> Option<Condition> {
    let current = node.network_unavailable.as_ref();
    let wanted = match outcome {
        _ if cni_reason(node).is_some() => return None,
        RouteOutcome::Routed => available(),
        RouteOutcome::Missing if is_routed_by_us(node) => unavailable(),
        RouteOutcome::Missing | RouteOutcome::Refused if !is_available(node) => unavailable(),
        RouteOutcome::Missing | RouteOutcome::Refused | RouteOutcome::Unknown => return None,
    };
    (current.map(|condition| condition.status) != Some(wanted.status)).then_some(wanted)
}

#[cfg(test)]
mod tests {
    use super::{RouteOutcome::*, *};

    #[test]
    fn true_needs_a_route_known_to_be_missing_or_a_node_that_never_had_one() {
        let (none, up, down) = (None, Some(false), Some(true));
        for (current, expected) in [
            (None, [up, none, down, down]),
            (Some((true, "NoRouteCreated")), [up, none, none, none]),
            (Some((false, "RouteCreated")), [none, none, none, down]),
            (Some((false, "CalicoIsUp")), [none; 4]),
            (Some((true, "CalicoIsDown")), [none; 4]),
            (Some((false, "SomeOtherCniIsUp")), [none; 4]),
        ] {
            let mut node = Node::named("n");
            node.network_unavailable = current.map(|(status, reason)| Condition {
                status: Some(status),
                reason: reason.into(),
                message: String::new(),
            });
            let written = [Routed, Unknown, Refused, Missing]
                .map(|outcome| change(&node, outcome).and_then(|condition| condition.status));
            assert_eq!(written, expected, "{current:?}");
        }
    }
}
