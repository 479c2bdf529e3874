//! Reads a Node's JSON, skipping all that no controller needs. A part that cannot be read makes
//! the Node unreadable and fails nothing: it still claims its instance and its pod CIDRs.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Address, Condition, Node, Taint, TextMap, label_authors::ManagedFields};

/// A longer value, such as kubectl's copy of the whole object, is replaced by its size.
const LONGEST_ANNOTATION: usize = 512;
/// Annotations that start with one of these are lists that a controller reads whole.
const KEPT_WHOLE: [&str; 2] = ["bulkhead.internal/", "cluster.x-k8s.io/labels-from-machine"];

/// A Node, not yet classed, and its `resourceVersion`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
pub struct Versioned {
    pub node: Node,
    pub version: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Part<T> {
    Read(T),
    Unreadable(IgnoredAny),
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: String,
    deletion_timestamp: Option<String>,
    labels: Option<Part<TextMap>>,
    annotations: Option<Part<TextMap>>,
    finalizers: Option<Part<Vec<String>>>,
    owner_references: Option<Part<Vec<Owner>>>,
    /// Not a `Part`, which would copy it whole. The API server writes it.
    managed_fields: Option<Vec<ManagedFields>>,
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
    taints: Option<Part<Vec<Taint>>>,
}

#[derive(Default, Deserialize)]
struct Status {
    addresses: Option<Part<Vec<Address>>>,
    conditions: Option<Part<Vec<RawCondition>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl From<Object> for Versioned {
    fn from(object: Object) -> Self {
        let (meta, spec, status) = (object.metadata, object.spec, object.status);
        let mut unreadable = false;
        let flaw = &mut unreadable;
        let conditions = read(status.conditions, flaw);
        let owners = read(meta.owner_references, flaw).into_iter();
        let node = Node {
            name: meta.name.into(),
            uid: meta.uid,
            created: parse::<Timestamp>(&meta.creation_timestamp, flaw),
            deleted: meta.deletion_timestamp.map(|time| parse(&time, flaw)),
            labels: read(meta.labels, flaw),
            instance_type_overridden: (meta.managed_fields.iter().flatten())
                .any(ManagedFields::overrides_instance_type),
            annotations: shortened(read(meta.annotations, flaw)),
            finalizers: read(meta.finalizers, flaw),
            owner_kinds: owners.map(|owner| owner.kind).collect(),
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            pod_cidrs: spec.pod_cidrs,
            taints: read(spec.taints, flaw),
            addresses: read(status.addresses, flaw),
            ready: condition(&conditions, "Ready"),
            network_unavailable: condition(&conditions, "NetworkUnavailable"),
            ..Node::default()
        };
        let version = parse(&meta.resource_version, flaw);
        let node = Node { unreadable, ..node };
        Self { node, version }
    }
}

pub(super) fn read<T: Default>(part: Option<Part<T>>, unreadable: &mut bool) -> T {
    *unreadable |= matches!(part, Some(Part::Unreadable(_)));
    match part {
        Some(Part::Read(value)) => value,
        Some(Part::Unreadable(_)) | None => T::default(),
    }
}

pub(super) fn parse<T: Default + std::str::FromStr>(text: &str, unreadable: &mut bool) -> T {
    let parsed = text.parse();
    *unreadable |= parsed.is_err();
    parsed.unwrap_or_default()
}

fn shortened(annotations: TextMap) -> TextMap {
    let entries = annotations.iter().map(|(key, value)| match value.len() {
        size if size > LONGEST_ANNOTATION && !KEPT_WHOLE.iter().any(|it| key.starts_with(it)) => (
            key,
            format!("({size} bytes; the limit is {LONGEST_ANNOTATION})"),
        ),
        _ => (key, value.to_owned()),
    });
    entries.collect()
}

fn condition(all: &[RawCondition], kind: &str) -> Option<Condition> {
    let found = all.iter().find(|one| one.r#type == kind)?;
    Some(Condition {
        status: match found.status.as_str() {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        },
        reason: found.reason.clone(),
        message: found.message.clone(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(version: &str, heartbeat: &str) -> Value {
        let long = "x".repeat(600);
        json!({
            "metadata": {
                "name": "n", "uid": "u", "resourceVersion": version,
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "annotations": {"quoted": "a \"b\"", "long": long, KEPT_WHOLE[1]: long},
            },
            "spec": {
                "providerID": "test://m1",
                "podCIDRs": ["10.0.0.0/24"],
                "taints": [{"key": "k", "effect": "NoExecute", "timeAdded": "10000-01-01T04:59:59Z"}],
            },
            "status": {
                "images": [{"names": [heartbeat]}],
                "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat}],
            },
        })
    }

    fn decode(object: &Value) -> Versioned {
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_heartbeat_changes_only_the_version() {
        let (before, after) = (decode(&object("1", "a")), decode(&object("2", "b")));
        assert_eq!(before.node, after.node);
        assert_eq!((before.version, after.version), (1, 2));
        assert!(after.node.is_ready() && !after.node.unreadable);
    }

    #[test]
    fn taints_are_written_back_as_they_were_read() {
        let object = object("1", "a");
        assert_eq!(json!(decode(&object).node.taints), object["spec"]["taints"]);
    }

    #[test]
    fn a_long_annotation_keeps_its_key_and_tells_its_size_unless_it_is_read_whole() {
        let annotations = decode(&object("1", "a")).node.annotations;
        assert_eq!(annotations.get("quoted"), Some("a \"b\""));
        assert_eq!(
            annotations.get("long"),
            Some("(600 bytes; the limit is 512)")
        );
        assert_eq!(annotations.get(KEPT_WHOLE[1]).unwrap().len(), 600);
    }

    #[test]
    fn an_unreadable_node_keeps_its_claims() {
        for (part, value) in [
            ("/spec/taints", json!(7)),
            ("/status/conditions", json!([{"type": 7}])),
            ("/metadata/annotations", json!([])),
            (
                "/metadata/creationTimestamp",
                json!("10000-01-01T00:00:00Z"),
            ),
        ] {
            let mut object = object("1", "a");
            *object.pointer_mut(part).unwrap() = value;
            let node = decode(&object).node;
            assert!(node.unreadable, "{part}");
            assert_eq!(node.provider_id.as_deref(), Some("test://m1"));
            assert_eq!(node.pod_cidrs, ["10.0.0.0/24"]);
        }
    }
}
