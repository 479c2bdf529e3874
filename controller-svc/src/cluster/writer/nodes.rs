//! Writes to Nodes. Each succeeds only if the Node is still as the controller saw it.

use std::{sync::Arc, time::Duration};

use bulkhead_decisions::{
    absence::Evidence,
    controllers::node_termination::claim,
    model::{FIELD_MANAGER, Impact, Node, describe},
};
use bulkhead_proto::v1::Instance;
use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    WriteError, Writer,
    patch::{Patch, patches},
    request::{JSON, WRITE_DEADLINE, Write},
    rules::Act,
};

const ATTEMPTS_AGAINST_HEARTBEATS: u32 = 10;
const ABSENCE_HOLDS_FOR: Duration = Duration::from_secs(5);

impl Writer {
    /// Writes what differs between `node` and `wanted`, and returns the Node as it is then.
    pub async fn update_node(&self, node: &Node, wanted: &Node) -> Result<Arc<Node>, WriteError> {
        if is_assignment(node, wanted) {
            return Err(WriteError::Withheld(
                "a providerID or a pod CIDR takes `assign`",
            ));
        }
        self.change(node, wanted, Act::Change).await
    }

    /// As [`Self::update_node`], where `wanted` may have the instance's providerID or prefix.
    pub async fn assign(
        &self,
        node: &Node,
        wanted: &Node,
        instance: &Instance,
    ) -> Result<Arc<Node>, WriteError> {
        match is_assignment(node, wanted) {
            true => self.change(node, wanted, Act::Assign(node, instance)).await,
            false => self.change(node, wanted, Act::Change).await,
        }
    }

    /// Neither a Node that has turned Ready since, nor another of the same name, is deleted. Our
    /// finalizer goes first: with it, the deletion would read as a request to end the machine.
    pub async fn delete_node(
        &self,
        node: &Node,
        evidence: &Evidence,
        read_at: Instant,
    ) -> Result<(), WriteError> {
        let change = format!("delete the Node: {evidence}");
        let reason = format!("it is not Ready, and {evidence}");
        if self.report(Impact::Deletion, node, change, reason) {
            return Ok(());
        }
        let released = claim::released(node, true);
        self.update_node(node, &released).await?;
        let write = Write {
            kind: "node_delete",
            act: Act::DeleteNode(&released),
            uid: &node.uid,
            method: Method::DELETE,
            path: path(node),
            content_type: JSON,
        };
        let deleted = self.send_for_version(&released, &write, |version| {
            // An instance that was absent may show again while the write waits its turn.
            if matches!(evidence, Evidence::Absent { .. }) && read_at.elapsed() > ABSENCE_HOLDS_FOR
            {
                return Err(WriteError::Outdated);
            }
            self.audit("DeleteNode", &node.name, evidence.label());
            Ok(json!({"preconditions": {"uid": node.uid, "resourceVersion": version}}))
        });
        deleted.await?;
        self.count(write.kind, &Ok(()));
        Ok(())
    }

    async fn change(
        &self,
        node: &Node,
        wanted: &Node,
        act: Act<'_>,
    ) -> Result<Arc<Node>, WriteError> {
        if node.unreadable {
            return Err(WriteError::Withheld("the Node cannot be read"));
        }
        if self.is_dry_run() {
            self.report_differences(node, wanted);
            return Ok(Arc::new(wanted.clone()));
        }
        let mut current = Arc::new(node.clone());
        for patch in patches(node, wanted) {
            let patched = self.patch(&current, wanted, patch, act).await;
            current = patched.inspect_err(|error| {
                if let Some(reason) = error.reason() {
                    let advice = "Check the controller's RBAC rules, and any admission policy or \
                                  webhook or other controller for Nodes";
                    let message = format!("Cannot change the Node: {error}. {advice}");
                    self.warn(node, reason, message);
                }
            })?;
        }
        Ok(current)
    }

    async fn patch(
        &self,
        node: &Node,
        wanted: &Node,
        patch: Patch,
        act: Act<'_>,
    ) -> Result<Arc<Node>, WriteError> {
        let (kind, subresource) = match patch.of_status {
            true => ("node_status_patch", "/status"),
            false => ("node_patch", ""),
        };
        // What this patch has yet to do to a Node.
        let lacking = |node: &Node| {
            let (status, rest) = if patch.of_status {
                (wanted, node)
            } else {
                (node, wanted)
            };
            let goal = Node {
                addresses: status.addresses.clone(),
                network_unavailable: status.network_unavailable.clone(),
                ..rest.clone()
            };
            Vec::from_iter(describe(node, &goal).into_iter().map(|(_, change)| change))
        };
        let (series, changes) = ((node.uid.clone(), self.controller, kind), lacking(node));
        self.path.repeats.admit(&series, &changes)?;
        let write = Write {
            kind,
            act,
            uid: &node.uid,
            method: Method::PATCH,
            path: format!("{}{subresource}?fieldManager={FIELD_MANAGER}", path(node)),
            content_type: patch.content_type,
        };
        let answer = self.send_for_version(node, &write, |version| {
            let mut body = patch.body.clone();
            body["metadata"]["resourceVersion"] = version.into();
            Ok(body)
        });
        let patched = self.take_in(&answer.await?)?;
        let left = lacking(&patched);
        let undone = changes.iter().rfind(|change| left.contains(change));
        let result = self.path.repeats.record(series, &changes, undone);
        self.count(kind, &result);
        result.map(|()| patched)
    }

    /// Sends a write with the latest version of the Node, for as long as only heartbeats move that.
    async fn send_for_version(
        &self,
        node: &Node,
        write: &Write<'_>,
        body: impl Fn(String) -> Result<Value, WriteError>,
    ) -> Result<Bytes, WriteError> {
        let version = || match self.path.nodes.get_versioned(&node.name) {
            Some((latest, version)) if *latest == *node => Ok(version.to_string()),
            Some((latest, _)) if latest.uid == node.uid => Err(WriteError::Conflict),
            _ => Err(WriteError::Gone),
        };
        for _ in 0..ATTEMPTS_AGAINST_HEARTBEATS {
            let result = self.send(write, || version().and_then(&body)).await;
            if !matches!(result, Err(WriteError::Conflict)) {
                return result;
            }
            version()?;
            self.read_node(node).await?;
        }
        Err(WriteError::Conflict)
    }

    /// The Node as the API server has it now.
    pub(super) async fn read_node(&self, node: &Node) -> Result<Arc<Node>, WriteError> {
        self.pace.wait().await;
        let _slot = self.path.reads.acquire().await;
        let answer = Box::pin(self.path.api.get(&path(node), WRITE_DEADLINE)).await?;
        let latest = Some(self.take_in(&answer)?).filter(|latest| latest.uid == node.uid);
        latest.ok_or(WriteError::Gone)
    }

    fn take_in(&self, answer: &[u8]) -> Result<Arc<Node>, WriteError> {
        let seen = serde_json::from_slice(answer);
        let seen = seen.map_err(|error| WriteError::Unreachable(format!("bad answer: {error}")))?;
        Ok(self.path.nodes.refresh(seen, self.listing))
    }
}

fn is_assignment(node: &Node, wanted: &Node) -> bool {
    (&node.provider_id, &node.pod_cidrs) != (&wanted.provider_id, &wanted.pod_cidrs)
}

fn path(node: &Node) -> String {
    format!("/api/v1/nodes/{}", node.name)
}
