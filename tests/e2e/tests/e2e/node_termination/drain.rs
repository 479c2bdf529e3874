//! The order of a termination, its deadline and its cap.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Fault, State};
use bulkhead_lab::{Lab, NodeExt, Service, stays, until};
use kube::ResourceExt;
use serde_json::json;

use super::{TAINT, is_held, is_running, machine, services, workloads::Workloads};

async fn wait_for_drains(controller: &Service, state: &str, count: u32) -> Result<()> {
    let labels = [("state", state)];
    (controller.wait_for_metric("bulkhead_node_drains", &labels, count.into())).await
}

#[tokio::test]
async fn killed_after_every_step_it_still_keeps_the_order_and_finishes() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, work) = (&lab.cluster, Workloads::of(&lab.cluster));
    lab.ec2
        .configure(|settings| settings.shutdown_time = Duration::from_secs(3600));
    let (instance, name) = machine(&lab, |node| node.finalizer("example.com/other")).await?;
    let (bystander, elsewhere) = machine(&lab, |node| node).await?;
    let critical = json!({ "priorityClassName": "system-node-critical" });
    let groups = [
        ("web", "ReplicaSet", json!({})),
        ("logs", "DaemonSet", json!({})),
        ("dns", "ReplicaSet", critical.clone()),
        ("network", "DaemonSet", critical),
    ];
    for (pod, owner, spec) in &groups {
        work.run(pod, &name, owner, spec.clone()).await?;
    }
    let volumes = json!([{ "name": "v", "persistentVolumeClaim": { "claimName": "pinned" } }]);
    let tolerant = json!({ "tolerations": [{ "operator": "Exists" }], "volumes": volumes });
    work.run("tolerant", &name, "DaemonSet", tolerant).await?;
    work.run("static", &name, "Node", json!({})).await?;
    work.run("elsewhere", &elsewhere, "ReplicaSet", json!({}))
        .await?;
    work.protect("web").await?;
    for (volume, node) in [("data", &name), ("pinned", &name), ("other", &elsewhere)] {
        work.attach(volume, node).await?;
    }

    let (_provider, controller) = services(&lab, &[]).await?;
    cluster.wait_for(&name, "the finalizer", is_held).await?;
    let pod_reads = || -> Result<usize> {
        Ok(cluster
            .requests()?
            .iter()
            .filter(|request| request.resource == "pods")
            .count())
    };
    assert_eq!(pod_reads()?, 0, "no Pod is watched before a drain");
    controller.kill();
    cluster.delete(&name).await?;
    controller.restart().await?;

    // The successor finds the drain, and takes no step that is not yet due.
    let crash_and_resume = async |stopping: &[&str]| {
        let reads = pod_reads()?;
        controller.restart().await?;
        until("the Pods to be read again", || {
            pod_reads().is_ok_and(|now| now >= reads + 2)
        })
        .await?;
        stays(Duration::from_millis(700), "the drain waits", async || {
            ensure!(work.stopping().await? == stopping);
            ensure!(lab.ec2.calls("TerminateInstances") == 0);
            Ok(())
        })
        .await
    };

    let node = cluster
        .wait_for(&name, "the taint", |node| node.has_taint(TAINT))
        .await?;
    assert!(
        node.label("node.kubernetes.io/exclude-from-external-load-balancers")
            .is_some()
    );
    let refusal = cluster
        .wait_for_event(&name, "EvictionRefused")
        .await?
        .message
        .unwrap();
    assert!(
        refusal.contains("kube-system/web") && refusal.contains("budget"),
        "{refusal}"
    );
    crash_and_resume(&[]).await?;

    work.allow_disruptions("web", 1).await?;
    for (pod, ..) in groups {
        work.wait_until_stopping(&[pod]).await?;
        crash_and_resume(&[pod]).await?;
        work.end(pod).await?;
    }
    let waiting = cluster
        .wait_for_event(&name, "WaitingForVolumes")
        .await?
        .message
        .unwrap();
    assert!(waiting.ends_with(": data"), "{waiting}");
    crash_and_resume(&[]).await?;

    // Killed while the cloud has the request, and again while the instance shuts down.
    lab.ec2.inject(Fault::hang().on("TerminateInstances"));
    work.detach("data").await?;
    until("the request", || lab.ec2.calls("TerminateInstances") > 0).await?;
    controller.restart().await?;
    lab.ec2.clear_faults();
    cluster.wait_for_event(&name, "WaitingForInstance").await?;
    let sent = lab.ec2.calls("TerminateInstances");
    controller.restart().await?;
    controller.wait_until_ready().await?;
    stays(
        Duration::from_secs(1),
        "the Node waits for the cloud",
        async || {
            ensure!(is_held(&cluster.node(&name).await?));
            Ok(())
        },
    )
    .await?;

    lab.ec2.set_state(&instance.id, State::Terminated);
    let node = cluster
        .wait_for(&name, "its release", |node| !is_held(node))
        .await?;
    assert_eq!(node.finalizers(), ["example.com/other"]);
    assert_eq!(lab.ec2.calls("TerminateInstances"), sent);
    assert!(is_running(&lab, &bystander) && work.stopping().await?.is_empty());
    let deletes = cluster
        .writes()?
        .into_iter()
        .filter(|write| write.verb == "delete");
    assert_eq!(deletes.count(), 0, "Pods are only ever evicted");
    Ok(())
}

