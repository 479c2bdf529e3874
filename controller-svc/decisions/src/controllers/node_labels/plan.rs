//! Which labels an instance gives its Node, and which earlier ones go.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_proto::v1::{CapacityType, Instance};
use md5::{Digest, Md5};

use crate::model::Node;

const CAPACITY_LABEL: &str = "bulkhead.internal/capacity-type";

/// The annotation that lists the keys that were written.
const RECORD: &str = "bulkhead.internal/managed-labels";

/// A digest of the record. A kubelet can write its Node's annotations but not a label in this
/// domain, so it cannot have us prune a label that it may not remove itself.
const SEAL: &str = "node-restriction.kubernetes.io/bulkhead-managed-labels";

const CLUSTER_API_RECORD: &str = "cluster.x-k8s.io/labels-from-machine";

/// These say what the machine is, or whose Node it is.
const RESERVED: [&str; 12] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kwok.x-k8s.io/node",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub(super) struct Source<'a> {
    pub instance: &'a Instance,
    pub prefix: &'a str,
    pub tagging_marker: &'a str,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the tag {tag:?}: {flaw}")]
pub struct Skipped {
    tag: String,
    flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Flaw {
    #[error("what follows the prefix is not a valid label key")]
    Key,
    #[error(
        "a label value has at most 63 letters, digits, '-', '_' and '.', and starts and ends \
         with a letter or digit"
    )]
    Value,
    #[error("the kubelet or another controller sets that label")]
    Reserved,
}

/// Brings the Node's labels, and the record of them, in line with the instance.
pub(super) fn apply(source: &Source, node: &mut Node) -> Vec<Skipped> {
    let (wanted, skipped) = wanted_labels(source, node);
    let mut written = recorded_keys(node);
    for key in written.extract_if(.., |key| !wanted.contains_key(key.as_str())) {
        node.labels.remove(&key);
    }
    for (key, value) in wanted {
        // A label that someone else already got right stays theirs.
        if node.labels.get(key) != Some(value) {
            node.labels.insert(key, value);
            written.insert(key.to_owned());
        }
    }

    if written.is_empty() {
        node.annotations.remove(RECORD);
        node.labels.remove(SEAL);
    } else {
        let record = Vec::from_iter(written).join(",");
        node.labels.insert(SEAL, seal(&record));
        node.annotations.insert(RECORD, record);
    }
    skipped
}

fn wanted_labels<'a>(
    source: &Source<'a>,
    node: &Node,
) -> (BTreeMap<&'a str, &'a str>, Vec<Skipped>) {
    let (mut wanted, mut skipped) = (BTreeMap::new(), Vec::new());
    for (tag, value) in &source.instance.tags {
        let Some(key) = tag.strip_prefix(source.prefix) else {
            continue;
        };
        let flaw = if !is_label_key(key) {
            Flaw::Key
        } else if !value.is_empty() && !is_label_name(value) {
            Flaw::Value
        } else if is_reserved(key, source, node) && node.labels.get(key) != Some(value) {
            Flaw::Reserved
        } else {
            wanted.insert(key, value.as_str());
            continue;
        };
        let tag = tag.clone();
        skipped.push(Skipped { tag, flaw });
    }
    wanted.extend(match source.instance.capacity_type() {
        CapacityType::OnDemand => Some((CAPACITY_LABEL, "on-demand")),
        CapacityType::Spot => Some((CAPACITY_LABEL, "spot")),
        CapacityType::Unspecified => None,
    });
    (wanted, skipped)
}

fn recorded_keys(node: &Node) -> BTreeSet<String> {
    let record = node.annotations.get(RECORD);
    let sealed = record.filter(|record| node.labels.get(SEAL) == Some(&seal(record)));
    let keys = sealed.into_iter().flat_map(|record| record.split(','));
    keys.map(str::to_owned).collect()
}

fn seal(record: &str) -> String {
    hex::encode(Md5::digest(record))
}

fn is_reserved(key: &str, source: &Source, node: &Node) -> bool {
    let from_machine = node.annotations.get(CLUSTER_API_RECORD);
    RESERVED.contains(&key)
        || key.starts_with("bulkhead.internal/")
        || [SEAL, source.tagging_marker].contains(&key)
        || source.instance.labels.contains_key(key)
        || from_machine.is_some_and(|keys| keys.split(',').any(|theirs| theirs == key))
}

fn is_label_key(key: &str) -> bool {
    let is_dns_label = |part: &str| is_word(part, "-") && !part.contains(char::is_uppercase);
    match key.split_once('/') {
        Some((domain, name)) => {
            domain.len() <= 253 && domain.split('.').all(is_dns_label) && is_label_name(name)
        }
        None => is_label_name(key),
    }
}

