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
    Versioned::from_json(&object.to_string()).unwrap()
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
