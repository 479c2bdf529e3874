//! `helm upgrade` and `helm rollback`.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bulkhead_cluster::manual::VALUES;

use crate::cluster::Cluster;
use crate::nodes;
use crate::release::wait_for_pairs;

/// The chart and values of the first release. The images are today's in every step.
const RELEASED: &str = "tests/cluster/released";
const OPTIONS: &str = "--namespace kube-system --wait";

pub async fn the_release_upgrades_and_rolls_back(cluster: &Cluster) -> Result<()> {
    cluster.step("The released chart is installed");
    let values = format!("--values {RELEASED}/values/kubeadm.yaml --values {VALUES}");
    let install = format!("install bulkhead {RELEASED}/chart {values} --set replicas=3 {OPTIONS}");
    cluster.helm(&install).await?;
    let released = wait_for_pairs(cluster, 3).await?;

    cluster.step("It is upgraded while Nodes join");
    // The label stands for a new image tag, so that every Pod is replaced.
    let upgrade = "upgrade bulkhead deploy/chart --reuse-values --set podLabels.release=next";
    let upgraded = roll_out_under_joins(cluster, &format!("{upgrade} {OPTIONS}")).await?;
    ensure!(upgraded.is_disjoint(&released), "{upgraded:?}");

    cluster.step("It is rolled back while Nodes join");
    let rolled_back =
        roll_out_under_joins(cluster, &format!("rollback bulkhead {OPTIONS}")).await?;
    ensure!(rolled_back.is_disjoint(&upgraded), "{rolled_back:?}");
    Ok(())
}

/// One worker after another joins for as long as the rollout lasts. Returns the new Pods' names.
async fn roll_out_under_joins(cluster: &Cluster, helm: &str) -> Result<BTreeSet<String>> {
    let done = Cell::new(false);
    let rollout = async {
        cluster.helm(helm).await?;
        let pods = wait_for_pairs(cluster, 3).await?;
        done.set(true);
        anyhow::Ok(pods)
    };
    let joins = async {
        while !done.get() {
            let name = cluster.launch("").await?;
            nodes::wait_joined(cluster, &name).await?;
            cluster.step(&format!("  {name} joined"));
            cluster.cloud(&format!("terminate {name}")).await?;
        }
        Ok(())
    };
    Ok(tokio::try_join!(rollout, joins)?.0)
}

pub async fn daemon_sets_follow_the_control_plane(cluster: &Cluster) -> Result<()> {
    cluster.step("Upgraded to DaemonSets, it reaches a fourth control-plane Node without Helm");
    let values = format!("--values deploy/values/kubeadm.yaml --values {VALUES}");
    let upgrade = format!("upgrade bulkhead deploy/chart {values} --set kind=DaemonSet {OPTIONS}");
    cluster.helm(&upgrade).await?;
    let fourth = cluster.launch("control-plane").await?;
    nodes::wait_joined(cluster, &fourth).await?;
    wait_for_pairs(cluster, 4).await.map(drop)
}

pub async fn a_lone_provider_is_replaced(cluster: &Cluster) -> Result<()> {
    cluster.step("An upgrade replaces a lone provider, and leaves its controller");
    let before = wait_for_pairs(cluster, 1).await?;
    let upgrade = "upgrade bulkhead deploy/chart --reuse-values --set provider.readShare=0.2";
    cluster.helm(&format!("{upgrade} {OPTIONS}")).await?;
    let after = wait_for_pairs(cluster, 1).await?;
    let kept = Vec::from_iter(before.intersection(&after));
    ensure!(
        matches!(kept[..], [pod] if pod.contains("controller")),
        "{kept:?}"
    );
    Ok(())
}
