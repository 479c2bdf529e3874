//! A record of every version of every Node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::Cluster;
use crate::{eventually, until};

#[derive(Clone, Debug)]
pub struct NodeVersion {
    /// Without its images and managed fields.
    pub node: Arc<Node>,
    /// This is its last version.
    pub deleted: bool,
    pub seen_at: Instant,
}

#[derive(Default)]
struct Record {
    versions: Vec<NodeVersion>,
    current: BTreeMap<String, NodeVersion>,
    /// When a listing that is under way began.
    listing_since: Option<Instant>,
    listed: bool,
}

/// Records until it is dropped. Versions can be missed only while the API server restarts.
pub struct NodeHistory {
    record: Arc<Mutex<Record>>,
    _watch: JoinSet<()>,
}

impl Cluster {
    /// Starts from the Nodes as they are now.
    pub async fn record_nodes(&self) -> Result<NodeHistory> {
        let record = Arc::new(Mutex::new(Record::default()));
        let mut events = watcher(self.nodes(), watcher::Config::default()).boxed();
        let mut watch = JoinSet::new();
        let written = record.clone();
        watch.spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => written.lock().apply(event),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        until("the recorder's first listing", || record.lock().listed).await?;
        Ok(NodeHistory {
            record,
            _watch: watch,
        })
    }
}

impl NodeHistory {
    /// In the order in which they were seen.
    pub fn all(&self) -> Vec<NodeVersion> {
        self.record.lock().versions.clone()
    }

    pub fn of(&self, name: &str) -> Vec<NodeVersion> {
        let record = self.record.lock();
        let named = |version: &&NodeVersion| version.node.metadata.name.as_deref() == Some(name);
        record.versions.iter().filter(named).cloned().collect()
    }

    /// The names of the Nodes that were deleted.
    pub fn deleted(&self) -> Vec<String> {
        let record = self.record.lock();
        record
            .versions
            .iter()
            .filter(|v| v.deleted)
            .map(|v| v.node.name_any())
            .collect()
    }

    /// How many Nodes satisfy `condition` now. It costs the API server nothing.
    pub fn count(&self, condition: impl Fn(&Node) -> bool) -> usize {
        self.record
            .lock()
            .current
            .values()
            .filter(|version| condition(&version.node))
            .count()
    }

    pub async fn wait_for_count(
        &self,
        count: usize,
        what: &str,
        condition: impl Fn(&Node) -> bool,
    ) -> Result<()> {
        eventually(&format!("{count} Nodes: {what}"), async || {
            let found = self.count(&condition);
            ensure!(found == count, "there are {found}");
            Ok(())
        })
        .await
    }
}

impl Record {
    fn apply(&mut self, event: Event<Node>) {
        match event {
            Event::Apply(node) | Event::InitApply(node) => self.see(node, false),
            Event::Delete(node) => self.see(node, true),
            Event::Init => self.listing_since = Some(Instant::now()),
            Event::InitDone => {
                let since = self.listing_since.take();
                let unlisted = self
                    .current
                    .values()
                    .filter(|old| Some(old.seen_at) < since);
                for gone in unlisted.map(|old| old.node.clone()).collect::<Vec<_>>() {
                    self.see(Arc::unwrap_or_clone(gone), true);
                }
                self.listed = true;
            }
        }
    }

    fn see(&mut self, mut node: Node, deleted: bool) {
        node.metadata.managed_fields = None;
        if let Some(status) = &mut node.status {
            status.images = None;
        }
        let name = node.name_any();
        let version = NodeVersion {
            node: Arc::new(node),
            deleted,
            seen_at: Instant::now(),
        };
        let old = if deleted {
            self.current.remove(&name)
        } else {
            self.current.insert(name, version.clone())
        };
        let same =
            |old: NodeVersion| old.node.resource_version() == version.node.resource_version();
        if deleted || !old.is_some_and(same) {
            self.versions.push(version);
        }
    }
}
