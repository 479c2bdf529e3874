//! Why a part of a Node would change.

use bulkhead_decisions::model::{Address, Node, Part, UNINITIALIZED_TAINT};

pub(super) fn of(part: Part, controller: &str, node: &Node, wanted: &Node) -> String {
    let fixed = match part {
        Part::Addresses => return address_steps(&node.addresses, &wanted.addresses),
        Part::Label(key) => {
            let source = label_source(key, controller, node, wanted);
            return match (node.labels.get(key), wanted.labels.get(key)) {
                (None, _) => format!("{source}, and the Node lacks it"),
                (Some(old), Some(_)) => format!("{source}, and the Node has {old:?}"),
                (Some(_), None) => "it came from a tag that the instance does not have".into(),
            };
        }
        Part::NetworkUnavailable => match wanted.network_unavailable.as_ref() {
            Some(condition) if condition.status == Some(false) => {
                "its routes exist, or would be made"
            }
            Some(_) => "it lacks a route that it needs",
            None => "it waits for no route",
        },
        Part::ProviderId => "the Node has none, and is named as that instance is",
        Part::PodCidrs => "the Node has none, and that prefix is delegated to its instance",
        Part::Annotation(_) if controller == "cloud-node" => "it follows from the instance",
        Part::Annotation(_) => "it records which labels came from tags",
        Part::Taint(UNINITIALIZED_TAINT) => "the cloud shows its instance, so the Node can join",
        Part::Taint(key) if wanted.has_taint(key) => {
            "the Node is not Ready, and its instance is stopped"
        }
        Part::Taint(_) => "the Node is Ready again",
        Part::Finalizer => "its instance has opted in to being terminated with the Node",
    };
    fixed.to_owned()
}

fn label_source(key: &str, controller: &str, node: &Node, wanted: &Node) -> &'static str {
    let is_twin = |(other, value): (&str, &str)| {
        other.contains("beta.kubernetes.io/")
            && other.rsplit('/').next() == key.rsplit('/').next()
            && wanted.labels.get(key) == Some(value)
    };
    match controller {
        "tagging" => "it marks an instance that has --tags",
        "node-labels" => "it follows from the instance's tags or capacity type",
        _ if !node.is_uninitialized() && node.labels.iter().any(is_twin) => {
            "it copies the deprecated label of the same meaning"
        }
        _ => "it follows from the instance",
    }
}

/// Only what differs, so that nobody has to compare two lists.
fn address_steps(old: &[Address], new: &[Address]) -> String {
    let show = |one: &Address| format!("{} {}", one.kind, one.address);
    let (mut kept, dropped): (Vec<_>, Vec<_>) = old.iter().partition(|one| new.contains(one));
    let mut steps = Vec::from_iter(dropped.iter().map(|one| format!("remove {}", show(one))));
    for one in new {
        match kept.iter().position(|other| *other == one) {
            None => steps.push(format!("add {}", show(one))),
            Some(at) => {
                if at > 0 {
                    steps.push(format!("move {} ahead of {}", show(one), show(kept[0])));
                }
                kept.remove(at);
            }
        }
    }
    steps.extend(
        kept.iter()
            .map(|one| format!("remove a second {}", show(one))),
    );
    format!("to match the instance: {}", steps.join("; "))
}

#[cfg(test)]
mod tests {
    use bulkhead_decisions::model::compare;

    use super::*;

    #[test]
    fn a_change_of_addresses_names_only_those_that_differ() {
        let list = |letters: &str| {
            Vec::from_iter(
                letters
                    .chars()
                    .map(|it| Address::new("IP", &it.to_string())),
            )
        };
        for (old, new, steps) in [
            ("abcd", "abdc", "move IP d ahead of IP c"),
            ("abc", "cab", "move IP c ahead of IP a"),
            ("abc", "adc", "remove IP b; add IP d"),
            ("aba", "ab", "remove a second IP a"),
        ] {
            let told = address_steps(&list(old), &list(new));
            assert_eq!(told, format!("to match the instance: {steps}"));
        }
    }

    #[test]
    fn a_label_that_is_overwritten_shows_its_value_and_its_source() {
        let mut node = Node::named("n");
        (node.labels).insert("failure-domain.beta.kubernetes.io/zone", "a");
        node.labels.insert("topology.kubernetes.io/zone", "b");
        let mut wanted = node.clone();
        wanted.labels.insert("topology.kubernetes.io/zone", "a");
        assert_eq!(
            of(compare(&node, &wanted)[0].0, "cloud-node", &node, &wanted),
            "it copies the deprecated label of the same meaning, and the Node has \"b\""
        );
    }
}
