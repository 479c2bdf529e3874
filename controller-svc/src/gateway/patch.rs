//! The difference between a Node and what it should be: as patches, and in words.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::Impact;
use crate::node::{Address, Node, Taint, TextMap};

const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";

pub(super) struct Patch {
    pub of_status: bool,
    pub content_type: &'static str,
    pub body: Value,
}

/// The status comes first: a Node must have its addresses before it loses its taint.
pub(super) fn patches(node: &Node, wanted: &Node) -> impl Iterator<Item = Patch> + use<> {
    let (status, main) = (status_patch(node, wanted), main_patch(node, wanted));
    status.into_iter().chain(main)
}

fn status_patch(node: &Node, wanted: &Node) -> Option<Patch> {
    let mut body = Value::Null;
    let mut addresses: Vec<_> = wanted.addresses.iter().map(|one| json!(one)).collect();
    let mut content_type = MERGE;
    if let Some(condition) = &wanted.network_unavailable
        && wanted.network_unavailable != node.network_unavailable
    {
        let now = format!("{:.0}", Timestamp::now());
        body["status"]["conditions"] = json!([{
            "type": "NetworkUnavailable",
            "status": condition_status(condition.status),
            "reason": condition.reason,
            "message": condition.message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }]);
        // A strategic merge spares the other conditions, but would merge addresses by type.
        content_type = STRATEGIC;
        if !node.addresses.is_empty() {
            addresses.push(json!({"$patch": "replace"}));
        }
    }
    if wanted.addresses != node.addresses {
        body["status"]["addresses"] = addresses.into();
    }
    (!body.is_null()).then_some(Patch {
        of_status: true,
        content_type,
        body,
    })
}

fn main_patch(node: &Node, wanted: &Node) -> Option<Patch> {
    let mut body = Value::Null;
    for (field, old, new) in maps(node, wanted) {
        let entry = |(key, value): (&str, Option<&str>)| (key.to_owned(), json!(value));
        let changes: Map<_, _> = differences(old, new).map(entry).collect();
        if !changes.is_empty() {
            body["metadata"][format!("{field}s")] = changes.into();
        }
    }
    if wanted.finalizers != node.finalizers {
        body["metadata"]["finalizers"] = json!(wanted.finalizers);
    }
    if wanted.taints != node.taints {
        body["spec"]["taints"] = json!(wanted.taints);
    }
    if wanted.provider_id != node.provider_id {
        body["spec"]["providerID"] = json!(wanted.provider_id);
    }
    if wanted.pod_cidrs != node.pod_cidrs {
        body["spec"]["podCIDR"] = json!(wanted.pod_cidrs.first());
        body["spec"]["podCIDRs"] = json!(wanted.pod_cidrs);
    }
    (!body.is_null()).then_some(Patch {
        of_status: false,
        content_type: MERGE,
        body,
    })
}

/// One sentence for each difference.
pub(crate) fn describe(node: &Node, wanted: &Node) -> Vec<(Impact, String)> {
    let mut changes = Vec::new();
    if wanted.addresses != node.addresses {
        let (old, new) = (&node.addresses, &wanted.addresses);
        let text = format!("set addresses to [{}], from [{}]", list(new), list(old));
        changes.push((address_impact(old, new), text));
    }
    let mut change = |text| changes.push((Impact::Change, text));
    if let Some(condition) = &wanted.network_unavailable
        && wanted.network_unavailable != node.network_unavailable
    {
        let (status, reason) = (condition_status(condition.status), &condition.reason);
        change(format!("set NetworkUnavailable to {status} ({reason})"));
    }
    if let (None, Some(provider_id)) = (&node.provider_id, &wanted.provider_id) {
        change(format!("set providerID to {provider_id}"));
    }
    if wanted.pod_cidrs != node.pod_cidrs {
        change(format!("set podCIDRs to {}", wanted.pod_cidrs.join(", ")));
    }
    for (field, old, new) in maps(node, wanted) {
        for (key, value) in differences(old, new) {
            change(match value {
                Some(value) => format!("set {field} {key}={value}"),
                None => format!("remove {field} {key}"),
            });
        }
    }
    let taint = |taint: &Taint| format!("taint {}:{}", taint.key, taint.effect);
    for (verb, from, to) in [("remove", wanted, node), ("add", node, wanted)] {
        for extra in to.taints.iter().filter(|one| !from.taints.contains(one)) {
            change(format!("{verb} {}", taint(extra)));
        }
        for extra in to
            .finalizers
            .iter()
            .filter(|one| !from.finalizers.contains(one))
        {
            change(format!("{verb} finalizer {extra}"));
        }
    }
    changes
}

/// The first address of a type is the one that the rest of the cluster uses.
fn address_impact(old: &[Address], new: &[Address]) -> Impact {
    let first = |all: &[Address], kind: &str| all.iter().find(|one| one.kind == kind).cloned();
    let moved = |one: &Address| first(old, &one.kind) != first(new, &one.kind);
    match old.iter().filter(|one| one.kind.ends_with("IP")).any(moved) {
        true => Impact::FirstAddress,
        false => Impact::Change,
    }
}

fn list(addresses: &[Address]) -> String {
    let each = |one: &Address| format!("{} {}", one.kind, one.address);
    addresses.iter().map(each).collect::<Vec<_>>().join(", ")
}

fn maps<'a>(node: &'a Node, wanted: &'a Node) -> [(&'static str, &'a TextMap, &'a TextMap); 2] {
    [
        ("label", &node.labels, &wanted.labels),
        ("annotation", &node.annotations, &wanted.annotations),
    ]
}

/// `None` is a removal.
fn differences<'a>(
    old: &'a TextMap,
    new: &'a TextMap,
) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    let set = new
        .iter()
        .filter(|&(key, value)| old.get(key) != Some(value));
    let removed = old.iter().filter(|(key, _)| !new.contains_key(key));
    set.map(|(key, value)| (key, Some(value)))
        .chain(removed.map(|(key, _)| (key, None)))
}

fn condition_status(status: Option<bool>) -> &'static str {
    match status {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_addresses(addresses: &[&str]) -> Node {
        let mut node = Node::named("n");
        let internal = |address: &&str| Address::new("InternalIP", address);
        node.addresses = addresses.iter().map(internal).collect();
        node
    }

    #[test]
    fn only_differences_are_sent_and_the_status_goes_first() {
        let mut node = Node::named("n").tainted();
        node.labels = [("kept", "1"), ("dropped", "1")].into_iter().collect();
        assert_eq!(patches(&node, &node).count(), 0);

        let mut wanted = with_addresses(&["10.0.0.1"]);
        wanted.labels = [("kept", "1"), ("added", "")].into_iter().collect();
        let bodies: Vec<_> = patches(&node, &wanted).map(|patch| patch.body).collect();
        let status = json!({"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]});
        let metadata = json!({"labels": {"added": "", "dropped": null}});
        let main = json!({"metadata": metadata, "spec": {"taints": []}});
        assert_eq!(bodies, [json!({"status": status}), main]);
        assert_eq!(describe(&node, &wanted).len(), 4);
    }

    #[test]
    fn only_a_first_address_that_moves_stands_out() {
        let impact = |old, new| describe(&with_addresses(old), &with_addresses(new))[0].0;
        assert_eq!(impact(&["a", "b"], &["b", "a"]), Impact::FirstAddress);
        assert_eq!(impact(&["a"], &["a", "b"]), Impact::Change);
        assert_eq!(impact(&[], &["a"]), Impact::Change);
    }
}
