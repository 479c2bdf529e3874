//! `cloud-node`: Nodes join through the provider, and keep their addresses.

mod blocked;
mod faults;
mod foreign;
mod joining;
mod resize;
mod scale;
mod tracing;

use anyhow::{Result, ensure};
use bulkhead_lab::{Cluster, NodeExt, NodeHistory, eventually};

/// No version of these Nodes was schedulable without its providerID and addresses.
fn assert_never_half_initialized(history: &NodeHistory) {
    for version in history.all() {
        let node = &version.node;
        assert!(node.is_uninitialized() || node.has_joined(), "{node:?}");
    }
}

/// The resources that successful writes to the Node went to, once there have been `count`.
async fn writes_to(cluster: &Cluster, name: &str, count: usize) -> Result<Vec<String>> {
    eventually("the writes to be logged", async || {
        let writes = cluster.writes_to(name)?.into_iter();
        let made = writes.filter(|write| write.succeeded());
        let resources: Vec<_> = made.map(|write| write.resource).collect();
        ensure!(resources.len() >= count, "there are only {resources:?}");
        Ok(resources)
    })
    .await
}
