//! The cases, grouped by what the whole cluster must be like for them.

use anyhow::Result;
use bulkhead_lab::ec2::{Instance, Route, State, Target};
use bulkhead_lab::{Admission, Lab, NodeExt, TestNode, WEBHOOK_LABEL, Webhook};

use super::{Case, Scene};
use crate::routes::{cidr, node, wait_for_network};
use crate::scene::{name, routed_instance};

const ROUTES: &[&str] = &["--cluster-cidr=10.128.0.0/9"];
const TAINTED: &str = "bulkhead_oldest_tainted_node_age_seconds";
const HELD: &str = "bulkhead_node_deletions_held";
const UNROUTED: &str = "bulkhead_unrouted_nodes";

type Row = (
    TestNode,
    &'static str,
    &'static str,
    (&'static str, &'static str),
);

async fn register(lab: &Lab, rows: impl IntoIterator<Item = Row>) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (node, reason, words, metric) in rows {
        let node = lab.cluster.create(node).await?.metadata.name.unwrap();
        cases.push(Case {
            node,
            reason,
            words,
            metric,
        });
    }
    Ok(cases)
}

fn tainted(node: TestNode, reason: &'static str, words: &'static str) -> Row {
    (node, reason, words, (TAINTED, reason))
}

fn unrouted(node: TestNode, words: &'static str) -> Row {
    (node, "FailedToCreateRoute", words, (UNROUTED, "failed"))
}

#[tokio::test]
async fn nodes_that_cannot_join() -> Result<()> {
    let lab = &Lab::start().await?;
    let ec2 = &lab.ec2;
    let [healthy, wrong_ip, undone, ending, absent, namesake] = [(); 6].map(|()| ec2.launch());
    ec2.set_state(&ending.id, State::ShuttingDown);
    ec2.purge(&absent.id);
    ec2.update(&namesake.id, |stranger| {
        stranger.tags.clear();
        stranger.vpc_id = "vpc-00000000000000002".into();
    });
    let unconnected = ec2.launch_with(|one| one.interfaces.clear());
    let with_id = |name, id: &str| TestNode::named(name).uninitialized().provider_id(id);
    let node_ip = "alpha.kubernetes.io/provided-node-ip";
    let _webhook = Webhook::start(
        &lab.cluster,
        "undo.lab.example",
        "undo",
        Admission::RestoreTaint,
    )
    .await?;
    lab.cluster.create(TestNode::joining(&healthy)).await?;
    let rows = [
        tainted(
            TestNode::joining(&absent),
            "InstanceNotFound",
            "--provider-id",
        ),
        tainted(
            TestNode::named("stray").uninitialized(),
            "InstanceNotFound",
            "region",
        ),
        tainted(
            TestNode::joining_by_name(&namesake),
            "InstanceLookupFailed",
            "could not look up",
        ),
        tainted(
            TestNode::joining(&ending),
            "InstanceTerminated",
            "on its way",
        ),
        tainted(
            TestNode::joining(&unconnected),
            "InstanceHasNoAddress",
            "IP families",
        ),
        tainted(
            TestNode::joining(&wrong_ip).annotation(node_ip, "192.0.2.9"),
            "InvalidNodeIP",
            "--node-ip",
        ),
        tainted(
            TestNode::joining(&undone).label(WEBHOOK_LABEL, "undo"),
            "NodeWriteUndone",
            "webhook",
        ),
        tainted(
            with_id("far", "aws:///ap-south-1a/i-0123456789abcdef0"),
            "ForeignProviderID",
            "ap-south-1",
        ),
        tainted(
            with_id("raw", "aws:///{{ zone }}/{{ id }}"),
            "ForeignProviderID",
            "template",
        ),
        tainted(
            with_id("long", &format!("aws:///{}", "x".repeat(600))),
            "OversizedProviderID",
            "512",
        ),
    ];
    let cases = register(lab, rows).await?;
    let scene = Scene::start(lab, lab.provider(), &[]).await?;
    scene.all_agree(&cases).await?;
    assert_eq!(
        scene.ask(&format!("explain {}", name(&healthy))).await?.0,
        0
    );
    Ok(())
}

