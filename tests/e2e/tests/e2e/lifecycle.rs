//! `cloud-node-lifecycle`: what it deletes, and all that it must not.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Ec2, Fault, Instance, State};
use bulkhead_lab::{Cluster, Lab, Launch, NodeExt, Service, TestNode, eventually, stays, until};
use kube::ResourceExt;

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
const GRACE: Duration = Duration::from_secs(2);

fn silent(instance: &Instance) -> TestNode {
    TestNode::joined(instance).ready(false)
}

fn name(instance: &Instance) -> &str {
    &instance.private_dns_name
}

fn brisk(controller: Launch) -> Launch {
    let grace = format!("--missing-instance-grace={GRACE:?}");
    controller.args(["--node-monitor-period=300ms".to_owned(), grace])
}

async fn wait_until_held(controller: &Service, reason: &str, nodes: f64) -> Result<()> {
    let labels = [("reason", reason)];
    (controller.wait_for_metric("bulkhead_node_deletions_held", &labels, nodes)).await
}

async fn outlives_the_grace(cluster: &Cluster, name: &str) -> Result<()> {
    stays(GRACE + GRACE / 2, "the Node is kept", async || {
        ensure!(cluster.has_node(name).await?);
        Ok(())
    })
    .await
}

fn deletes(cluster: &Cluster, name: &str) -> Result<usize> {
    let writes = cluster.writes_to(name)?;
    Ok(writes.iter().filter(|write| write.verb == "delete").count())
}

#[tokio::test]
async fn each_answer_of_the_cloud_gets_its_row_of_the_table() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let [
        terminated,
        held,
        ready,
        purged,
        never_joined,
        unclaimed,
        stopped,
        ending,
    ] = [(); 8].map(|()| ec2.launch());
    let untagged = ec2.launch_with(|one| one.tags.clear());
    for instance in [
        &terminated,
        &held,
        &ready,
        &purged,
        &never_joined,
        &unclaimed,
    ] {
        ec2.terminate(&instance.id);
    }
    ec2.purge(&purged.id);
    ec2.set_state(&stopped.id, State::Stopped);
    ec2.set_state(&ending.id, State::ShuttingDown);
    let fargate = "aws:///us-east-1a/0a1b/fargate-ip-10-0-9-9.ec2.internal";
    let elsewhere = "aws:///eu-west-1a/i-0123456789abcdef0";
    let foreign = [
        ("fargate", fargate),
        ("hybrid", "eks-hybrid:///us-east-1/lab/mi-0123456789abcdef0"),
        ("elsewhere", elsewhere),
    ];
    let foreign = foreign.map(|(name, id)| TestNode::named(name).provider_id(id).ready(false));
    let nodes = [&terminated, &purged, &stopped, &ending, &untagged].map(silent);
    let special = [
        silent(&held).finalizer("example.com/hold"),
        TestNode::joined(&ready),
        TestNode::joining_by_name(&never_joined).ready(false),
        TestNode::named(name(&unclaimed)).ready(false),
        TestNode::named("laptop").uninitialized().ready(false),
    ];
    cluster
        .create_all(nodes.into_iter().chain(special).chain(foreign))
        .await?;
    let history = cluster.record_nodes().await?;
    let provider = Launch::provider(ec2).start().await?;

    let dry_run = brisk(Launch::controller(cluster, &provider)).args(["--dry-run", "--once"]);
    let report = dry_run.run().await?.stdout;
    assert!(
        report.contains(&format!("{} is terminated", terminated.id)),
        "{report}"
    );
    assert!(
        report.contains("stays absent") && report.contains(SHUTDOWN_TAINT),
        "{report}"
    );
    assert!(cluster.writes()?.is_empty());

    let started = Instant::now();
    let controller = brisk(Launch::controller(cluster, &provider))
        .start()
        .await?;
    for (instance, evidence) in [
        (&terminated, "is terminated"),
        (&held, "is terminated"),
        (&purged, "has been absent"),
        (&never_joined, "has been absent"),
    ] {
        let event = cluster
            .wait_for_event(name(instance), "DeletingNode")
            .await?;
        assert!(
            event
                .message
                .as_ref()
                .is_some_and(|text| text.contains(evidence)),
            "{event:?}"
        );
        let lines = controller.log_lines("deleted the Node");
        assert!(
            lines
                .iter()
                .any(|line| line.contains(name(instance)) && line.contains(evidence))
        );
    }
    cluster
        .wait_for_event(name(&purged), "NodeDeletionDelayed")
        .await?;
    cluster.wait_deleted(name(&purged)).await?;
    let versions = history.of(name(&purged));
    assert!(
        versions
            .iter()
            .all(|one| !one.deleted || one.seen_at.duration_since(started) >= GRACE)
    );

    let is_tainted = |node: &k8s_openapi::api::core::v1::Node| node.has_taint(SHUTDOWN_TAINT);
    let before = cluster
        .wait_for(name(&stopped), "tainted", is_tainted)
        .await?;
    ec2.set_state(&stopped.id, State::Running);
    outlives_the_grace(cluster, name(&stopped)).await?;
    assert!(
        is_tainted(&cluster.node(name(&stopped)).await?),
        "only Ready removes it"
    );
    cluster.set_ready(name(&stopped), true).await?;
    let after = cluster
        .wait_for(name(&stopped), "untainted", |node| !is_tainted(node))
        .await?;
    assert_eq!(before.uid(), after.uid());

    let mut deleted = history.deleted();
    deleted.sort();
    let mut expected = [&terminated, &purged, &never_joined].map(name);
    expected.sort_unstable();
    assert_eq!(deleted, expected);
    let events = cluster.events(name(&held)).await?;
    assert_eq!(
        events
            .iter()
            .filter(|one| one.reason.as_deref() == Some("DeletingNode"))
            .count(),
        1
    );
    assert_eq!(deletes(cluster, name(&held))?, 1);
    assert_eq!(
        ec2.count(|one| one.mentions("0123456789abcdef0") || one.mentions("fargate")),
        0
    );
    let metrics = controller.metrics().await?;
    assert_eq!(
        metrics.sum("bulkhead_node_deletions_total", &[("evidence", "absent")]),
        2.0
    );
    Ok(())
}

