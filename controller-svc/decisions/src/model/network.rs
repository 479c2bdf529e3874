//! Who provides a Node's pod network, by the reason of its `NetworkUnavailable`.

use super::Node;

pub const ROUTE_CREATED: &str = "RouteCreated";
const CNI_REASONS: [&str; 5] = [
    "CalicoIsDown",
    "CalicoIsUp",
    "CiliumIsUp",
    "FlannelIsUp",
    "WeaveIsUp",
];

/// How many of the Nodes that are not Foreign show each kind of network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Networks {
    marked: isize,
    working_unmarked: isize,
    routed: isize,
}

impl Node {
    pub fn cni_reason(&self) -> Option<&str> {
        self.network_reason().filter(|it| CNI_REASONS.contains(it))
    }

    pub fn has_network(&self) -> bool {
        (self.network_unavailable.as_ref()).is_some_and(|condition| condition.status == Some(false))
    }

    pub fn is_closed(&self) -> bool {
        (self.network_unavailable.as_ref()).is_some_and(|condition| condition.status == Some(true))
    }

    pub fn is_routed(&self) -> bool {
        self.network_reason() == Some(ROUTE_CREATED)
    }

    fn network_reason(&self) -> Option<&str> {
        Some(&self.network_unavailable.as_ref()?.reason)
    }
}

impl Networks {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut networks = Self::default();
        nodes.into_iter().for_each(|node| networks.add(node));
        networks
    }

    pub fn add(&mut self, node: &Node) {
        self.count(node, 1);
    }

    pub fn remove(&mut self, node: &Node) {
        self.count(node, -1);
    }

    /// Whether a CNI runs the whole cluster's network. Any kubelet can write a CNI's mark, so it
    /// takes as many Nodes as work without one, and more than are routed.
    pub fn belong_to_a_cni(&self) -> bool {
        self.marked >= self.working_unmarked && self.marked > self.routed
    }

    pub fn show_a_cni(&self) -> bool {
        self.marked > 0
    }

    pub fn show_routes(&self) -> bool {
        self.routed > 0
    }

    fn count(&mut self, node: &Node, step: isize) {
        if node.is_foreign() {
            return;
        }
        if node.cni_reason().is_some() {
            self.marked += step;
        } else if node.is_ready() && !node.pod_cidrs.is_empty() {
            self.working_unmarked += step;
        }
        if node.is_routed() {
            self.routed += step;
        }
    }
}
