//! Backends follow the Nodes.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Fault, Nlb};
use bulkhead_lab::{Lab, ServiceExt, TestNode, TestService, eventually, stays, until};
use serde_json::json;

use super::{STATES, STUCK, served, told, wait_for_backends};
use crate::load_balancers::{ids, join, start};
use crate::node_termination::{is_held, is_running, machine};

#[tokio::test]
async fn doomed_nodes_leave_and_return_despite_a_bad_annotation_and_heartbeats_cost_nothing()
-> Result<()> {
    let lab = Lab::start().await?;
    let instances = join(&lab, 5).await?;
    let name = |number: usize| &*instances[number].private_dns_name;
    let (provider, controller) = start(&lab).await?;
    let good = served(&lab, TestService::classic("good")).await?;
    let bad = served(&lab, TestService::nlb("bad")).await?;
    controller
        .wait_for_metric(STATES, &[("state", "ready")], 2.0)
        .await?;

    let syncs = async || {
        let metrics = provider.metrics().await?;
        anyhow::Ok(metrics.sum(
            "bulkhead_grpc_requests_total",
            &[("method", "SyncLoadBalancers")],
        ))
    };
    let before = syncs().await?;
    assert!(before >= 2.0);
    lab.cluster.heartbeat(name(0)).await?;
    lab.cluster.set_ready(name(0), false).await?;
    let cordon = json!({"spec": {"unschedulable": true}, "metadata": {"labels": {"a": "b"}}});
    lab.cluster.patch(name(0), cordon).await?;
    stays(Duration::from_secs(1), "no sync is made", async || {
        ensure!(syncs().await? == before);
        Ok(())
    })
    .await?;

    let key = "service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval";
    let misspell = json!({"metadata": {"annotations": {key: "often"}}});
    lab.cluster.patch_service("bad", misspell).await?;
    let warning = told(&lab, "bad", "SyncLoadBalancerFailed").await?;
    assert!(warning.contains(key), "{warning}");
    controller
        .wait_for_metric(STUCK, &[("reason", "Invalid")], 1.0)
        .await?;

    let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    // A Foreign Node is not ours to take out.
    let mut ignore = taint("karpenter.sh/disrupted");
    ignore["metadata"]["labels"]["bulkhead.internal/ignore"] = "true".into();
    lab.cluster.patch(name(1), ignore).await?;
    lab.cluster
        .patch(name(2), taint("ToBeDeletedByClusterAutoscaler"))
        .await?;
    lab.cluster
        .patch(name(3), taint("karpenter.sh/disrupted"))
        .await?;
    lab.cluster.patch(name(4), hold).await?;
    lab.cluster.delete(name(4)).await?;
    for balancer in [&good, &bad] {
        wait_for_backends(&lab, balancer, &ids(&instances[..2])).await?;
    }
    lab.cluster
        .patch(name(2), json!({"spec": {"taints": null}}))
        .await?;
    for balancer in [&good, &bad] {
        wait_for_backends(&lab, balancer, &ids(&instances[..3])).await?;
    }
    assert_eq!(lab.cluster.warnings("bad").await?.len(), 1);
    assert_eq!(lab.cluster.warnings("good").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_service_that_selects_by_too_many_labels_stops_no_other() -> Result<()> {
    let lab = Lab::start().await?;
    let mut instances = join(&lab, 1).await?;
    // Over all the Nodes they take more than a call may have.
    let domain = vec!["d".repeat(60); 4].join(".");
    let keys = Vec::from_iter((0..600).map(|it| format!("{domain}/{it}")));
    for instance in lab.ec2.launch_many(24) {
        let label = |node: TestNode, key: &String| node.label(key, &"v".repeat(63));
        let node = keys.iter().fold(TestNode::joined(&instance), label);
        lab.cluster.create(node).await?;
        instances.push(instance);
    }
    let _services = start(&lab).await?;
    let greedy = TestService::classic("greedy").aws("target-node-labels", &keys.join(","));
    lab.cluster.create_service(greedy).await?;
    let warning = told(&lab, "greedy", "SyncLoadBalancerFailed").await?;
    assert!(warning.contains("the limit is 2097152"), "{warning}");

    let good = served(&lab, TestService::classic("good")).await?;
    wait_for_backends(&lab, &good, &ids(&instances)).await
}

#[tokio::test]
async fn a_node_that_joins_during_a_creation_stays_and_one_deleted_by_hand_returns() -> Result<()> {
    let lab = Lab::start().await?;
    let mut instances = join(&lab, 1).await?;
    let provider = lab.provider().start().await?;
    let flags = ["--controllers=service", "--service-check-period=2s"];
    let _controller = lab.controller(&provider).args(flags).start().await?;
    let create = "elbv2:CreateLoadBalancer";
    lab.ec2
        .inject(Fault::delay(Duration::from_secs(2)).on(create).times(1));
    let service = lab.cluster.create_service(TestService::nlb("web")).await?;
    told(&lab, "web", "EnsuringLoadBalancer").await?;
    instances.extend(join(&lab, 1).await?);
    let web = service.load_balancer_name();
    let first = lab.cluster.wait_for_hostname("web").await?;
    wait_for_backends(&lab, &web, &ids(&instances)).await?;
    assert_eq!(lab.ec2.calls("elbv2:DeregisterTargets"), 0);

    lab.ec2.remove::<Nlb>(&web);
    until("a new load balancer", || lab.ec2.get::<Nlb>(&web).is_some()).await?;
    wait_for_backends(&lab, &web, &ids(&instances)).await?;
    let second = lab.ec2.get::<Nlb>(&web).unwrap().dns_name;
    assert_ne!(first, second);
    eventually("the new address", async || {
        ensure!(lab.cluster.wait_for_hostname("web").await? == second);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_is_terminated_only_once_it_has_left_its_load_balancer() -> Result<()> {
    let lab = Lab::start().await?;
    let stays_on = ids(&join(&lab, 1).await?);
    let (doomed, node) = machine(&lab, |node| node).await?;
    // With no providerID and no address, nothing tells which machine this is.
    let blank = TestNode::named("cannot-join").uninitialized();
    lab.cluster.create_all([blank]).await?;
    let provider = lab.provider().start().await?;
    let controller = lab
        .controller(&provider)
        .arg("--controllers=service,node-termination");
    let controller = controller.start().await?;
    let web = served(&lab, TestService::nlb("web")).await?;
    until("both Nodes to be backends", || {
        lab.ec2.backends(&web).len() == 2
    })
    .await?;
    lab.cluster
        .wait_for(&node, "the finalizer", is_held)
        .await?;

    let denial = Fault::error(403, "AccessDenied", "not today");
    lab.ec2.inject(denial.on("elbv2:DeregisterTargets"));
    lab.cluster.delete(&node).await?;
    let waiting = told(&lab, &node, "WaitingForLoadBalancers").await?;
    assert!(waiting.contains("default/web"), "{waiting}");
    let stale = "bulkhead_load_balancers_with_stale_backends";
    controller.wait_for_metric(stale, &[], 1.0).await?;
    // By now a drain with no Pods would have ended.
    stays(Duration::from_secs(2), "the machine runs", async || {
        ensure!(is_running(&lab, &doomed));
        Ok(())
    })
    .await?;

    lab.ec2.clear_faults();
    until("the machine to go", || !is_running(&lab, &doomed)).await?;
    assert_eq!(lab.ec2.backends(&web), stays_on);
    let actions = Vec::from_iter(lab.ec2.requests().into_iter().map(|it| it.action));
    let last = |action: &str| actions.iter().rposition(|it| it == action).unwrap();
    assert!(last("elbv2:DeregisterTargets") < last("TerminateInstances"));
    Ok(())
}
