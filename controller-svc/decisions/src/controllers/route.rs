//! `route`: which Nodes want routes to their pod CIDRs, and in which order.

pub mod condition;
mod explain;
mod flags;
mod request;
pub mod words;

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use bulkhead_proto::v1::{Capability, Instance};
use ipnet::IpNet;

use self::condition::RouteOutcome;
pub use self::{flags::RouteFlags, request::routes_request};
use crate::{
    facts::{Explanation, Facts, Observed, Policy},
    model::{Networks, Node},
};

pub struct Routes {
    /// The cluster CIDRs. Empty if routes are off, which leaves only the source/destination check.
    pub scope: Vec<IpNet>,
    pub forwards_everywhere: bool,
    /// `--configure-cloud-routes`, if it is given.
    switch: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Whatever routes it has stay.
    Nothing,
    /// The same, because a CNI sets `NetworkUnavailable`.
    LeaveToCni,
    AwaitPodCidr,
    /// The provider judges each pod CIDR, because it knows which prefixes are delegated.
    Route,
}

impl Routes {
    pub fn new(flags: &RouteFlags) -> Self {
        Self {
            scope: flags.scope(),
            forwards_everywhere: flags.disable_source_dest_check,
            switch: flags.configure_cloud_routes,
        }
    }

    pub fn decide(&self, node: &Node, networks: Networks) -> Decision {
        let has_own_cni = self.switch.is_none() && node.cni_reason().is_some();
        if !node.is_ours() || self.scope.is_empty() {
            Decision::Nothing
        } else if has_own_cni || self.leaves_all_to_a_cni(networks) {
            Decision::LeaveToCni
        } else if node.pod_cidrs.is_empty() {
            Decision::AwaitPodCidr
        } else {
            Decision::Route
        }
    }

    pub fn leaves_all_to_a_cni(&self, networks: Networks) -> bool {
        self.switch.is_none() && networks.belong_to_a_cni()
    }

    /// Whether a sync speaks for the Node. One that has no pod CIDR wants no route, so any that its
    /// instance has are left over.
    pub fn syncs(&self, node: &Node, networks: Networks) -> bool {
        matches!(
            self.decide(node, networks),
            Decision::Route | Decision::AwaitPodCidr
        )
    }

    /// Whether its Pods wait for a route of ours.
    pub fn owes_a_route(
        &self,
        node: &Node,
        instance: Option<&Instance>,
        networks: Networks,
    ) -> bool {
        self.decide(node, networks) == Decision::Route && lacks_network(node, instance)
    }

    /// Whether it seems to need a route, in a cluster that has not said whether it wants any.
    pub fn is_overlooked(
        &self,
        node: &Node,
        instance: Option<&Instance>,
        networks: Networks,
    ) -> bool {
        let was_never_configured = self.scope.is_empty() && self.switch.is_none();
        // Forwarding alone is for networks that need no cloud routes.
        was_never_configured
            && !self.forwards_everywhere
            && !networks.show_a_cni()
            && node.is_ours()
            && node.is_ready()
            && lacks_network(node, instance)
    }

    /// What it means for a waiting Node that no route can be made at all. A cluster CIDR alone does
    /// not show that routes are needed: a CNI that leaves no mark may be at work.
    pub fn without_tables(&self, networks: Networks) -> RouteOutcome {
        match self.switch == Some(true) || networks.show_routes() {
            true => RouteOutcome::Refused,
            false => RouteOutcome::Unneeded,
        }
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

    fn is_switched_off(&self) -> bool {
        self.scope.is_empty() && !self.forwards_everywhere
    }

    /// Keeps Pods off the Node until its routes exist.
    fn amend_joining(&self, facts: &Facts) -> Option<Node> {
        let owes = self.owes_a_route(facts.node, facts.instance(), facts.networks);
        condition::change(facts.node, RouteOutcome::Pending).filter(|_| owes)
    }

    fn explain(&self, facts: &Facts, observed: &Observed) -> Explanation {
        self.explanation(facts, observed)
    }
}

fn lacks_network(node: &Node, instance: Option<&Instance>) -> bool {
    !node.has_network() && undelegated(node, instance).next().is_some()
}

/// The pod CIDRs that the cloud does not deliver to the instance by itself.
fn undelegated<'a>(
    node: &'a Node,
    instance: Option<&Instance>,
) -> impl Iterator<Item = &'a String> {
    let interfaces = instance.into_iter().flat_map(|it| &it.interfaces);
    let prefixes = interfaces.flat_map(|one| &one.delegated_prefixes);
    let delegated: Vec<IpNet> = prefixes.filter_map(|text| text.parse().ok()).collect();
    (node.pod_cidrs.iter()).filter(move |cidr| !is_inside(&delegated, cidr))
}

