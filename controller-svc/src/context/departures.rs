//! Which load balancers a Node has left. The controller that takes it out writes here, and one that
//! ends machines reads, so that neither knows the other.

use std::{collections::HashMap, sync::Arc};

use bulkhead_decisions::{
    controllers::service::{Want, role, want},
    model::{Node, Service},
};
use bulkhead_proto::v1::BackendRole;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Departures(Mutex<State>);

/// Both are by UID, and hold the sequence of a sync.
#[derive(Default)]
struct State {
    /// Every sync from this one on has excluded the Node.
    excluded_since: HashMap<String, u64>,
    /// No Node that this sync excluded is a backend of the Service.
    clear_as_of: HashMap<Arc<str>, u64>,
}

impl Departures {
    /// To be called for each sync, in order.
    pub fn asked(&self, sequence: u64, nodes: &[Arc<Node>]) {
        let before = &mut self.0.lock().excluded_since;
        let excluded = nodes.iter().filter(|it| role(it) == BackendRole::Excluded);
        let since = |node: &Arc<Node>| before.get(&node.uid).copied().unwrap_or(sequence);
        *before = excluded.map(|it| (it.uid.clone(), since(it))).collect();
    }

    pub fn confirm(&self, service_uid: &Arc<str>, sequence: u64) {
        let clear_as_of = &mut self.0.lock().clear_as_of;
        let known = clear_as_of.entry(service_uid.clone()).or_default();
        *known = sequence.max(*known);
    }

    pub fn forget(&self, service_uid: &str) {
        self.0.lock().clear_as_of.remove(service_uid);
    }

    /// The paths of the Services that may still send the Node traffic. One without an address has
    /// no clients, and may wait long for its load balancer.
    pub(super) fn awaited(&self, node: &Node, services: &[Arc<Service>]) -> Vec<String> {
        let state = self.0.lock();
        let since = state.excluded_since.get(&node.uid);
        let has_left = |it: &Service| since.is_some() && state.clear_as_of.get(&it.uid) >= since;
        let in_use = services.iter().filter(|it| {
            want(it) == Want::LoadBalancer && it.has_finalizer() && !it.addresses.is_empty()
        });
        in_use
            .filter(|it| !has_left(it))
            .map(|it| it.path())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_decisions::controllers::service::held;

    use super::*;

    #[test]
    fn only_a_sync_that_excluded_the_node_shows_that_it_has_left() {
        let serving = Arc::new(Node::named("n").claiming("m1"));
        let mut doomed = serving.clone();
        Arc::make_mut(&mut doomed).deleted = Some(serving.created);
        let mut web = held(&Service::named("web"));
        web.addresses.push(Default::default());
        let services = [web, held(&Service::named("pending"))].map(Arc::new);
        let departures = Departures::default();
        let is_awaited = || !departures.awaited(&doomed, &services).is_empty();

        departures.asked(1, std::slice::from_ref(&serving));
        departures.confirm(&services[0].uid, 1);
        assert_eq!(departures.awaited(&doomed, &services), ["default/web"]);
        departures.asked(2, std::slice::from_ref(&doomed));
        departures.asked(3, std::slice::from_ref(&doomed));
        assert!(is_awaited());
        departures.confirm(&services[0].uid, 2);
        assert!(!is_awaited());

        departures.asked(4, std::slice::from_ref(&serving));
        departures.asked(5, std::slice::from_ref(&doomed));
        departures.confirm(&services[0].uid, 4);
        assert!(is_awaited());
    }
}
