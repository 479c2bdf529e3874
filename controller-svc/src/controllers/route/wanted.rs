//! From Nodes to the request for their routes.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use bulkhead_proto::{
    NamingRules,
    v1::{SyncRoutesRequest, WantedRoute},
};
use ipnet::IpNet;

use super::condition;
use crate::{
    framework::{Explanation, Facts},
    node::Node,
};

/// The Nodes that are Ours, most urgent first: those that wait for their network, the newest
/// ahead so that it need not sit out a long backlog, and last those whose writes keep failing.
pub(super) fn by_urgency<'a>(
    nodes: &'a [Arc<Node>],
    failed: &HashSet<String>,
) -> Vec<&'a Arc<Node>> {
    let mut ours: Vec<_> = (nodes.iter().filter(|node| node.instance_id().is_some())).collect();
    ours.sort_by_cached_key(|node| {
        let is_served = condition::is_available(node);
        (
            failed.contains(&node.uid),
            is_served,
            Reverse(node.created),
            node.name.clone(),
        )
    });
    ours
}

/// The provider judges the wanted routes, because it knows which prefixes are delegated.
pub(super) fn request(
    scope: &[IpNet],
    ours: &[&Arc<Node>],
    all: &[Arc<Node>],
    naming: &NamingRules,
) -> SyncRoutesRequest {
    let routes = ours.iter().flat_map(|node| {
        node.pod_cidrs.iter().map(|cidr| WantedRoute {
            destination: cidr.clone(),
            provider_id: node.provider_id.clone().unwrap_or_default(),
        })
    });
    let others = || all.iter().filter(|node| node.instance_id().is_none());
    let keep = others().flat_map(|node| &node.pod_cidrs);
    let keep_provider_ids = others().filter_map(|node| node.provider_id.as_ref());
    SyncRoutesRequest {
        scope: scope.iter().map(IpNet::to_string).collect(),
        routes: routes.collect(),
        keep: keep
            .filter(|cidr| is_inside(scope, cidr))
            .cloned()
            .collect(),
        keep_provider_ids: keep_provider_ids
            .filter(|id| naming.parse_provider_id(id).is_ok())
            .cloned()
            .collect(),
        dry_run: false,
        authority: None,
    }
}

fn is_inside(scope: &[IpNet], cidr: &str) -> bool {
    (cidr.parse::<IpNet>()).is_ok_and(|cidr| scope.iter().any(|range| range.contains(&cidr)))
}

pub(super) fn explain(facts: &Facts) -> Explanation {
    let (node, flags) = (facts.node, &facts.flags.route);
    let mut explanation = Explanation::default();
    let Some(id) = node.instance_id() else {
        return explanation;
    };
    let scope = flags.scope().unwrap_or_default();
    let interfaces = facts
        .answer
        .instance()
        .map_or(&[][..], |one| &one.interfaces);
    let delegated = interfaces.iter().flat_map(|one| &one.delegated_prefixes);
    let delegated: Vec<IpNet> = delegated.filter_map(|text| text.parse().ok()).collect();
    let cni = condition::cni_reason(node).filter(|_| flags.configure_cloud_routes.is_none());

    let blocker = if scope.is_empty() {
        None
    } else if let Some(reason) = cni {
        Some(format!(
            "a CNI has set {reason}, and --configure-cloud-routes is not given"
        ))
    } else if node.pod_cidrs.is_empty() {
        Some("the Node has no pod CIDR yet".to_owned())
    } else {
        let (routed, outside): (Vec<_>, Vec<_>) = (node.pod_cidrs.iter())
            .filter(|cidr| !is_inside(&delegated, cidr))
            .partition(|cidr| is_inside(&scope, cidr));
        let keep = |cidr| format!("keep a route from {cidr} to {id} in each table of the cluster");
        explanation.would.extend(routed.into_iter().map(keep));
        (outside.first()).map(|cidr| format!("the pod CIDR {cidr} is outside --cluster-cidr"))
    };
    let forwards = flags.disable_source_dest_check || !explanation.would.is_empty();
    if forwards
        && interfaces
            .first()
            .is_some_and(|primary| !primary.forwarding)
    {
        (explanation.would).push(format!("turn off the source/destination check of {id}"));
    }
    explanation.blocked_by = blocker;
    explanation
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::node::{Class, Cloud, Foreign};

    fn with_cidr(mut node: Node, cidr: &str) -> Arc<Node> {
        node.pod_cidrs = vec![cidr.into()];
        Arc::new(node)
    }

    #[test]
    fn only_our_nodes_want_routes_and_every_other_keeps_what_it_has() {
        let foreign = |name, provider_id: &str| Node {
            class: Class::Foreign(Foreign::Ignored),
            provider_id: Some(provider_id.into()),
            ..Node::named(name)
        };
        let all = [
            with_cidr(Node::named("ours").claiming("m1"), "10.128.1.0/24"),
            with_cidr(Node::named("joining").tainted(), "10.128.2.0/24"),
            with_cidr(foreign("ignored", "test://m3"), "10.128.3.0/24"),
            with_cidr(foreign("elsewhere", "kwok://n"), "192.168.0.0/24"),
        ];
        let (scope, ours) = (
            ["10.128.0.0/9".parse().unwrap()],
            by_urgency(&all, &HashSet::new()),
        );
        let request = request(&scope, &ours, &all, &Cloud::for_tests().naming);
        let route = WantedRoute {
            destination: "10.128.1.0/24".into(),
            provider_id: "test://m1".into(),
        };
        assert_eq!(request.routes, [route]);
        assert_eq!(request.keep, ["10.128.2.0/24", "10.128.3.0/24"]);
        assert_eq!(request.keep_provider_ids, ["test://m3"]);
    }

    #[test]
    fn the_newest_waiting_node_goes_first_and_a_failing_one_last() {
        let node = |name, second, served: bool| {
            Arc::new(Node {
                created: Timestamp::from_second(second).unwrap(),
                network_unavailable: served.then(condition::available),
                ..Node::named(name).claiming(name)
            })
        };
        let all = [
            node("failing", 4, false),
            node("served", 3, true),
            node("old", 1, false),
            node("new", 2, false),
        ];
        let ordered = by_urgency(&all, &[all[0].uid.clone()].into());
        let names: Vec<_> = ordered.iter().map(|node| &*node.name).collect();
        assert_eq!(names, ["new", "old", "served", "failing"]);
    }
}
