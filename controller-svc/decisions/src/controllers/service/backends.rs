//! Which Nodes are backends.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use bulkhead_proto::v1::{
    BackendRole, LoadBalancerNode, LoadBalancerSpec, SyncLoadBalancersRequest,
};

use crate::model::{
    AUTOSCALER_TAINT, Class, Foreign, LONGEST_PROVIDER_ID, NO_LOAD_BALANCERS_LABEL, Node,
};

const KARPENTER_TAINT: &str = "karpenter.sh/disrupted";
/// What Go reads as false. Any other value of the label excludes, an empty one too.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];
/// A kubelet reports what it likes, and every request carries every Node.
const MOST_ADDRESSES: usize = 8;
/// Half of what a request may have.
const MOST_LABEL_BYTES: usize = 2 << 20;
/// The tags and lengths around a label on the wire.
const LABEL_OVERHEAD: usize = 6;

/// Why the Node should get no traffic. Readiness and cordoning are left to health checks.
pub fn exclusion(node: &Node) -> Option<&'static str> {
    let label = node.labels.get(NO_LOAD_BALANCERS_LABEL);
    if node.deleted.is_some() {
        Some("it is being deleted")
    } else if node.has_taint(AUTOSCALER_TAINT) {
        Some("the cluster autoscaler is removing it")
    } else if node.has_taint(KARPENTER_TAINT) {
        Some("Karpenter is removing it")
    } else if label.is_some_and(|value| !FALSE.contains(&value)) {
        Some("it has the label node.kubernetes.io/exclude-from-external-load-balancers")
    } else {
        None
    }
}

pub fn role(node: &Node) -> BackendRole {
    match exclusion(node) {
        _ if !node.is_ours() => BackendRole::Unspecified,
        Some(_) => BackendRole::Excluded,
        None => BackendRole::Serving,
    }
}

pub fn backend(node: &Node, label_keys: &BTreeSet<String>) -> LoadBalancerNode {
    // However a Foreign Node spells its providerID, the instance that it claims must be known.
    let provider_id = match (&node.class, &node.claim) {
        (Class::Foreign(Foreign::Oversized | Foreign::ProviderId(_)), Some(id)) => Some(&**id),
        _ => node.provider_id.as_deref(),
    };
    let provider_id = provider_id.filter(|id| id.len() <= LONGEST_PROVIDER_ID);
    let addresses = node.addresses.iter().map(|one| &one.address);
    let ips = addresses.filter(|address| address.parse::<IpAddr>().is_ok());
    let labels = (node.labels.iter()).filter(|(key, _)| label_keys.contains(*key));
    LoadBalancerNode {
        name: node.name.to_string(),
        provider_id: provider_id.unwrap_or_default().to_owned(),
        role: role(node).into(),
        addresses: ips.take(MOST_ADDRESSES).cloned().collect(),
        ready: node.is_ready(),
        joining: matches!(node.class, Class::Joining),
        labels: (labels.map(|(key, value)| (key.into(), value.into()))).collect(),
    }
}

/// Whether this change of a Node calls for a sync. Readiness does not: it goes with the next one.
pub fn bears_on_backends(
    old: Option<&Node>,
    new: Option<&Node>,
    label_keys: &BTreeSet<String>,
) -> bool {
    let told = |node| LoadBalancerNode {
        ready: false,
        ..backend(node, label_keys)
    };
    let is_waiting = |node: Option<&Node>| node.is_none_or(|it| it.provider_id.is_none());
    let has_yet_to_join = new.is_some() && is_waiting(old) && is_waiting(new);
    !has_yet_to_join && old.map(told) != new.map(told)
}

/// Every request carries these labels of every Node, so a Service that selects by too many would
/// stop the syncs of all. The error says why a Service's `keys` cannot join those `in_use`.
pub fn room_for_labels(
    keys: &[String],
    in_use: &BTreeSet<String>,
    nodes: impl FnOnce() -> Vec<Arc<Node>>,
) -> Result<(), String> {
    let new = BTreeSet::from_iter(
        keys.iter()
            .map(|it| &**it)
            .filter(|it| !in_use.contains(*it)),
    );
    if new.is_empty() {
        return Ok(());
    }
    let nodes = nodes();
    let labels = nodes.iter().flat_map(|node| node.labels.iter());
    let sent = labels.filter(|(key, _)| in_use.contains(*key) || new.contains(key));
    let bytes: usize = sent
        .map(|(key, value)| key.len() + value.len() + LABEL_OVERHEAD)
        .sum();
    match bytes <= MOST_LABEL_BYTES {
        true => Ok(()),
        false => Err(format!(
            "the labels that it and other Services select Nodes by would take {bytes} bytes over \
             all Nodes; the limit is {MOST_LABEL_BYTES}"
        )),
    }
}

