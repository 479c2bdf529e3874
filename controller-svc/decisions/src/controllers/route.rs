//! `route`: which Nodes want routes to their pod CIDRs, and in which order.

pub mod condition;
mod flags;

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use bulkhead_proto::v1::Capability;
use ipnet::IpNet;

pub use self::flags::RouteFlags;
use crate::{
    facts::{Explanation, Facts, Policy},
    model::Node,
};

pub struct Routes {
    /// The cluster CIDRs. Empty if routes are off, which leaves only the source/destination check.
    pub scope: Vec<IpNet>,
    pub forwards_everywhere: bool,
    yields_to_cni: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision<'a> {
    /// Whatever routes it has stay.
    Nothing,
    /// The same, because a CNI has given this reason for `NetworkUnavailable`.
    LeaveToCni(&'a str),
    AwaitPodCidr,
    /// The provider judges each pod CIDR, because it knows which prefixes are delegated.
    Route,
}

impl Routes {
    pub fn new(flags: &RouteFlags) -> Self {
        Self {
            scope: flags.scope(),
            forwards_everywhere: flags.disable_source_dest_check,
            yields_to_cni: flags.configure_cloud_routes.is_none(),
        }
    }

    /// `cluster_cni` is what [`Self::cni_of_cluster`] says.
    pub fn decide<'a>(&self, node: &'a Node, cluster_cni: Option<&'a str>) -> Decision<'a> {
        let own_cni = condition::cni_reason(node).filter(|_| self.yields_to_cni);
        match own_cni.or(cluster_cni) {
            _ if !node.is_ours() || self.scope.is_empty() => Decision::Nothing,
            Some(reason) => Decision::LeaveToCni(reason),
            None if node.pod_cidrs.is_empty() => Decision::AwaitPodCidr,
            None => Decision::Route,
        }
    }

    /// A Node that shows a CNI to run the whole cluster's network, and that CNI's reason. Any
    /// kubelet can write one, so it takes as many Nodes as work without it, and more than we route.
    pub fn cni_of_cluster<'a>(&self, cluster: &'a [Arc<Node>]) -> Option<(&'a Node, &'a str)> {
        let nodes = || cluster.iter().filter(|node| !node.is_foreign());
        let marks = || nodes().filter_map(|node| Some((&**node, condition::cni_reason(node)?)));
        let works_without = |node: &&Arc<Node>| {
            node.is_ready() && !node.pod_cidrs.is_empty() && condition::cni_reason(node).is_none()
        };
        let (marked, unmarked) = (marks().count(), nodes().filter(works_without).count());
        let routed = nodes().filter(|it| condition::is_routed_by_us(it)).count();
        let runs_the_cluster = self.yields_to_cni && marked >= unmarked && marked > routed;
        marks().next().filter(|_| runs_the_cluster)
    }
}

impl Policy for Routes {
    fn name(&self) -> &'static str {
        "route"
    }

    fn needs(&self) -> Option<Capability> {
        match self.scope.iter().any(|cidr| cidr.addr().is_ipv4()) {
            _ if self.scope.is_empty() => None,
            true => Some(Capability::Ipv4Routes),
            false => Some(Capability::Ipv6Routes),
        }
    }

    fn explain(&self, facts: &Facts, cluster: &[Arc<Node>]) -> Explanation {
        let node = facts.node;
        let id = node.instance_id().unwrap_or_default();
        let interfaces = facts.instance().map_or(&[][..], |one| &one.interfaces);
        let cluster_cni = self.cni_of_cluster(cluster).map(|(_, reason)| reason);
        let mut explanation = match self.decide(node, cluster_cni) {
            Decision::Nothing => Explanation::default(),
            Decision::LeaveToCni(reason) => Explanation::blocked_by(format!(
                "a CNI has set {reason}, and --configure-cloud-routes is not given"
            )),
            Decision::AwaitPodCidr => Explanation::blocked_by("the Node has no pod CIDR yet"),
            Decision::Route => {
                let delegated = interfaces.iter().flat_map(|one| &one.delegated_prefixes);
                let delegated: Vec<IpNet> =
                    delegated.filter_map(|text| text.parse().ok()).collect();
                let (routed, outside): (Vec<_>, Vec<_>) = (node.pod_cidrs.iter())
                    .filter(|cidr| !is_inside(&delegated, cidr))
                    .partition(|cidr| is_inside(&self.scope, cidr));
                let keep =
                    |cidr| format!("keep a route from {cidr} to {id} in each table of the cluster");
                Explanation {
                    would: routed.into_iter().map(keep).collect(),
                    blocked_by: (outside.first())
                        .map(|cidr| format!("the pod CIDR {cidr} is outside --cluster-cidr")),
                }
            }
        };
        let forwards =
            (self.forwards_everywhere && node.is_ours()) || !explanation.would.is_empty();
        if forwards && interfaces.first().is_some_and(|it| !it.forwarding) {
            (explanation.would).push(format!("turn off the source/destination check of {id}"));
        }
        explanation
    }
}

/// The Nodes that are Ours, most urgent first: those that wait for their network, the newest
/// ahead so that it need not sit out a long backlog, and last those whose writes keep failing.
pub fn by_urgency<'a>(nodes: &'a [Arc<Node>], failed: &HashSet<String>) -> Vec<&'a Arc<Node>> {
    let mut ours: Vec<_> = (nodes.iter().filter(|node| node.is_ours())).collect();
    ours.sort_by_cached_key(|&node| {
        let (has_failed, is_served) = (failed.contains(&node.uid), condition::is_available(node));
        (has_failed, is_served, Reverse(node.created), &node.name)
    });
    ours
}

pub fn is_inside(scope: &[IpNet], cidr: &str) -> bool {
    (cidr.parse::<IpNet>()).is_ok_and(|cidr| scope.iter().any(|range| range.contains(&cidr)))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::{flags::Flags, model::Condition};

    /// `c` has a CNI's mark, `r` is routed by us, `p` is plain and Ready, and `n` is not Ready yet.
    fn routed(kinds: &str) -> usize {
        let node = |kind| {
            let with = |status, reason: &str| Condition {
                status: Some(status),
                reason: reason.into(),
                message: String::new(),
            };
            Arc::new(Node {
                pod_cidrs: vec!["10.0.0.0/24".into()],
                ready: Some(with(kind != 'n', "")),
                network_unavailable: match kind {
                    'c' => Some(with(false, "CalicoIsUp")),
                    'r' => Some(condition::available()),
                    _ => None,
                },
                ..Node::named("n").claiming("m1")
            })
        };
        let cluster = Vec::from_iter(kinds.chars().map(node));
        let routes = Routes::new(&Flags::of("--cluster-cidr=10.0.0.0/8").unwrap().route);
        let cni = routes.cni_of_cluster(&cluster).map(|(_, reason)| reason);
        cluster
            .iter()
            .filter(|node| routes.decide(node, cni) == Decision::Route)
            .count()
    }

    #[test]
    fn one_nodes_cni_mark_costs_only_its_own_route_and_a_clusters_cni_gets_none() {
        for (kinds, expected) in [("cr", 1), ("cpp", 2), ("crn", 2), ("ccp", 0), ("cnnn", 0)] {
            assert_eq!(routed(kinds), expected, "{kinds}");
        }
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
