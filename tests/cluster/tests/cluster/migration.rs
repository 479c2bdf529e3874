//! The hand-over from upstream, the diagnosis of a Node and the rollback, each by the manual's own
//! commands, typed on the control-plane machine.

use std::fs;

use anyhow::{Context, Result, ensure};
use bulkhead_cluster::manual;
use bulkhead_lab::{NodeExt, workspace_root};

use crate::cluster::{Cluster, wait};
use crate::nodes;

const PAGE: &str = "migrating.md";
/// The label of a Node whose instance has every tag.
const TAGGED: &str = "k8s.io/cloud-provider-aws";

pub async fn follows_the_manual(cluster: &Cluster) -> Result<()> {
    cluster.step("Upstream runs the cluster");
    let machine = &nodes::names(cluster, nodes::CONTROL_PLANES)
        .await?
        .remove(0);
    start_upstream(cluster).await?;
    wait_served(cluster, machine).await?;
    let routes = cluster.routes().await?;

    cluster.step("migrate plans the switch, and prints the manual's commands");
    let mut plan = String::new();
    for command in manual::commands(PAGE, "1. Plan")? {
        plan += &cluster.on(machine, &command).await?;
    }
    println!("{plan}");
    let hand_over = manual::commands(PAGE, "2. Hand over")?;
    let rollback = manual::commands(PAGE, "Rolling back")?;
    let is_command = |line: &&str| line.starts_with("helm ") || line.starts_with("kubectl ");
    let printed = Vec::from_iter(plan.lines().filter(is_command));
    ensure!(
        printed == [&hand_over[..], &rollback].concat(),
        "the manual differs"
    );
    let releases = cluster.helm("list --all-namespaces --short").await?;
    ensure!(releases.is_empty() && cluster.routes().await? == routes);

    cluster.step("After the hand-over, a new Node is initialised, routed to and tagged");
    let (leads, changes) = hand_over.split_last().context("no commands")?;
    for command in changes {
        let nobody_leads = cluster.on(machine, leads).await.is_err();
        ensure!(
            nobody_leads || command.contains(" wait "),
            "it led beside upstream"
        );
        cluster.on(machine, command).await?;
    }
    wait("Bulkhead to lead", async || {
        cluster.on(machine, leads).await
    })
    .await?;
    ensure!(pods_of(cluster, "k8s-app").await?.is_empty());
    ensure!(cluster.routes().await? == routes);
    let worker = cluster.launch("").await?;
    wait_served(cluster, &worker).await?;
    cluster.ensure_policies_sufficed().await?;

    diagnoses_a_denied_route(cluster, machine, &worker).await?;

    cluster.step("After the rollback, upstream serves a new Node");
    for command in &rollback {
        cluster.on(machine, command).await?;
    }
    wait("Bulkhead's Pods to go", async || {
        let left = pods_of(cluster, "app.kubernetes.io/instance=bulkhead").await?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })
    .await?;
    wait_served(cluster, &cluster.launch("").await?).await
}

async fn start_upstream(cluster: &Cluster) -> Result<()> {
    let manifest = fs::read_to_string(workspace_root().join("tests/cluster/files/upstream.yaml"))?;
    let file = cluster.dir.join("upstream.yaml");
    fs::write(
        &file,
        manifest.replace("VERSION", env!("CARGO_PKG_VERSION")),
    )?;
    let apply = ["apply", "--filename", file.to_str().context("not UTF-8")?];
    cluster.run("kubectl", apply).await.map(drop)
}

async fn pods_of(cluster: &Cluster, selector: &str) -> Result<String> {
    let line = format!("get pods -n kube-system -o name -l {selector}");
    cluster.kubectl(&line).await
}

/// Waits until each of upstream's duties is done for the Node.
async fn wait_served(cluster: &Cluster, name: &str) -> Result<()> {
    nodes::wait_joined(cluster, name).await?;
    wait(&format!("{name}'s instance to be tagged"), async || {
        ensure!(cluster.nodes().get(name).await?.label(TAGGED).is_some());
        Ok(())
    })
    .await
}

async fn diagnoses_a_denied_route(cluster: &Cluster, machine: &str, worker: &str) -> Result<()> {
    cluster.step("Each of troubleshooting's first commands passes, and then names a denied action");
    let commands = manual::commands("troubleshooting.md", "Troubleshooting")?;
    let commands = Vec::from_iter(commands.iter().map(|it| it.replace("NAME", worker)));
    for command in &commands {
        cluster.on(machine, command).await?;
    }
    let cidr = nodes::wait_joined(cluster, worker).await?;
    cluster.cloud("deny CreateRoute").await?;
    cluster.cloud(&format!("delete-route {cidr}")).await?;
    for command in &commands {
        wait(&format!("`{command}` to name the cause"), async || {
            // A failure's text holds what the command wrote.
            let said = cluster.on(machine, command).await;
            let said = said.unwrap_or_else(|error| error.to_string());
            let names_it = |line: &str| line.contains("CreateRoute") && !line.contains("allowed");
            ensure!(
                said.replace("FailedToCreateRoute", "")
                    .lines()
                    .any(names_it),
                "{said}"
            );
            Ok(())
        })
        .await?;
    }
    cluster.cloud("allow CreateRoute").await?;
    nodes::wait_joined(cluster, worker).await.map(drop)
}
