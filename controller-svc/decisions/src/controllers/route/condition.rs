//! `NetworkUnavailable`, and what each route problem means for it.

use bulkhead_proto::v1::RouteProblem;

use crate::model::{Condition, Node, ROUTE_CREATED};

/// By this, a True of ours is told from that of another route controller.
const NO_ROUTE: &str = "Bulkhead has no route in place for this Node; its Events say why";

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
    /// Nothing shows that its network rests on routes of ours.
    Unneeded,
    /// It needs routes, and they have yet to be asked for.
    Pending,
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
            Some(NotAllowed | Contested | Occupied | ForwardingFailed | NoTable) => Self::Refused,
            Some(TableFull | WriteFailed) => Self::Missing,
        }
    }
}

/// Whether it is we who keep Pods off the Node.
pub fn is_closed_by_us(node: &Node) -> bool {
    node.network_unavailable
        .as_ref()
        .is_some_and(|it| it.status == Some(true) && it.message == NO_ROUTE)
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
        message: NO_ROUTE.into(),
    }
}

/// The Node with its condition put right, if it is not. A False that someone else set always stands.
pub fn change(node: &Node, outcome: RouteOutcome) -> Option<Node> {
    use RouteOutcome::*;
    let current = node.network_unavailable.as_ref();
    let wanted = match outcome {
        _ if node.cni_reason().is_some() => return None,
        Unneeded if is_closed_by_us(node) => None,
        Pending if current.is_none() => Some(unavailable()),
        Routed => Some(available()),
        Missing if node.is_routed() => Some(unavailable()),
        Missing | Refused if !node.has_network() => Some(unavailable()),
        Unneeded | Pending | Missing | Refused | Unknown => return None,
    };
    (current.map(|it| it.status) != wanted.as_ref().map(|it| it.status)).then(|| Node {
        network_unavailable: wanted,
        ..node.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::{RouteOutcome::*, *};

    #[test]
    fn true_needs_a_route_known_to_be_missing_or_a_node_that_never_had_one() {
        let of = |status, reason: &str| {
            Some(Condition {
                status: Some(status),
                reason: reason.into(),
                message: String::new(),
            })
        };
        // What is written for each outcome: True, False, a removal, or nothing.
        for (current, expected) in [
            (None, ".TF.TT"),
            (Some(unavailable()), "x.F..."),
            (of(true, "NoRouteCreated"), "..F..."),
            (Some(available()), ".....T"),
            (of(false, "CalicoIsUp"), "......"),
            (of(true, "CalicoIsDown"), "......"),
            (of(false, "SomeOtherCniIsUp"), "......"),
        ] {
            let mut node = Node::named("n");
            node.network_unavailable.clone_from(&current);
            let written =
                [Unneeded, Pending, Routed, Unknown, Refused, Missing].map(|outcome| match change(
                    &node, outcome,
                ) {
                    None => '.',
                    Some(wanted) if wanted.has_network() => 'F',
                    Some(wanted) if is_closed_by_us(&wanted) => 'T',
                    Some(_) => 'x',
                });
            assert_eq!(String::from_iter(written), expected, "{current:?}");
        }
    }
}
