//! Machines that are drained, stopped and lost.

use anyhow::{Result, ensure};
use bulkhead_lab::NodeExt;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::cluster::{Cluster, wait};
use crate::nodes::{self, wait_gone, wait_joined};
use crate::release::{is_ready, leader, wait_for_pairs};

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// `name` is an opted-in Node that runs the Pod `server`.
pub async fn a_drain_respects_its_budget(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.step("A deleted Node waits for a disruption budget, is drained, and is terminated");
    let cidr = wait_joined(cluster, name).await?;
    let budget = "create pdb server --selector=app=server --min-available=1";
    cluster.kubectl(budget).await?;
    wait_for_finalizer(cluster, name).await?;
    cluster.nodes().delete(name, &Default::default()).await?;
    wait_for_event(cluster, name, "EvictionRefused").await?;
    let pods = cluster.pods("default");
    ensure!(is_ready(&pods.get("server").await?));
    ensure!(cluster.instance_state(name).await? == "running");

    // A second Pod elsewhere satisfies the budget.
    let image = bulkhead_cluster::images::BUSYBOX;
    let spare = format!("run spare --image={image} --labels=app=server");
    cluster.kubectl(&spare).await?;
    wait("the termination", async || {
        ensure!(cluster.instance_state(name).await? != "running");
        Ok(())
    })
    .await?;
    // Only a live kubelet finishes a Pod's deletion so soon, so the drain came first.
    ensure!(pods.get_opt("server").await?.is_none());
    ensure!(is_ready(&pods.get("spare").await?));
    wait_gone(cluster, name, &cidr).await?;
    ensure!(cluster.instance_state(name).await? == "terminated");
    Ok(())
}

pub async fn wait_for_finalizer(cluster: &Cluster, name: &str) -> Result<()> {
    wait("the finalizer", async || {
        ensure!(!cluster.nodes().get(name).await?.finalizers().is_empty());
        Ok(())
    })
    .await
}

async fn wait_for_event(cluster: &Cluster, object: &str, reason: &str) -> Result<()> {
    let events = Api::<Event>::all(cluster.client.clone());
    let fields = format!("involvedObject.name={object},reason={reason}");
    let matching = ListParams::default().fields(&fields);
    wait(&format!("the Event {reason}"), async || {
        ensure!(!events.list(&matching).await?.items.is_empty());
        Ok(())
    })
    .await
}

pub async fn a_stopped_node_stays_and_a_dead_one_goes(cluster: &Cluster) -> Result<()> {
    cluster.step("A dead instance's Node and route go, and a stopped one's stay");
    let workers = nodes::names(cluster, nodes::WORKERS).await?;
    let (stopped, dead) = (&workers[0], &workers[1]);
    let kept_cidr = wait_joined(cluster, stopped).await?;
    let dead_cidr = wait_joined(cluster, dead).await?;
    let uid = cluster.nodes().get(stopped).await?.uid();
    cluster.cloud(&format!("stop {stopped}")).await?;
    cluster.cloud(&format!("terminate {dead}")).await?;

    let wait_for_taint = async |wanted| {
        wait("the shutdown taint to come or go", async || {
            let node = cluster.nodes().get(stopped).await?;
            ensure!(node.has_taint(SHUTDOWN_TAINT) == wanted);
            Ok(())
        })
        .await
    };
    wait_gone(cluster, dead, &dead_cidr).await?;
    wait_for_taint(true).await?;
    ensure!(cluster.routes().await?.contains_key(&kept_cidr));

    cluster.cloud(&format!("start {stopped}")).await?;
    wait_for_taint(false).await?;
    wait_joined(cluster, stopped).await?;
    ensure!(cluster.nodes().get(stopped).await?.uid() == uid);
    Ok(())
}

pub async fn a_lone_control_plane_is_replaced(cluster: &Cluster) -> Result<()> {
    cluster.step("The only control-plane machine is lost, and the Pods reach its replacement");
    let lost = terminate_the_leader(cluster).await?;
    replace(cluster, &lost, 1).await
}

/// A Node whose machine has been terminated.
pub struct Lost {
    name: String,
    cidr: String,
}

pub async fn terminate_the_leader(cluster: &Cluster) -> Result<Lost> {
    let name = leader(cluster).await?;
    let cidr = wait_joined(cluster, &name).await?;
    cluster.cloud(&format!("terminate {name}")).await?;
    Ok(Lost { name, cidr })
}

/// Only a new leader can initialise the new Node and delete the old one.
pub async fn replace(cluster: &Cluster, lost: &Lost, control_planes: usize) -> Result<()> {
    let replacement = cluster.launch("control-plane").await?;
    wait_joined(cluster, &replacement).await?;
    cluster.step("  its replacement has joined");
    wait_gone(cluster, &lost.name, &lost.cidr).await?;
    ensure!(leader(cluster).await? != lost.name);
    wait_for_pairs(cluster, control_planes).await.map(drop)
}