#[tokio::test]
async fn the_deadline_outlasts_a_restart_and_overrides_budgets_and_volumes() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, work) = (&lab.cluster, Workloads::of(&lab.cluster));
    let (instance, name) = machine(&lab, |node| node).await?;
    work.run("web", &name, "ReplicaSet", json!({})).await?;
    work.protect("web").await?;
    work.attach("data", &name).await?;
    let (_provider, controller) = services(&lab, &["--termination-deadline=8s"]).await?;
    cluster.wait_for(&name, "the finalizer", is_held).await?;
    let history = cluster.record_nodes().await?;

    let deleted_at = Instant::now();
    cluster.delete(&name).await?;
    cluster
        .wait_for(&name, "the taint", |node| node.has_taint(TAINT))
        .await?;
    controller.restart().await?;
    work.wait_until_stopping(&["web"]).await?;
    assert!(deleted_at.elapsed() >= Duration::from_secs(4));

    cluster.wait_deleted(&name).await?;
    let terminated_at = lab.ec2.requests_for("TerminateInstances")[0].at;
    assert!(terminated_at - deleted_at >= Duration::from_secs(8));
    assert!(!is_running(&lab, &instance));
    cluster.wait_for_event(&name, "DrainDeadlinePassed").await?;
    let versions = history.of(&name).into_iter();
    let mut starts = Vec::from_iter(versions.filter_map(|one| one.node.spec.clone()?.taints));
    starts.dedup();
    assert_eq!(starts.len(), 1, "the restart did not begin the drain anew");
    Ok(())
}

#[tokio::test]
async fn drains_are_capped_terminations_batched_and_a_protected_instance_fails_alone() -> Result<()>
{
    let lab = Lab::start().await?;
    let (cluster, work) = (&lab.cluster, Workloads::of(&lab.cluster));
    lab.ec2
        .configure(|settings| settings.latency = Duration::from_millis(80));
    let mut machines = Vec::new();
    for _ in 0..40 {
        machines.push(machine(&lab, |node| node).await?);
    }
    let (first, second) = machines.split_at(20);
    let (protected, stuck) = &first[0];
    lab.ec2
        .update(&protected.id, |instance| instance.protected = true);
    let (_provider, controller) = services(&lab, &["--concurrent-node-drains=20"]).await?;
    let history = cluster.record_nodes().await?;
    history.wait_for_count(40, "held", is_held).await?;

    for (instance, name) in first {
        work.run(&instance.id, name, "Job", json!({})).await?;
        cluster.delete(name).await?;
    }
    history
        .wait_for_count(20, "tainted", |node| node.has_taint(TAINT))
        .await?;
    controller.kill();
    for (_, name) in second {
        cluster.delete(name).await?;
    }
    controller.restart().await?;
    wait_for_drains(&controller, "queued", 20).await?;
    cluster.wait_for_event(&second[0].1, "DrainQueued").await?;
    assert_eq!(history.count(|node| node.has_taint(TAINT)), 20);

    for (instance, _) in first {
        work.end(&instance.id).await?;
    }
    history.wait_for_count(1, "left", |_| true).await?;
    wait_for_drains(&controller, "active", 0).await?;
    let failure = cluster
        .wait_for_event(stuck, "TerminationFailed")
        .await?
        .message
        .unwrap();
    assert!(failure.contains("OperationNotPermitted"), "{failure}");
    let running = machines
        .iter()
        .filter(|(instance, _)| is_running(&lab, instance));
    assert_eq!(Vec::from_iter(running.map(|(_, name)| name)), [stuck]);
    let requests = lab.ec2.requests_for("TerminateInstances");
    let accepted = requests
        .iter()
        .filter(|request| request.error_code().is_none())
        .count();
    println!("39 instances were terminated in {accepted} requests");
    assert!(accepted < 39);

    lab.ec2
        .update(&protected.id, |instance| instance.protected = false);
    cluster.wait_deleted(stuck).await?;
    let terminated = [("outcome", "terminated")];
    controller
        .wait_for_metric("bulkhead_node_terminations_total", &terminated, 40.0)
        .await
}
