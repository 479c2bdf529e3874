//! The patches that turn a Node into what it should be.

use bulkhead_decisions::model::{Node, condition_status, differences};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

pub(super) const MERGE: &str = "application/merge-patch+json";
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
    if wanted.network_unavailable != node.network_unavailable {
        let now = format!("{:.0}", Timestamp::now());
        body["status"]["conditions"] = match &wanted.network_unavailable {
            Some(condition) => json!([{
                "type": "NetworkUnavailable",
                "status": condition_status(condition.status),
                "reason": condition.reason,
                "message": condition.message,
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }]),
            None => json!([{"type": "NetworkUnavailable", "$patch": "delete"}]),
        };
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
    for (field, old, new) in [
        ("labels", &node.labels, &wanted.labels),
        ("annotations", &node.annotations, &wanted.annotations),
    ] {
        let entry = |(key, value): (&str, Option<&str>)| (key.to_owned(), json!(value));
        let changes: Map<_, _> = differences(old, new).map(entry).collect();
        if !changes.is_empty() {
            body["metadata"][field] = changes.into();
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

#[cfg(test)]
mod tests {
    use bulkhead_decisions::model::{Address, describe};

    use super::*;

    #[test]
    fn only_differences_are_sent_and_the_status_goes_first() {
        let mut node = Node::named("n").tainted();
        node.labels = [("kept", "1"), ("dropped", "1")].into_iter().collect();
        assert_eq!(patches(&node, &node).count(), 0);

        let mut wanted = Node::named("n");
        wanted
            .addresses
            .push(Address::new("InternalIP", "10.0.0.1"));
        wanted.labels = [("kept", "1"), ("added", "")].into_iter().collect();
        let bodies: Vec<_> = patches(&node, &wanted).map(|patch| patch.body).collect();
        let status = json!({"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]});
        let metadata = json!({"labels": {"added": "", "dropped": null}});
        let main = json!({"metadata": metadata, "spec": {"taints": []}});
        assert_eq!(bodies, [json!({"status": status}), main]);
        assert_eq!(describe(&node, &wanted).len(), 4);
    }
}
