//! The difference between a Node and what it should be.

use super::{Address, Node, Taint, TextMap};

/// How grave a change is, in the order in which a reader should see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Impact {
    Deletion,
    /// The address by which the cluster reaches a Node would change.
    FirstAddress,
    Change,
}

/// What of a Node differs. Some hold its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    Addresses,
    NetworkUnavailable,
    ProviderId,
    PodCidrs,
    Label(&'a str),
    Annotation(&'a str),
    Taint(&'a str),
    Finalizer,
}

/// One sentence for each difference.
pub fn describe(node: &Node, wanted: &Node) -> Vec<(Impact, String)> {
    let changes = compare(node, wanted).into_iter();
    changes.map(|(_, impact, text)| (impact, text)).collect()
}

/// The same, with the part that each is about.
pub fn compare<'a>(node: &'a Node, wanted: &'a Node) -> Vec<(Part<'a>, Impact, String)> {
    let mut changes = Vec::new();
    if wanted.addresses != node.addresses {
        let (old, new) = (&node.addresses, &wanted.addresses);
        let text = format!("set addresses to [{}], from [{}]", list(new), list(old));
        changes.push((Part::Addresses, address_impact(old, new), text));
    }
    let mut change = |part, text| changes.push((part, Impact::Change, text));
    if let Some(condition) = &wanted.network_unavailable
        && wanted.network_unavailable != node.network_unavailable
    {
        let (status, reason) = (condition_status(condition.status), &condition.reason);
        change(
            Part::NetworkUnavailable,
            format!("set NetworkUnavailable to {status} ({reason})"),
        );
    }
    if node.network_unavailable.is_some() && wanted.network_unavailable.is_none() {
        change(Part::NetworkUnavailable, "remove NetworkUnavailable".into());
    }
    if let (None, Some(provider_id)) = (&node.provider_id, &wanted.provider_id) {
        change(Part::ProviderId, format!("set providerID to {provider_id}"));
    }
    if wanted.pod_cidrs != node.pod_cidrs {
        change(
            Part::PodCidrs,
            format!("set podCIDRs to {}", wanted.pod_cidrs.join(", ")),
        );
    }
    for (field, part, old, new) in [
        (
            "label",
            Part::Label as fn(_) -> _,
            &node.labels,
            &wanted.labels,
        ),
        (
            "annotation",
            Part::Annotation,
            &node.annotations,
            &wanted.annotations,
        ),
    ] {
        for (key, value) in differences(old, new) {
            change(
                part(key),
                match value {
                    Some(value) => format!("set {field} {key}={value}"),
                    None => format!("remove {field} {key}"),
                },
            );
        }
    }
    let taint = |taint: &Taint| format!("taint {}:{}", taint.key, taint.effect);
    for (verb, from, to) in [("remove", wanted, node), ("add", node, wanted)] {
        for extra in to.taints.iter().filter(|one| !from.taints.contains(one)) {
            change(Part::Taint(&extra.key), format!("{verb} {}", taint(extra)));
        }
        let is_extra = |name: &&String| !from.finalizers.contains(name);
        for extra in to.finalizers.iter().filter(is_extra) {
            change(Part::Finalizer, format!("{verb} finalizer {extra}"));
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

/// `None` is a removal.
pub fn differences<'a>(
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

pub fn condition_status(status: Option<bool>) -> &'static str {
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
    fn only_a_first_address_that_moves_stands_out() {
        let impact = |old, new| describe(&with_addresses(old), &with_addresses(new))[0].0;
        assert_eq!(impact(&["a", "b"], &["b", "a"]), Impact::FirstAddress);
        assert_eq!(impact(&["a"], &["a", "b"]), Impact::Change);
        assert_eq!(impact(&[], &["a"]), Impact::Change);
    }
}
