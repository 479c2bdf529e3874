//! Writes to Pods. The UID keeps each from reaching a successor of the same name.

use http::Method;
use serde_json::json;

use super::{Impact, Kind, Write, WriteError};
use crate::{
    api_server::{JSON, json_bytes},
    framework::Context,
};

impl Context {
    /// A disruption budget's refusal is `Refused` with code 429.
    pub async fn evict_pod(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
    ) -> Result<(), WriteError> {
        let write = || Write {
            kind: Kind::PodEviction,
            method: Method::POST,
            path: format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"),
            content_type: JSON,
            body: json_bytes(&json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": namespace, "name": name},
                "deleteOptions": {"preconditions": {"uid": uid}},
            })),
        };
        self.remove_pod(namespace, name, "evict the Pod", write)
            .await
    }

    pub async fn delete_pod(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
        grace_seconds: i64,
    ) -> Result<(), WriteError> {
        let write = || Write {
            kind: Kind::PodDelete,
            method: Method::DELETE,
            path: format!("/api/v1/namespaces/{namespace}/pods/{name}"),
            content_type: JSON,
            body: json_bytes(
                &json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}),
            ),
        };
        self.remove_pod(namespace, name, "delete the Pod", write)
            .await
    }

    async fn remove_pod(
        &self,
        namespace: &str,
        name: &str,
        change: &str,
        write: impl Fn() -> Write,
    ) -> Result<(), WriteError> {
        if self.is_dry_run() {
            self.report(Impact::Deletion, format!("{namespace}/{name}"), change);
            return Ok(());
        }
        self.send(|| Ok(write())).await.map(drop)
    }
}