#[tokio::test]
async fn nodes_that_are_kept() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let replaced = routed_instance(ec2, &table, 0);
    let [absent, held, shared, stopped] = [(); 4].map(|()| ec2.launch());
    ec2.purge(&absent.id);
    ec2.set_state(&stopped.id, State::Stopped);
    let down = |instance: &Instance| TestNode::joined(instance).ready(false);
    let rows = [
        (
            node(&replaced, 0),
            "InstanceTerminated",
            "taken its name",
            (HELD, "ready"),
        ),
        (
            down(&absent),
            "NodeDeletionDelayed",
            "--missing-instance-grace",
            (HELD, "grace"),
        ),
        (
            down(&held).finalizer("example.com/hold"),
            "NodeHeldByFinalizer",
            "example.com/hold",
            (HELD, "finalizer"),
        ),
        (
            TestNode::joined(&shared),
            "InstanceClaimedTwice",
            "Node impostor",
            (HELD, "claimed_twice"),
        ),
        (
            down(&shared).renamed("impostor"),
            "InstanceClaimedTwice",
            "claimed twice",
            (HELD, "claimed_twice"),
        ),
    ];
    let cases = register(lab, rows).await?;
    cluster.create(down(&stopped)).await?;
    let scene = Scene::start(lab, lab.provider(), ROUTES).await?;
    wait_for_network(cluster, &replaced, "False").await?;
    ec2.terminate(&replaced.id);
    ec2.terminate(&held.id);
    scene.all_agree(&cases).await?;
    assert!(
        wait_for_network(cluster, &replaced, "True")
            .await?
            .has_joined()
    );

    // A stopped machine is no fault, but its Node is told why it stays.
    cluster
        .wait_for_event(name(&stopped), "InstanceStopped")
        .await?;
    (scene
        .controller
        .wait_for_metric(HELD, &[("reason", "stopped")], 1.0))
    .await?;
    let (_, report) = scene.ask(&format!("explain {}", name(&stopped))).await?;
    let lifecycle = &report["controllers"][1];
    assert!(
        lifecycle["note"].to_string().contains("is stopped"),
        "{report:#}"
    );
    assert_eq!(lifecycle["blocked"], false);
    Ok(())
}

#[tokio::test]
async fn nodes_whose_route_fails() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let healthy = routed_instance(ec2, &table, 0);
    let gateway = Route::new(cidr(1), Target::Gateway("tgw-1".into()));
    ec2.update_route_table(&table, |table| table.routes.push(gateway));
    ec2.configure(|settings| settings.route_quota = 3);
    let [occupied, outside, late, denied] = [(); 4].map(|()| ec2.launch());
    let alien = ec2.launch_with(|one| one.move_to_cluster("other"));
    cluster.create(node(&healthy, 0)).await?;
    let rows = [
        unrouted(node(&occupied, 1), "remove that route"),
        unrouted(
            TestNode::joined(&outside).pod_cidr("192.168.0.0/24"),
            "--cluster-cidr",
        ),
        unrouted(node(&alien, 2), "another cluster"),
        unrouted(node(&late, 3), "Routes per route table"),
    ];
    let cases = register(lab, rows).await?;
    let scene = Scene::start(lab, lab.provider(), ROUTES).await?;
    scene.all_agree(&cases).await?;
    assert_eq!(
        scene.ask(&format!("explain {}", name(&healthy))).await?.0,
        0
    );
    drop(scene);

    for case in cases {
        cluster.delete(&case.node).await?;
    }
    ec2.configure(|settings| settings.route_quota = 50);
    ec2.deny("CreateRoute");
    let rows = [
        unrouted(node(&denied, 4), "CreateRoute"),
        unrouted(node(&ec2.launch(), 0), "overlapping pod CIDRs"),
    ];
    let cases = register(lab, rows).await?;
    Scene::start(lab, lab.provider(), ROUTES)
        .await?
        .all_agree(&cases)
        .await
}

#[tokio::test]
async fn nodes_for_which_no_route_is_tried() -> Result<()> {
    let lab = &Lab::start().await?;
    let ec2 = &lab.ec2;
    let row = (
        node(&ec2.launch(), 0),
        "RoutesNotConfigured",
        "--cluster-cidr",
        (UNROUTED, "not_configured"),
    );
    let cases = register(lab, [row]).await?;
    let scene = Scene::start(lab, lab.provider(), &[]).await?;
    scene.all_agree(&cases).await?;
    let (_, report) = scene.ask(&format!("explain {}", cases[0].node)).await?;
    assert_eq!(report["controllers"][2]["enabled"], false);
    drop(scene);

    let row = (
        node(&ec2.launch(), 1),
        "FailedToCreateRoute",
        "check --cluster-id",
        (UNROUTED, "no_table"),
    );
    let cases = register(lab, [row]).await?;
    Scene::start(lab, lab.provider(), ROUTES)
        .await?
        .all_agree(&cases)
        .await
}

#[tokio::test]
async fn a_node_that_waits_for_budget() -> Result<()> {
    let lab = &Lab::start().await?;
    let ec2 = &lab.ec2;
    ec2.add_route_table();
    let [first, second] = [(); 2].map(|()| ec2.launch());
    lab.cluster.create(node(&first, 0)).await?;
    let starved = lab.provider().arg("--cloud-limit=CreateRoute=2/0.02");
    let scene = Scene::start(lab, starved, ROUTES).await?;
    wait_for_network(&lab.cluster, &first, "False").await?;
    let joining = TestNode::joining(&second).pod_cidr(cidr(1));
    let cases = register(
        lab,
        [(
            joining,
            "WaitingForRoute",
            "for about ",
            (UNROUTED, "waiting"),
        )],
    )
    .await?;
    scene.all_agree(&cases).await
}