fn is_label_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

/// Letters and digits, with `inner` allowed between them.
fn is_word(text: &str, inner: &str) -> bool {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|next| plain(next) || inner.contains(next))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sync(node: &mut Node, tags: &[(&str, &str)]) -> Vec<Flaw> {
        let instance = Instance {
            tags: (tags.iter())
                .map(|(key, value)| ((*key).into(), (*value).into()))
                .collect(),
            labels: [("cloud/rack".into(), "r1".into())].into(),
            capacity_type: CapacityType::Spot.into(),
            ..Instance::default()
        };
        let source = Source {
            instance: &instance,
            prefix: "l/",
            tagging_marker: "cloud/marker",
        };
        let skipped = apply(&source, node);
        let settled = node.clone();
        apply(&source, node);
        assert_eq!(*node, settled, "a second pass changes nothing");
        skipped.iter().map(|skipped| skipped.flaw).collect()
    }

    #[test]
    fn only_labels_that_were_written_are_pruned() {
        let mut node = Node::named("n");
        node.labels = [("theirs", "1"), ("same", "1"), ("differs", "1")]
            .into_iter()
            .collect();
        let role = "node-role.kubernetes.io/node";
        let tags = [
            ("l/same", "1"),
            ("l/differs", "2"),
            ("l/node-role.kubernetes.io/node", ""),
            ("unprefixed", "1"),
        ];
        assert_eq!(sync(&mut node, &tags), []);
        assert_eq!(node.labels.get("differs"), Some("2"));
        assert_eq!(node.labels.get(role), Some(""));
        assert_eq!(node.labels.get(CAPACITY_LABEL), Some("spot"));

        sync(&mut node, &[]);
        let keys = Vec::from_iter(node.labels.iter().map(|(key, _)| key));
        assert_eq!(keys, [CAPACITY_LABEL, SEAL, "same", "theirs"]);
    }

    #[test]
    fn a_forged_record_prunes_nothing() {
        let mut node = Node::named("n");
        let quarantine = "node-restriction.kubernetes.io/quarantine";
        node.labels.insert(quarantine, "true");
        sync(&mut node, &[("l/pool", "a")]);
        node.annotations.insert(RECORD, quarantine);
        sync(&mut node, &[("l/pool", "a")]);
        assert_eq!(node.labels.get(quarantine), Some("true"));
    }

    #[test]
    fn a_flawed_tag_is_skipped_and_the_others_apply() {
        let long = "a".repeat(64);
        let long_key = format!("l/{long}");
        let flawed = [
            ("l/", "v", Flaw::Key),
            ("l//a", "v", Flaw::Key),
            ("l/a b", "v", Flaw::Key),
            ("l/a,b", "v", Flaw::Key),
            ("l/a/b/c", "v", Flaw::Key),
            ("l/Example.com/a", "v", Flaw::Key),
            ("l/a..b/c", "v", Flaw::Key),
            (&long_key, "v", Flaw::Key),
            ("l/a", "-v", Flaw::Value),
            ("l/a", "é", Flaw::Value),
            ("l/a", &long, Flaw::Value),
            ("l/bulkhead.internal/ignore", "true", Flaw::Reserved),
            ("l/topology.kubernetes.io/zone", "other", Flaw::Reserved),
            ("l/cloud/rack", "r2", Flaw::Reserved),
            ("l/cloud/marker", "x", Flaw::Reserved),
            ("l/from-machine", "x", Flaw::Reserved),
        ];
        for (tag, value, flaw) in flawed {
            let mut node = Node::named("n");
            node.annotations.insert(CLUSTER_API_RECORD, "from-machine");
            let flaws = sync(&mut node, &[(tag, value), ("l/a.b/C_d", &long[1..])]);
            assert_eq!(flaws, [flaw], "{tag}={value}");
            let keys = Vec::from_iter(node.labels.iter().map(|(key, _)| key));
            assert_eq!(keys, ["a.b/C_d", CAPACITY_LABEL, SEAL], "{tag}={value}");
        }
    }

    #[test]
    fn a_reserved_tag_that_agrees_with_the_node_is_no_flaw() {
        let mut node = Node::named("n");
        node.labels.insert("topology.kubernetes.io/zone", "z");
        assert_eq!(
            sync(&mut node, &[("l/topology.kubernetes.io/zone", "z")]),
            []
        );
        sync(&mut node, &[]);
        assert!(node.labels.contains_key("topology.kubernetes.io/zone"));
    }
}
