//! The product as it is deployed, driven as a person would: through `cargo xtask cluster`'s console,
//! its kubeconfig, helm and kubectl. A cluster is dear, so each test tells a story in several steps.

mod cluster;
mod load_balancers;
mod machines;
mod migration;
mod network;
mod nodes;
mod release;
mod rollouts;
mod traces;
mod traffic;

use std::process::Command;

use anyhow::{Result, ensure};
use bulkhead_lab::{binary, run};

use cluster::Cluster;
use traces::Traces;

#[tokio::test]
async fn three_control_planes_from_bootstrap_to_rollback() -> Result<()> {
    let mut traces = Traces::before()?;
    let cluster = Cluster::start("three", &["--control-planes=3", "--no-install"]).await?;
    let story = async {
        release::bootstraps_from_nothing(&cluster, 3).await?;
        load_balancers::no_request_is_lost(&cluster).await?;
        release::uninstalling_frees_the_lease(&cluster).await?;
        rollouts::the_release_upgrades_and_rolls_back(&cluster).await?;
        rollouts::daemon_sets_follow_the_control_plane(&cluster).await?;
        cluster.ensure_policies_sufficed().await
    };
    cluster.tell(story).await?;

    traces.note(&cluster)?;
    cluster.quit().await?;
    traces.ensure_gone()
}

#[tokio::test]
async fn one_control_plane_from_bootstrap_to_sigkill() -> Result<()> {
    let mut traces = Traces::before()?;
    let cluster = Cluster::start("one", &[]).await?;
    let story = async {
        cluster.step("The command's own installation fits one Node");
        release::wait_for_pairs(&cluster, 1).await?;
        let worker = network::a_pod_reaches_a_node_that_has_just_joined(&cluster).await?;
        release::helm_test_passes(&cluster).await?;
        machines::a_drain_respects_its_budget(&cluster, &worker).await?;
        machines::a_stopped_node_stays_and_a_dead_one_goes(&cluster).await?;
        rollouts::a_lone_provider_is_replaced(&cluster).await?;
        machines::a_lone_control_plane_is_replaced(&cluster).await?;
        cluster.ensure_policies_sufficed().await?;
        // Last, since it denies actions on purpose.
        network::packets_need_the_route_and_no_check(&cluster).await
    };
    cluster.tell(story).await?;

    traces.note(&cluster)?;
    cluster.kill().await?;
    bulkhead_lab::eventually("every trace to go", async || traces.ensure_gone()).await
}

#[tokio::test]
async fn from_upstream_to_bulkhead_and_back() -> Result<()> {
    let cluster = Cluster::start("migration", &["--workers=0", "--no-install"]).await?;
    cluster
        .tell(migration::follows_the_manual(&cluster))
        .await?;
    cluster.quit().await
}

#[tokio::test]
async fn without_root_it_says_so() -> Result<()> {
    // In a user namespace with no mapping it is nobody, but can still read this checkout.
    let mut command = Command::new("unshare");
    command.arg("--user").arg(binary("bulkhead-cluster")?);
    let output = run(command).await?;
    ensure!(output.code == Some(1), "{output:?}");
    let said = &output.stderr;
    ensure!(said.starts_with("error: the cluster needs root"), "{said}");
    Ok(())
}
