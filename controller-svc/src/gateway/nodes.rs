//! Writes to Nodes. Each succeeds only if the Node is still as the controller saw it.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use serde_json::json;

use super::{
    Impact, Kind, WRITE_DEADLINE, Write, WriteError,
    patch::{describe, patches},
};
use crate::{
    api_server::{Encoded, JSON, json_bytes},
    framework::Context,
    node::{Node, Versioned},
};

const ATTEMPTS_AGAINST_HEARTBEATS: u32 = 10;

impl Context {
    /// Writes what differs between `node` and `wanted`, and returns the Node as it is then.
    pub async fn update_node(&self, node: &Node, wanted: &Node) -> Result<Arc<Node>, WriteError> {
        if self.is_dry_run() {
            for (impact, change) in describe(node, wanted) {
                self.report(impact, &node.name, change);
            }
            return Ok(Arc::new(wanted.clone()));
        }
        let mut current = Arc::new(node.clone());
        for patch in patches(node, wanted) {
            let (kind, subresource) = match patch.of_status {
                true => (Kind::NodeStatusPatch, "/status"),
                false => (Kind::NodePatch, ""),
            };
            let mut body = patch.body;
            let write = |version: u64| {
                body["metadata"]["resourceVersion"] = version.to_string().into();
                Write {
                    kind,
                    method: Method::PATCH,
                    path: format!("{}{subresource}?fieldManager=bulkhead", path(node)),
                    content_type: patch.content_type,
                    body: json_bytes(&body),
                }
            };
            let answer = self.guarded(&current, write).await?;
            current = self.take_in(answer)?;
        }
        Ok(current)
    }

    /// Neither a Node that has turned Ready since, nor another of the same name, is deleted.
    pub async fn delete_node(&self, node: &Node, why: &str) -> Result<(), WriteError> {
        if self.is_dry_run() {
            self.report(
                Impact::Deletion,
                &node.name,
                format!("delete the Node: {why}"),
            );
            return Ok(());
        }
        let write = |version: u64| Write {
            kind: Kind::NodeDelete,
            method: Method::DELETE,
            path: path(node),
            content_type: JSON,
            body: json_bytes(
                &json!({"preconditions": {"uid": node.uid, "resourceVersion": version.to_string()}}),
            ),
        };
        self.guarded(node, write).await.map(drop)
    }

    /// Sends a write with the latest version of the Node, for as long as only heartbeats move that.
    async fn guarded(
        &self,
        node: &Node,
        mut write: impl FnMut(u64) -> Write,
    ) -> Result<Bytes, WriteError> {
        let version = || match self.nodes.get_versioned(&node.name) {
            Some((latest, version)) if *latest == *node => Ok(version),
            Some((latest, _)) if latest.uid == node.uid => Err(WriteError::Conflict),
            _ => Err(WriteError::Gone),
        };
        for _ in 0..ATTEMPTS_AGAINST_HEARTBEATS {
            let result = self.send(|| version().map(&mut write)).await;
            if !matches!(result, Err(WriteError::Conflict)) {
                return result;
            }
            version()?;
            self.pace.wait().await;
            let _slot = self.gateway.slots.acquire().await;
            let latest = self.gateway.api.get(&path(node), WRITE_DEADLINE).await?;
            if self.take_in(latest)?.uid != node.uid {
                return Err(WriteError::Gone);
            }
        }
        Err(WriteError::Conflict)
    }

    fn take_in(&self, answer: Bytes) -> Result<Arc<Node>, WriteError> {
        let seen = Encoded::within(answer).and_then(|object| Versioned::decode(&object));
        let seen = seen.map_err(|error| WriteError::Unreachable(format!("bad answer: {error}")))?;
        Ok(self.nodes.refresh(seen))
    }
}

fn path(node: &Node) -> String {
    format!("/api/v1/nodes/{}", node.name)
}