/// `nodes` is every Node of the cluster, whatever its class.
pub fn sync_request(
    specs: Vec<LoadBalancerSpec>,
    nodes: &[Arc<Node>],
    label_keys: &BTreeSet<String>,
) -> SyncLoadBalancersRequest {
    SyncLoadBalancersRequest {
        specs,
        nodes: nodes.iter().map(|it| backend(it, label_keys)).collect(),
        no_nodes: nodes.is_empty(),
        ..SyncLoadBalancersRequest::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cloud, Condition, NodeSelector, Taint};

    fn edited(edit: fn(&mut Node)) -> Node {
        let mut node = Node::named("n").claiming("m1");
        edit(&mut node);
        node
    }

    #[test]
    fn only_the_service_that_brings_too_many_labels_is_refused() {
        let keys = Vec::from_iter((0..32).map(|it| format!("{it:031}")));
        let mut node = Node::named("n");
        for key in &keys {
            node.labels.insert(key, "v".repeat(63));
        }
        let node = Arc::new(node);
        let nodes = || vec![node.clone(); 1000];
        let in_use = BTreeSet::from_iter(keys[..10].iter().cloned());
        assert_eq!(room_for_labels(&keys[5..20], &in_use, nodes), Ok(()));
        let refused = room_for_labels(&keys[10..21], &in_use, nodes).unwrap_err();
        assert!(refused.contains("2100000 bytes"), "{refused}");

        let all = BTreeSet::from_iter(keys.iter().cloned());
        assert_eq!(room_for_labels(&keys[..1], &all, nodes), Ok(()));
    }

    #[test]
    fn a_doomed_node_is_excluded_and_each_change_of_role_or_selection_calls_for_a_sync() {
        use BackendRole::*;
        let cases: [(fn(&mut Node), _, _); 10] = [
            (|it| it.deleted = Some(it.created), Excluded, true),
            (
                |it| it.taints.push(Taint::no_schedule(AUTOSCALER_TAINT)),
                Excluded,
                true,
            ),
            (
                |it| it.taints.push(Taint::no_schedule(KARPENTER_TAINT)),
                Excluded,
                true,
            ),
            (
                |it| it.labels.insert(NO_LOAD_BALANCERS_LABEL, ""),
                Excluded,
                true,
            ),
            (
                |it| it.labels.insert(NO_LOAD_BALANCERS_LABEL, "False"),
                Serving,
                false,
            ),
            (|it| it.labels.insert("selected", "yes"), Serving, true),
            (|it| it.labels.insert("other", "yes"), Serving, false),
            (
                |it| it.taints.push(Taint::no_schedule("cordoned")),
                Serving,
                false,
            ),
            (
                |it| it.ready.get_or_insert(Condition::default()).status = Some(true),
                Serving,
                false,
            ),
            (
                |it| it.class = Class::Foreign(Foreign::Unreadable),
                Unspecified,
                true,
            ),
        ];
        let (plain, keys) = (edited(|_| ()), BTreeSet::from(["selected".to_owned()]));
        for (edit, expected, syncs) in cases {
            let node = edited(edit);
            assert_eq!(role(&node), expected, "{node:?}");
            assert_eq!(bears_on_backends(Some(&plain), Some(&node), &keys), syncs);
            assert_eq!(bears_on_backends(Some(&node), Some(&plain), &keys), syncs);
        }
        let joining = Node::named("n").tainted();
        assert!(!bears_on_backends(None, Some(&joining), &keys));
        assert!(bears_on_backends(Some(&joining), Some(&plain), &keys));
    }

    #[test]
    fn an_oversized_node_is_told_briefly_and_keeps_its_claim() {
        let mut node = Node::named("n");
        node.provider_id = Some(format!("test://{}m1", "/".repeat(1 << 20)));
        node.classify(Some(&Cloud::for_tests()), &NodeSelector::default());
        let told = backend(&node, &BTreeSet::new());
        assert_eq!(told.role(), BackendRole::Unspecified);
        assert_eq!(told.provider_id, "m1");
    }
}