#[tokio::test]
async fn a_node_outlives_lag_and_a_read_that_its_recovery_overtakes() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let [recovering, renewed, dead] = [(); 3].map(|()| ec2.launch());
    let lagging = ec2.launch_with(|one| one.hidden = true);
    cluster
        .create(TestNode::joining(&lagging).ready(false))
        .await?;
    let provider = Launch::provider(ec2).start().await?;
    let controller = Launch::controller(cluster, &provider).arg("--node-monitor-period=300ms");
    let controller = controller.start().await?;

    wait_until_held(&controller, "grace", 1.0).await?;
    outlives_the_grace(cluster, name(&lagging)).await?;
    ec2.set_hidden(&lagging.id, false);
    cluster.wait_joined(name(&lagging)).await?;
    wait_until_held(&controller, "grace", 0.0).await?;
    controller.kill();

    // All three are asked about together, and two change before the answer comes.
    let fallen = [&recovering, &renewed, &dead];
    cluster.create_all(fallen.map(silent)).await?;
    fallen.iter().for_each(|one| ec2.terminate(&one.id));
    ec2.inject(Fault::hang().on("DescribeInstances"));
    controller.restart().await?;
    let id = renewed.id.clone();
    until("the read is under way", || {
        ec2.count(|one| one.mentions(&id)) > 0
    })
    .await?;
    cluster.set_ready(name(&recovering), true).await?;
    cluster.delete(name(&renewed)).await?;
    let successor = ec2.launch();
    cluster
        .create(silent(&successor).renamed(name(&renewed)))
        .await?;
    ec2.clear_faults();

    cluster.wait_deleted(name(&dead)).await?;
    outlives_the_grace(cluster, name(&renewed)).await?;
    assert!(cluster.has_node(name(&recovering)).await?);
    Ok(())
}

#[tokio::test]
async fn absence_counts_only_from_one_working_provider_that_sees_the_cluster() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let [alive, purged] = [(); 2].map(|()| ec2.launch());
    cluster.create(silent(&alive)).await?;
    let wrong_account = Ec2::start()?;
    let wrong = Launch::provider(&wrong_account).start().await?;
    let right = Launch::provider(ec2).start().await?;
    let controller = brisk(Launch::controller(cluster, &wrong))
        .arg(format!("--provider-endpoint={}", wrong.endpoint()))
        .also(format!("--provider-endpoint={}", right.endpoint()))
        .arg("--controllers=cloud-node-lifecycle");
    let controller = controller.start().await?;

    cluster
        .wait_for_event(name(&alive), "NodeDeletionBlocked")
        .await?;
    wait_until_held(&controller, "no_cluster_instance", 1.0).await?;
    controller.wait_for_log("account, region, policy").await?;

    // The grace that ran out in the wrong account is worth nothing in the right one.
    ec2.set_hidden(&alive.id, true);
    let hidden_at = Instant::now();
    wrong.kill();
    cluster.wait_deleted(name(&alive)).await?;
    assert!(hidden_at.elapsed() >= GRACE);
    ec2.set_hidden(&alive.id, false);

    // Nor does time count in which the provider has no answer, is silent or is down.
    ec2.purge(&purged.id);
    type Trouble<'a> = (&'a dyn Fn() -> Result<()>, &'a dyn Fn() -> Result<()>);
    let troubles: [Trouble; 3] = [
        (&|| Ok(()).map(|()| ec2.deny("DescribeInstances")), &|| {
            Ok(()).map(|()| ec2.allow("DescribeInstances"))
        }),
        (&|| right.freeze(), &|| right.thaw()),
        (&|| Ok(()).map(|()| right.kill()), &|| right.respawn()),
    ];
    for (begin, end) in troubles {
        begin()?;
        cluster.create(silent(&purged)).await?;
        wait_until_held(&controller, "unknown", 1.0).await?;
        outlives_the_grace(cluster, name(&purged)).await?;
        let ended_at = Instant::now();
        end()?;
        cluster.wait_deleted(name(&purged)).await?;
        assert!(ended_at.elapsed() >= GRACE);
    }
    Ok(())
}

