//! Playing the kubelet, and looking at Nodes and their Events.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Node};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Api;
use kube::api::{ListParams, Patch};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicI64, Ordering};

use super::Cluster;
use crate::node::{condition, readiness};
use crate::{NodeExt, eventually};

const PARALLEL_CREATES: usize = 16;

impl Cluster {
    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client())
    }

    pub async fn create(&self, node: impl Into<Node>) -> Result<Node> {
        Ok(self
            .nodes()
            .create(&Default::default(), &node.into())
            .await?)
    }

    pub async fn create_all(&self, nodes: impl IntoIterator<Item = impl Into<Node>>) -> Result<()> {
        let creates = stream::iter(nodes).map(|node| self.create(node));
        creates
            .buffer_unordered(PARALLEL_CREATES)
            .map_ok(drop)
            .try_collect()
            .await
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        self.nodes()
            .get(name)
            .await
            .with_context(|| format!("cannot get Node {name}"))
    }

    pub async fn has_node(&self, name: &str) -> Result<bool> {
        Ok(self.nodes().get_opt(name).await?.is_some())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.nodes().delete(name, &Default::default()).await?;
        Ok(())
    }

    /// A JSON merge patch of the Node's metadata or spec.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<Node> {
        Ok(self
            .nodes()
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await?)
    }

    pub async fn set_ready(&self, name: &str, ready: bool) -> Result<Node> {
        let (status, reason) = readiness(ready);
        self.set_condition(name, "Ready", status, reason).await
    }

    pub async fn set_condition(
        &self,
        name: &str,
        kind: &str,
        status: &str,
        reason: &str,
    ) -> Result<Node> {
        self.patch_condition(name, json!(condition(kind, status, reason)))
            .await
    }

    /// Makes a new version of the Node in which only Ready's heartbeat time differs.
    pub async fn heartbeat(&self, name: &str) -> Result<Node> {
        // The time has whole seconds, and a write that changes nothing makes no version.
        static BEATS: AtomicI64 = AtomicI64::new(1);
        let ahead = SignedDuration::from_secs(BEATS.fetch_add(1, Ordering::Relaxed));
        let time = Timestamp::now().checked_add(ahead)?.to_string();
        self.patch_condition(name, json!({ "type": "Ready", "lastHeartbeatTime": time }))
            .await
    }

    async fn patch_condition(&self, name: &str, condition: Value) -> Result<Node> {
        let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
        Ok(self
            .nodes()
            .patch_status(name, &Default::default(), &patch)
            .await?)
    }

    /// Waits until the Node satisfies `condition`, and returns that version.
    pub async fn wait_for(
        &self,
        name: &str,
        what: &str,
        condition: impl Fn(&Node) -> bool,
    ) -> Result<Node> {
        eventually(&format!("Node {name}: {what}"), async || {
            let mut node = self.node(name).await?;
            node.metadata.managed_fields = None;
            ensure!(condition(&node), "it is {}", json!(node));
            Ok(node)
        })
        .await
    }

    pub async fn wait_joined(&self, name: &str) -> Result<Node> {
        self.wait_for(name, "joined", Node::has_joined).await
    }

    pub async fn wait_deleted(&self, name: &str) -> Result<()> {
        eventually(&format!("Node {name} to be deleted"), async || {
            ensure!(!self.has_node(name).await?, "it is still there");
            Ok(())
        })
        .await
    }

    /// The Events about Nodes and Pods, in every namespace.
    pub async fn all_events(&self) -> Result<Vec<Event>> {
        let fields = "involvedObject.kind!=ServiceCIDR,involvedObject.kind!=Service";
        self.list_events(fields).await
    }

    /// The Events about objects called `name`.
    pub async fn events(&self, name: &str) -> Result<Vec<Event>> {
        self.list_events(&format!("involvedObject.name={name}"))
            .await
    }

    async fn list_events(&self, fields: &str) -> Result<Vec<Event>> {
        Ok(Api::all(self.client())
            .list(&ListParams::default().fields(fields))
            .await?
            .items)
    }

    pub async fn wait_for_event(&self, name: &str, reason: &str) -> Result<Event> {
        eventually(&format!("an Event {reason} about {name}"), async || {
            let events = self.events(name).await?;
            let found = events
                .iter()
                .find(|event| event.reason.as_deref() == Some(reason));
            found.cloned().with_context(|| {
                let others: Vec<_> = events.iter().map(|e| (&e.reason, &e.message)).collect();
                format!("there are only {others:?}")
            })
        })
        .await
    }
}
