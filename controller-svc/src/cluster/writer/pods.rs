//! Writes to the Pods of a Node that is being drained. The UID keeps each from reaching a
//! successor of the same name.

use bulkhead_decisions::{
    controllers::node_termination::drain::Pod,
    model::{Impact, Node},
};
use bulkhead_proto::v1::Instance;
use http::Method;
use serde_json::json;

use super::{
    Details, WriteError, Writer,
    request::{JSON, Write},
    rules::Act,
};

impl Writer {
    /// Evicts the Pod, or with `grace_seconds` deletes it whatever its disruption budget says. A
    /// budget's refusal is `Refused` with code 429.
    pub async fn remove_pod(
        &self,
        (node, instance): (&Node, &Instance),
        pod: &Pod,
        grace_seconds: Option<i64>,
    ) -> Result<(), WriteError> {
        let (namespace, name) = (&pod.namespace, &pod.name);
        let options =
            json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds});
        let metadata = json!({"namespace": namespace, "name": name});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
        let (kind, verb, method, subresource, body) = match grace_seconds {
            Some(_) => ("pod_delete", "delete", Method::DELETE, "", options),
            None => ("pod_eviction", "evict", Method::POST, "/eviction", eviction),
        };
        let why = format!("Node {} was deleted", node.name);
        let details = Details::new(("pod", &pod.path()), Some(node), &why);
        if self.propose(
            Impact::Deletion,
            &pod.path(),
            format!("{verb} the Pod"),
            details,
        ) {
            return Ok(());
        }
        let write = Write {
            kind,
            act: Act::EndMachine(node, instance),
            uid: &pod.uid,
            method,
            path: format!("/api/v1/namespaces/{namespace}/pods/{name}{subresource}"),
            content_type: JSON,
        };
        let sent = self.send(&write, || {
            self.audit(kind, &pod.path(), &why);
            Ok(body.clone())
        });
        sent.await?;
        self.count(kind, &Ok(()));
        Ok(())
    }
}