#[tokio::test]
async fn a_blackout_next_to_lag_does_not_make_up_the_grace() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let _witness = ec2.launch();
    let lagging = ec2.launch_with(|one| one.hidden = true);
    let provider = Launch::provider(ec2).arg("--refresh-interval=6s");
    let provider = provider.start().await?;
    let controller = brisk(Launch::controller(cluster, &provider));
    let controller = controller.start().await?;
    until("the cluster is listed", || ec2.total_calls() > 0).await?;

    // The listing from before the blackout vouches for nothing.
    let no_instances = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";
    ec2.inject(Fault::body(no_instances).on("DescribeInstances"));
    cluster.create(silent(&lagging)).await?;
    wait_until_held(&controller, "no_cluster_instance", 1.0).await?;

    let ended_at = Instant::now();
    ec2.clear_faults();
    wait_until_held(&controller, "grace", 1.0).await?;
    cluster.wait_deleted(name(&lagging)).await?;
    assert!(ended_at.elapsed() >= GRACE);
    Ok(())
}

#[tokio::test]
async fn an_unknown_answer_or_a_moment_of_ready_starts_the_grace_again() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let [_witness, interrupted, flickering] = [(); 3].map(|()| ec2.launch());
    let provider = Launch::provider(ec2).start().await?;
    let grace = GRACE * 3;
    let controller = Launch::controller(cluster, &provider).args([
        "--node-monitor-period=300ms".to_owned(),
        format!("--missing-instance-grace={grace:?}"),
    ]);
    let controller = controller.start().await?;
    let history = cluster.record_nodes().await?;
    for instance in [&interrupted, &flickering] {
        ec2.purge(&instance.id);
    }
    cluster
        .create_all([&interrupted, &flickering].map(silent))
        .await?;
    wait_until_held(&controller, "grace", 2.0).await?;

    ec2.deny("DescribeInstances");
    wait_until_held(&controller, "unknown", 2.0).await?;
    let allowed_at = Instant::now();
    ec2.allow("DescribeInstances");
    wait_until_held(&controller, "grace", 2.0).await?;
    tokio::time::sleep(GRACE / 2).await;
    let ready_at = Instant::now();
    cluster.set_ready(name(&flickering), true).await?;
    cluster.set_ready(name(&flickering), false).await?;

    until("both are deleted", || history.deleted().len() == 2).await?;
    for (instance, restarted_at) in [(&interrupted, allowed_at), (&flickering, ready_at)] {
        let deleted_at = history.of(name(instance)).pop().map(|last| last.seen_at);
        assert!(deleted_at >= Some(restarted_at + grace));
    }
    Ok(())
}

#[tokio::test]
async fn a_node_whose_name_is_in_another_vpc_joins_by_the_tag_or_is_kept() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let [_witness, gone] = [(); 2].map(|()| ec2.launch());
    let [peered, untagged] = [(); 2].map(|()| ec2.launch_with(|one| one.vpc_id = "vpc-2".into()));
    ec2.update(&untagged.id, |one| one.tags.clear());
    ec2.purge(&gone.id);
    let nodes = [&gone, &peered, &untagged].map(|one| TestNode::joining_by_name(one).ready(false));
    cluster.create_all(nodes).await?;
    let provider = Launch::provider(ec2).start().await?;
    let controller = brisk(Launch::controller(cluster, &provider));
    let _controller = controller.start().await?;

    cluster.wait_deleted(name(&gone)).await?;
    outlives_the_grace(cluster, name(&untagged)).await?;
    assert!(!cluster.node(name(&untagged)).await?.has_joined());
    cluster.wait_joined(name(&peered)).await.map(drop)
}

#[tokio::test]
async fn a_thousand_terminated_instances_nodes_go_in_a_dozen_requests() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let instances = ec2.launch_many(1000);
    cluster.create_all(instances.iter().map(silent)).await?;
    instances.iter().for_each(|one| ec2.terminate(&one.id));
    let history = cluster.record_nodes().await?;
    let provider = Launch::provider(ec2).start().await?;
    let _controller = Launch::controller(cluster, &provider).start().await?;

    history.wait_for_count(0, "left", |_| true).await?;
    assert!(ec2.total_calls() <= 12, "{:?}", ec2.calls_by_action());
    eventually("an Event for each", async || {
        // Listing them is work for the same API server that has to make them.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let events = cluster.all_events().await?;
        let deleting = events
            .iter()
            .filter(|one| one.reason.as_deref() == Some("DeletingNode"));
        ensure!(deleting.count() == 1000);
        Ok(())
    })
    .await
}
