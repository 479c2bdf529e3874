//! What a sync asks of the provider.

use std::{collections::HashSet, sync::Arc};

use bulkhead_proto::v1::{SyncRoutesRequest, WantedRoute};
use ipnet::IpNet;

use super::is_inside;
use crate::model::Node;

/// Gives the `routed` Nodes their routes, in this order, and keeps those of every other Node.
pub fn routes_request(
    scope: &[IpNet],
    routed: &[&Arc<Node>],
    all: &[Arc<Node>],
) -> SyncRoutesRequest {
    let routes = routed.iter().flat_map(|node| {
        node.pod_cidrs.iter().map(|cidr| WantedRoute {
            destination: cidr.clone(),
            provider_id: node.provider_id.clone().unwrap_or_default(),
        })
    });
    // A Node that has changed since the caller chose is one of the others.
    let chosen = HashSet::<_>::from_iter(routed.iter().map(|node| (&node.uid, &node.pod_cidrs)));
    let is_chosen = |node: &Node| chosen.contains(&(&node.uid, &node.pod_cidrs));
    let others = || all.iter().filter(|node| !is_chosen(node));
    let cidrs = others().flat_map(|node| node.pod_cidrs.iter().cloned());
    let claims = others().filter_map(|node| node.claim.as_deref());
    SyncRoutesRequest {
        scope: scope.iter().map(IpNet::to_string).collect(),
        routes: routes.collect(),
        keep: cidrs.filter(|cidr| is_inside(scope, cidr)).collect(),
        keep_provider_ids: claims.map(str::to_owned).collect(),
        ..SyncRoutesRequest::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Class, Foreign};

    #[test]
    fn every_node_that_is_not_routed_keeps_what_it_has() {
        let node = |node: Node, cidr: &str| {
            Arc::new(Node {
                pod_cidrs: vec![cidr.into()],
                ..node
            })
        };
        let class = Class::Foreign(Foreign::Unreadable);
        let all = [
            node(Node::named("routed").claiming("m1"), "10.128.1.0/24"),
            node(Node::named("joining").tainted(), "10.128.2.0/24"),
            node(
                Node {
                    class,
                    ..Node::named("unreadable").claiming("m3")
                },
                "10.128.3.0/24",
            ),
            node(Node::named("forgotten").claiming("m4"), "10.128.4.0/24"),
            node(Node::named("elsewhere"), "192.168.0.0/24"),
        ];
        let request = routes_request(&["10.128.0.0/9".parse().unwrap()], &[&all[0]], &all);
        let route = WantedRoute {
            destination: "10.128.1.0/24".into(),
            provider_id: "test://m1".into(),
        };
        assert_eq!(request.routes, [route]);
        assert_eq!(
            request.keep,
            ["10.128.2.0/24", "10.128.3.0/24", "10.128.4.0/24"]
        );
        assert_eq!(request.keep_provider_ids, ["m3", "m4"]);
    }
}
