//! Which Nodes get the finalizer, and every way in which it goes without a termination.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{Lab, NodeExt, TestNode, Tool, eventually, run, stays, workspace_root};
use kube::ResourceExt;
use serde_json::json;

use super::{
    FINALIZER, OPT_IN, TAINT, is_held, is_running, machine, services, workloads::Workloads,
};

#[tokio::test]
async fn only_an_opted_in_node_of_proven_identity_is_held() -> Result<()> {
    let lab = Lab::start().await?;
    let cluster = &lab.cluster;
    let never: [fn(TestNode) -> TestNode; 5] = [
        |node| node.label("karpenter.sh/nodepool", "default"),
        |node| node.annotation("cluster.x-k8s.io/machine", "worker-1"),
        |node| node.label("node-role.kubernetes.io/control-plane", ""),
        |node| node.label("bulkhead.internal/ignore", "true"),
        |node| node.renamed("not-its-name"),
    ];
    let mut exempt = vec![
        cluster
            .create(TestNode::joined(&lab.ec2.launch()))
            .await?
            .name_any(),
    ];
    for edit in never {
        exempt.push(machine(&lab, edit).await?.1);
    }
    let (stranger, name) = machine(&lab, |node| node).await?;
    lab.ec2
        .update(&stranger.id, |instance| instance.move_to_cluster("other"));
    exempt.push(name);
    let (opts_out, opts_out_name) = machine(&lab, |node| node).await?;
    let (_, turns_foreign) = machine(&lab, |node| node).await?;
    let (victim, victim_name) = machine(&lab, |node| node).await?;
    let (_, shared) = machine(&lab, |node| node.finalizer("example.com/other")).await?;

    let history = cluster.record_nodes().await?;
    let (_provider, controller) = services(&lab, &[]).await?;
    history.wait_for_count(4, "held", is_held).await?;
    cluster
        .wait_for_event("not-its-name", "TerminationWithheld")
        .await?;

    lab.ec2
        .update(&opts_out.id, |instance| instance.tag(OPT_IN, "false"));
    let ignore = json!({ "metadata": { "labels": { "bulkhead.internal/ignore": "true" } } });
    cluster.patch(&turns_foreign, ignore).await?;
    for name in [&opts_out_name, &turns_foreign] {
        cluster
            .wait_for(name, "its release", |node| !is_held(node))
            .await?;
    }

    // A kubelet can claim any providerID and write any finalizer.
    controller.kill();
    let impostor = TestNode::joined(&victim)
        .renamed("impostor")
        .finalizer(FINALIZER);
    cluster.create(impostor).await?;
    cluster.delete("impostor").await?;
    controller.restart().await?;
    cluster.wait_deleted("impostor").await?;
    cluster
        .wait_for_event("impostor", "TerminationAbandoned")
        .await?;
    assert!(
        history
            .of(&victim_name)
            .iter()
            .skip(1)
            .all(|one| is_held(&one.node))
    );
    for name in &exempt {
        assert!(
            !history.of(name).iter().any(|one| is_held(&one.node)),
            "{name}"
        );
    }

    controller.kill();
    let page = fs::read_to_string(workspace_root().join("docs/node-termination.md"))?;
    let uninstall = page
        .split_once("## Uninstalling")
        .and_then(|(_, on)| on.split("```").nth(1));
    let uninstall = uninstall
        .context("no command in the docs")?
        .trim_start_matches("sh");
    let mut shell = std::process::Command::new("sh");
    shell
        .args([
            "-ec",
            &format!("kubectl() {{ \"$KUBECTL\" \"$@\"; }}{uninstall}"),
        ])
        .env("KUBECTL", Tool::Kubectl.command()?.get_program())
        .env("KUBECONFIG", cluster.admin().kubeconfig())
        .env("KUBECACHEDIR", controller.dir());
    run(shell).await?.success()?;
    history.wait_for_count(0, "held", is_held).await?;
    assert_eq!(
        cluster.node(&shared).await?.finalizers(),
        ["example.com/other"]
    );
    assert_eq!(lab.ec2.writes(), 0);
    Ok(())
}