/// The Nodes that are Ours, most urgent first: those that wait for their network, the newest
/// ahead so that it need not sit out a long backlog, and last those whose writes keep failing.
pub fn by_urgency<'a>(nodes: &'a [Arc<Node>], failed: &HashSet<String>) -> Vec<&'a Arc<Node>> {
    let mut ours: Vec<_> = (nodes.iter().filter(|node| node.is_ours())).collect();
    ours.sort_by_cached_key(|&node| {
        let (has_failed, is_served) = (failed.contains(&node.uid), node.has_network());
        (has_failed, is_served, Reverse(node.created), &node.name)
    });
    ours
}

pub fn is_inside(scope: &[IpNet], cidr: &str) -> bool {
    (cidr.parse::<IpNet>()).is_ok_and(|cidr| scope.iter().any(|range| range.contains(&cidr)))
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::NetworkInterface;
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::{
        flags::Flags,
        model::{Answer, Condition},
    };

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
        let networks = Networks::of(cluster.iter().map(Arc::as_ref));
        cluster
            .iter()
            .filter(|node| routes.decide(node, networks) == Decision::Route)
            .count()
    }

    #[test]
    fn one_nodes_cni_mark_costs_only_its_own_route_and_a_clusters_cni_gets_none() {
        for (kinds, expected) in [("cr", 1), ("cpp", 2), ("crn", 2), ("ccp", 0), ("cnnn", 0)] {
            assert_eq!(routed(kinds), expected, "{kinds}");
        }
    }

    #[test]
    fn a_joining_node_is_closed_only_if_a_route_of_ours_will_open_it() {
        let marked = |reason: &str| Condition {
            status: Some(false),
            reason: reason.into(),
            message: String::new(),
        };
        let on = "--cluster-cidr=10.0.0.0/8";
        let off = "--cluster-cidr=10.0.0.0/8 --configure-cloud-routes=false";
        let (plain, delegated) = ("10.0.0.0/24", "10.9.0.0/28");
        for (flags, cidr, own, others, closed) in [
            (on, plain, "", "", true),
            (on, plain, "", "RouteCreated", true),
            (on, plain, "", "CalicoIsUp", false),
            (on, plain, "CiliumIsUp", "RouteCreated", false),
            (on, plain, "SomeOtherCniIsUp", "", false),
            (on, plain, "RouteCreated", "", false),
            (on, delegated, "", "", false),
            (on, "", "", "", false),
            (off, plain, "", "", false),
            ("", plain, "", "", false),
        ] {
            let with = |reason: &str| Node {
                pod_cidrs: Vec::from_iter((!cidr.is_empty()).then(|| cidr.into())),
                network_unavailable: (!reason.is_empty()).then(|| marked(reason)),
                ..Node::named("n").claiming("m1")
            };
            let mut instance = Instance::default();
            instance.interfaces.push(NetworkInterface {
                delegated_prefixes: vec![delegated.into()],
                ..NetworkInterface::default()
            });
            let node = with(own);
            let facts = Facts {
                networks: Networks::of([&node, &with(others)]),
                ..Facts::for_tests(&node, Answer::Found(instance.into()))
            };
            let amended = Routes::new(&Flags::of(flags).unwrap().route).amend_joining(&facts);
            let is_closed = amended.as_ref().is_some_and(condition::is_closed_by_us);
            assert_eq!(is_closed, closed, "{flags} {cidr} {own} {others}");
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
