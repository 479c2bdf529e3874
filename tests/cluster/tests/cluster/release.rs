//! Installing, testing and uninstalling the chart.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bulkhead_cluster::manual;
use bulkhead_lab::NodeExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::{Cluster, wait};
use crate::nodes;

pub async fn bootstraps_from_nothing(cluster: &Cluster, control_planes: usize) -> Result<()> {
    cluster.step("The manual's command installs with no Pod network, Service or DNS");
    let bare = cluster.nodes().list(&Default::default()).await?.items;
    ensure!(bare.len() > control_planes);
    for node in &bare {
        ensure!(node.is_uninitialized() && node.provider_id().is_none());
        ensure!(node.addresses().iter().all(|(kind, _)| *kind == "Hostname"));
        ensure!(node.condition_status("Ready") == Some("False"));
    }

    let install = manual::helm_install()?;
    ensure!(!install.concat().contains("replicas"), "{install:?}");
    cluster.run("helm", install.iter().map(|a| &**a)).await?;
    wait_for_pairs(cluster, control_planes).await?;
    for node in &bare {
        nodes::wait_joined(cluster, &node.name_any()).await?;
    }
    Ok(())
}

pub async fn helm_test_passes(cluster: &Cluster) -> Result<()> {
    cluster.step("helm test runs doctor");
    let test = manual::arguments("helm test ")?;
    let report = cluster.run("helm", test.iter().map(|a| &**a)).await?;
    ensure!(report.contains("ec2:CreateRoute: allowed"), "{report}");
    Ok(())
}

pub async fn uninstalling_frees_the_lease(cluster: &Cluster) -> Result<()> {
    cluster.step("helm uninstall frees the Lease, and leaves Nodes and routes");
    leader(cluster).await?;
    let (routes, names) = (cluster.routes().await?, nodes::names(cluster, "").await?);
    cluster
        .helm("uninstall bulkhead --namespace kube-system")
        .await?;
    wait("the Pods to go", async || {
        let left = Vec::from_iter(pods(cluster).await?.iter().map(Pod::name_any));
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await?;
    // One that had merely expired would still name its holder.
    let holder = lease(cluster).await?.holder_identity.unwrap_or_default();
    ensure!(holder.is_empty(), "{holder} still holds the Lease");
    ensure!(cluster.routes().await? == routes && nodes::names(cluster, "").await? == names);
    Ok(())
}

async fn lease(cluster: &Cluster) -> Result<LeaseSpec> {
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    let lease = leases.get("cloud-controller-manager").await?;
    Ok(lease.spec.unwrap_or_default())
}

/// The Node whose controller holds the Lease.
pub async fn leader(cluster: &Cluster) -> Result<String> {
    wait("a leader on a control-plane Node", async || {
        let holder = lease(cluster).await?.holder_identity.unwrap_or_default();
        let names = nodes::names(cluster, nodes::CONTROL_PLANES).await?;
        let name = names.into_iter().find(|name| holder.starts_with(name));
        name.with_context(|| format!("the holder is {holder:?}"))
    })
    .await
}

/// Both services' Pods, but for those of deleted Nodes, which Kubernetes collects a minute later.
async fn pods(cluster: &Cluster) -> Result<Vec<Pod>> {
    let ours = ListParams::default().labels(
        "app.kubernetes.io/instance=bulkhead,app.kubernetes.io/component in (controller,provider)",
    );
    let names = nodes::names(cluster, "").await?;
    let mut pods = cluster.pods("kube-system").list(&ours).await?.items;
    pods.retain(|pod| node_of(pod).is_none_or(|node| names.contains(&node)));
    Ok(pods)
}

fn node_of(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

pub fn is_ready(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|s| &s.conditions).flatten();
    let mut ready = conditions.filter(|condition| condition.type_ == "Ready");
    pod.metadata.deletion_timestamp.is_none() && ready.any(|c| c.status == "True")
}

/// Waits until each of `count` control-plane Nodes has a ready pair, and there is no other Pod,
/// such as a Pending one. Fails if a container has crashed. Returns the Pods' names.
pub async fn wait_for_pairs(cluster: &Cluster, count: usize) -> Result<BTreeSet<String>> {
    let pods = wait(&format!("{count} ready pair(s)"), async || {
        let pods = pods(cluster).await?;
        for pod in &pods {
            ensure!(is_ready(pod), "{} is not ready", pod.name_any());
        }
        let mut places = Vec::from_iter(pods.iter().filter_map(node_of));
        places.sort();
        let names = nodes::names(cluster, nodes::CONTROL_PLANES).await?;
        let wanted = Vec::from_iter(names.iter().flat_map(|name| [name.clone(), name.clone()]));
        ensure!(names.len() == count && places == wanted, "on {places:?}");
        Ok(pods)
    })
    .await?;
    for pod in &pods {
        let status = &json!(pod.status)["containerStatuses"][0];
        ensure!(status["restartCount"] == 0, "{}: {status}", pod.name_any());
    }
    Ok(pods.iter().map(Pod::name_any).collect())
}
