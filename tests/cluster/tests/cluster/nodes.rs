//! Waiting for Nodes to come and go.

use anyhow::{Context, Result, ensure};
use bulkhead_lab::NodeExt;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::cluster::{Cluster, wait};

pub const WORKERS: &str = "!node-role.kubernetes.io/control-plane";
pub const CONTROL_PLANES: &str = "node-role.kubernetes.io/control-plane";

pub async fn names(cluster: &Cluster, selector: &str) -> Result<Vec<String>> {
    let selected = ListParams::default().labels(selector);
    let nodes = cluster.nodes().list(&selected).await?;
    Ok(nodes.iter().map(ResourceExt::name_any).collect())
}

/// Waits until the Node is initialised, Ready and routed to. Returns its pod CIDR.
pub async fn wait_joined(cluster: &Cluster, name: &str) -> Result<String> {
    wait(&format!("{name} to join"), async || {
        let node = cluster.nodes().get(name).await?;
        ensure!(node.has_joined(), "it is not initialised");
        ensure!(node.condition_status("Ready") == Some("True"));
        ensure!(node.condition_status("NetworkUnavailable") == Some("False"));
        let cidr = node.pod_cidrs().first().context("no pod CIDR")?.to_string();
        let routes = cluster.routes().await?;
        let routed = routes.get(&cidr).is_some_and(|target| target == name);
        ensure!(routed, "{cidr} is not its in {routes:?}");
        Ok(cidr)
    })
    .await
}

pub async fn wait_gone(cluster: &Cluster, name: &str, cidr: &str) -> Result<()> {
    wait(&format!("{name} and its route to go"), async || {
        let node = cluster.nodes().get_opt(name).await?;
        ensure!(node.is_none(), "the Node is there");
        ensure!(!cluster.routes().await?.contains_key(cidr));
        Ok(())
    })
    .await
}