#[tokio::test]
async fn a_deleted_node_is_released_only_on_proof_or_opt_out() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, work) = (&lab.cluster, Workloads::of(&lab.cluster));
    let (dead, dead_name) = machine(&lab, |node| node).await?;
    let (purged, purged_name) = machine(&lab, |node| node.ready(false)).await?;
    let (hidden, hidden_name) = machine(&lab, |node| node).await?;
    let (contested, contested_name) = machine(&lab, |node| node).await?;
    let (_, scaled_name) =
        machine(&lab, |node| node.taint("ToBeDeletedByClusterAutoscaler")).await?;
    let (spared, spared_name) = machine(&lab, |node| node.finalizer("example.com/other")).await?;
    let names = [
        &dead_name,
        &purged_name,
        &hidden_name,
        &contested_name,
        &scaled_name,
        &spared_name,
    ];
    for (number, name) in names.iter().enumerate() {
        work.run(&format!("pod-{number}"), name, "Job", json!({}))
            .await?;
    }
    let history = cluster.record_nodes().await?;
    let (_provider, controller) = services(&lab, &["--missing-instance-grace=2s"]).await?;
    history.wait_for_count(names.len(), "held", is_held).await?;

    controller.kill();
    lab.ec2.terminate(&dead.id);
    lab.ec2.purge(&purged.id);
    lab.ec2.set_hidden(&hidden.id, true);
    cluster
        .create(TestNode::joined(&contested).renamed("rival"))
        .await?;
    for name in names {
        cluster.delete(name).await?;
    }
    controller.restart().await?;

    cluster.wait_deleted(&dead_name).await?;
    cluster.wait_deleted(&purged_name).await?;
    eventually("the grace to pass for a Node that is Ready", async || {
        let mut messages = cluster
            .events(&hidden_name)
            .await?
            .into_iter()
            .filter_map(|one| one.message);
        ensure!(messages.any(|message| message.contains("the Node is Ready")));
        Ok(())
    })
    .await?;
    for name in [&contested_name, &scaled_name] {
        cluster.wait_for_event(name, "TerminationWithheld").await?;
    }
    work.wait_until_stopping(&["pod-5"]).await?;
    stays(
        Duration::from_secs(2),
        "doubtful Nodes wait, undrained",
        async || {
            for name in [&hidden_name, &contested_name, &scaled_name] {
                let node = cluster.node(name).await?;
                ensure!(is_held(&node) && !node.has_taint(TAINT), "{name}");
            }
            Ok(())
        },
    )
    .await?;

    lab.ec2
        .update(&spared.id, |instance| drop(instance.tags.remove(OPT_IN)));
    work.end("pod-5").await?;
    let node = cluster
        .wait_for(&spared_name, "its release", |node| !is_held(node))
        .await?;
    assert!(!node.has_taint(TAINT) && is_running(&lab, &spared));
    assert_eq!(lab.ec2.writes(), 0);

    cluster.delete("rival").await?;
    lab.ec2.set_hidden(&hidden.id, false);
    work.wait_until_stopping(&["pod-2", "pod-3"]).await
}

#[tokio::test]
async fn a_providers_old_inventory_costs_no_node_its_finalizer() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, work) = (&lab.cluster, Workloads::of(&lab.cluster));
    let (instance, in_use) = (lab.ec2.launch(), lab.ec2.launch());
    let name = &instance.private_dns_name;
    cluster
        .create_all([&instance, &in_use].map(TestNode::joined))
        .await?;
    work.run("web", name, "ReplicaSet", json!({})).await?;
    // This provider lists before the instances opt in, and never again.
    let behind = lab.provider().arg("--refresh-interval=1h").start().await?;
    let successor = lab
        .controller(&behind)
        .arg("--controllers=node-termination");
    let successor = successor.start().await?;
    let listed = [("result", "ok")];
    (behind.wait_for_metric("bulkhead_inventory_listings_total", &listed, 1.0)).await?;
    successor.kill();

    for id in [&instance.id, &in_use.id] {
        lab.ec2.update(id, |one| one.tag(OPT_IN, "true"));
    }
    let first = services(&lab, &[]).await?;
    let history = cluster.record_nodes().await?;
    history.wait_for_count(2, "held", is_held).await?;
    cluster.delete(name).await?;
    work.wait_until_stopping(&["web"]).await?;
    drop(first);

    successor.restart().await?;
    successor.wait_until_ready().await?;
    stays(Duration::from_secs(3), "both are held", async || {
        ensure!(is_held(&cluster.node(name).await?));
        ensure!(is_held(&cluster.node(&in_use.private_dns_name).await?));
        Ok(())
    })
    .await?;
    work.end("web").await?;
    cluster.wait_deleted(name).await?;
    assert!(!is_running(&lab, &instance));
    Ok(())
}
