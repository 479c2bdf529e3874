//! Real packets between Pods.

use anyhow::{Context, Result, ensure};
use bulkhead_cluster::images::BUSYBOX;
use serde_json::{from_value, json};

use crate::cluster::{Cluster, wait};
use crate::nodes;
use crate::release::is_ready;

/// Lets node-termination terminate an instance.
pub const OPTED_IN: &str = "bulkhead.internal/terminate-on-delete=true";

/// A Pod that serves its own name over HTTP.
pub struct WebPod {
    name: &'static str,
    address: String,
}

impl WebPod {
    /// Goes through the scheduler, so it waits for the Node's taints to go.
    pub async fn start(cluster: &Cluster, name: &'static str, node: &str) -> Result<Self> {
        let script = "trap exit TERM; httpd -h /etc; sleep infinity & wait";
        let pod = json!({
            "metadata": { "name": name, "labels": { "app": name } },
            "spec": {
                "nodeSelector": { "kubernetes.io/hostname": node },
                "containers": [{ "name": "web", "image": BUSYBOX, "command": ["sh", "-c", script] }],
            },
        });
        let pods = cluster.pods("default");
        pods.create(&Default::default(), &from_value(pod)?).await?;
        let address = wait(&format!("the Pod {name} to run"), async || {
            let pod = pods.get(name).await?;
            ensure!(is_ready(&pod), "{:?}", pod.status);
            pod.status.and_then(|s| s.pod_ip).context("no address")
        })
        .await?;
        Ok(Self { name, address })
    }

    /// What `address` answers, if anything. A failure of `kubectl exec` is an error.
    async fn ask(&self, cluster: &Cluster, address: &str) -> Result<Option<String>> {
        let script = format!("timeout 3 wget -qO- http://{address}/hostname || true");
        let args = ["exec", self.name, "--", "sh", "-c", &script];
        let answer = cluster.run("kubectl", args).await?.trim().to_owned();
        Ok((!answer.is_empty()).then_some(answer))
    }

    async fn wait_to_reach(&self, cluster: &Cluster, other: &Self, address: &str) -> Result<()> {
        wait(&format!("{} to reach {address}", self.name), async || {
            let answer = self.ask(cluster, address).await?;
            ensure!(answer.as_deref() == Some(other.name), "it got {answer:?}");
            Ok(())
        })
        .await
    }
}

/// Returns the new Node's name. The Pod `server` stays on it.
pub async fn a_pod_reaches_a_node_that_has_just_joined(cluster: &Cluster) -> Result<String> {
    cluster.step("A Pod reaches a Pod on a Node that has just joined, also through a Service");
    let old = nodes::names(cluster, nodes::WORKERS).await?.remove(0);
    let new = cluster.launch(OPTED_IN).await?;
    let (client, server) = tokio::try_join!(
        WebPod::start(cluster, "client", &old),
        WebPod::start(cluster, "server", &new)
    )?;
    client
        .wait_to_reach(cluster, &server, &server.address)
        .await?;

    cluster.kubectl("expose pod server --port=80").await?;
    let address = cluster
        .services()
        .get("server")
        .await?
        .spec
        .and_then(|s| s.cluster_ip);
    let address = address.context("the Service has no address")?;
    client.wait_to_reach(cluster, &server, &address).await?;
    Ok(new)
}

pub async fn packets_need_the_route_and_no_check(cluster: &Cluster) -> Result<()> {
    cluster.step("No packet arrives without the route, or with the source/destination check");
    let old = nodes::names(cluster, nodes::WORKERS).await?.remove(0);
    let new = cluster.launch("").await?;
    let (near, far) = tokio::try_join!(
        WebPod::start(cluster, "near", &old),
        WebPod::start(cluster, "far", &new)
    )?;
    let cidr = nodes::wait_joined(cluster, &new).await?;
    near.wait_to_reach(cluster, &far, &far.address).await?;

    // Each denial keeps the route controller from undoing the change.
    cluster.cloud("deny ModifyInstanceAttribute").await?;
    let check = format!("source-dest-check {new}");
    cluster.cloud(&format!("{check} on")).await?;
    ensure!(near.ask(cluster, &far.address).await?.is_none());
    cluster.cloud(&format!("{check} off")).await?;
    cluster.cloud("allow ModifyInstanceAttribute").await?;
    near.wait_to_reach(cluster, &far, &far.address).await?;

    cluster.cloud("deny CreateRoute").await?;
    cluster.cloud(&format!("delete-route {cidr}")).await?;
    ensure!(near.ask(cluster, &far.address).await?.is_none());
    // The controller puts the route back.
    cluster.cloud("allow CreateRoute").await?;
    near.wait_to_reach(cluster, &far, &far.address).await
}
