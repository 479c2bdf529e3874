//! Reads a Node from the API server's JSON, skipping all that no controller needs.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{Address, Class, Condition, Node, Taint, TextMap};

/// Longer annotations, such as kubectl's copy of the whole object, are kept only if they are ours.
const LONGEST_ANNOTATION: usize = 512;
const OUR_PREFIX: &str = "bulkhead.internal/";

/// A Node, not yet classed, and its `resourceVersion`.
#[derive(Debug)]
pub(crate) struct Versioned {
    pub node: Node,
    pub version: u64,
}

/// Borrows from the JSON unless the string holds an escape.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
pub(super) struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(default)]
    spec: Spec,
    #[serde(default, borrow)]
    status: Status<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    name: &'a str,
    uid: String,
    resource_version: &'a str,
    creation_timestamp: &'a str,
    deletion_timestamp: Option<&'a str>,
    #[serde(default, borrow)]
    labels: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default, borrow)]
    annotations: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default)]
    finalizers: Vec<String>,
    #[serde(default)]
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status<'a> {
    addresses: Vec<Address>,
    #[serde(borrow)]
    conditions: Vec<RawCondition<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition<'a> {
    #[serde(rename = "type", borrow)]
    kind: Text<'a>,
    #[serde(borrow)]
    status: Text<'a>,
    #[serde(borrow)]
    reason: Text<'a>,
    #[serde(borrow)]
    message: Text<'a>,
}

impl Object<'_> {
    pub fn name(&self) -> &str {
        self.metadata.name
    }

    pub fn version(&self) -> &str {
        self.metadata.resource_version
    }
}

impl Versioned {
    pub fn decode(json: &str) -> anyhow::Result<Self> {
        Self::of(serde_json::from_str(json)?)
    }

    pub(super) fn of(object: Object) -> anyhow::Result<Self> {
        let Object {
            metadata,
            spec,
            status,
        } = object;
        let annotations = metadata.annotations.into_iter().filter(|(key, value)| {
            value.0.len() <= LONGEST_ANNOTATION || key.0.starts_with(OUR_PREFIX)
        });
        let owners = metadata.owner_references.into_iter();
        let deleted = metadata.deletion_timestamp.map(str::parse::<Timestamp>);
        let node = Node {
            name: metadata.name.into(),
            uid: metadata.uid,
            created: metadata.creation_timestamp.parse()?,
            deleted: deleted.transpose()?,
            labels: TextMap::from_iter(metadata.labels),
            annotations: annotations.collect(),
            finalizers: shrunk(metadata.finalizers),
            owner_kinds: shrunk(owners.map(|owner| owner.kind).collect()),
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            pod_cidrs: shrunk(spec.pod_cidrs),
            taints: shrunk(spec.taints),
            ready: status.condition("Ready"),
            network_unavailable: status.condition("NetworkUnavailable"),
            addresses: shrunk(status.addresses),
            class: Class::default(),
        };
        let version = metadata.resource_version.parse()?;
        Ok(Self { node, version })
    }
}

impl Status<'_> {
    fn condition(&self, kind: &str) -> Option<Condition> {
        let found = self.conditions.iter().find(|one| one.kind.0 == kind)?;
        Some(Condition {
            status: match found.status.as_ref() {
                "True" => Some(true),
                "False" => Some(false),
                _ => None,
            },
            reason: found.reason.0.to_string(),
            message: found.message.0.to_string(),
        })
    }
}

fn shrunk<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(version: &str, heartbeat: &str) -> Value {
        json!({
            "metadata": {
                "name": "n", "uid": "u", "resourceVersion": version,
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "annotations": {"quoted": "a \"b\"", "long": "x".repeat(600), "bulkhead.internal/long": "x".repeat(600)},
            },
            "spec": {"providerID": "", "taints": [{"key": "k", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]},
            "status": {
                "images": [{"names": [heartbeat]}],
                "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat}],
            },
        })
    }

    fn decode(object: &Value) -> Versioned {
        Versioned::decode(&object.to_string()).unwrap()
    }

    #[test]
    fn a_heartbeat_changes_only_the_version() {
        let (before, after) = (decode(&object("1", "a")), decode(&object("2", "b")));
        assert_eq!(before.node, after.node);
        assert_eq!((before.version, after.version), (1, 2));
        assert!(after.node.is_ready());
        assert_eq!(after.node.provider_id, None);
    }

    #[test]
    fn taints_are_written_back_as_they_were_read() {
        let object = object("1", "a");
        assert_eq!(json!(decode(&object).node.taints), object["spec"]["taints"]);
    }

    #[test]
    fn long_annotations_of_others_are_dropped() {
        let annotations = decode(&object("1", "a")).node.annotations;
        assert_eq!(annotations.get("quoted"), Some("a \"b\""));
        assert!(annotations.contains_key("bulkhead.internal/long"));
        assert!(!annotations.contains_key("long"));
    }
}
