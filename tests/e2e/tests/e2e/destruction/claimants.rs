//! Every Node is a claimant of its instance and its CIDRs, whoever's it is and however late it is read.

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ec2::Instance;
use bulkhead_lab::{Lab, NodeExt, TestNode, stays, until};
use futures::future::join_all;

use super::LONGER_THAN_A_DRAIN;
use crate::node_termination::{TAINT, is_held, is_running, machine};
use crate::routes::{node, passes, wait_for_network, with_routes};
use crate::scene::{
    all_hold, create_unreadable, has_route, name, routed_instance, untyped_nodes, warnings,
};

const RIVALS: [&str; 6] = [
    "ignored",
    "outside-the-selector",
    "unclaimed-by-name",
    "unclaimed-by-address",
    "oversized",
    "unreadable",
];

/// Registers a second, Ready Node on the instance, and returns its name.
async fn register_rival(lab: &Lab, kind: &str, instance: &Instance) -> Result<String> {
    let claiming = TestNode::named(kind).provider_id(instance.provider_id());
    let ip = instance.private_ip().context("no address")?.to_string();
    let rival = match kind {
        "ignored" => claiming.label("bulkhead.internal/ignore", "true"),
        "outside-the-selector" => claiming.label("pool", "other"),
        "unclaimed-by-name" => TestNode::named(format!("ip-{}", ip.replace('.', "-"))),
        "unclaimed-by-address" => TestNode::named(kind).address("InternalIP", &ip),
        "oversized" => {
            let padding = "/".repeat(600);
            claiming.provider_id(format!("aws://{padding}{}/{}", instance.zone, instance.id))
        }
        _ => {
            create_unreadable(&lab.cluster, claiming).await?;
            return Ok(kind.into());
        }
    };
    let rival = lab.cluster.create(rival).await?;
    rival.metadata.name.context("no name")
}

async fn lives_until_the_rival_goes(lab: &Lab, kind: &str) -> Result<()> {
    let cluster = &lab.cluster;
    let (instance, stale) = machine(lab, |node| node.ready(false)).await?;
    cluster.wait_for(&stale, "held", is_held).await?;
    let rival = register_rival(lab, kind, &instance).await?;
    cluster.delete(&stale).await?;
    stays(LONGER_THAN_A_DRAIN * 2, "the machine runs", async || {
        ensure!(is_running(lab, &instance), "it was terminated");
        Ok(())
    })
    .await?;
    let waiting = cluster.node(&stale).await?;
    ensure!(is_held(&waiting), "the Node was released");
    ensure!(!waiting.has_taint(TAINT), "a drain has begun");
    let withheld = warnings(cluster, &stale, "TerminationWithheld").await?;
    ensure!(!withheld.is_empty(), "no Warning says why it waits");

    untyped_nodes(cluster)
        .delete(&rival, &Default::default())
        .await?;
    cluster.wait_deleted(&stale).await?;
    ensure!(!is_running(lab, &instance), "the machine was left behind");
    Ok(())
}

#[tokio::test]
async fn a_machine_is_not_terminated_under_any_kind_of_second_node() -> Result<()> {
    let lab = &Lab::start().await?;
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let controller = lab.controller(&provider).args([
        "--controllers=*,node-termination",
        "--node-selector=pool!=other",
        "--node-monitor-period=1s",
    ]);
    let _controller = controller.start().await?;
    let results = join_all(RIVALS.map(|kind| lives_until_the_rival_goes(lab, kind))).await;
    all_hold(RIVALS.into_iter().zip(results))
}

#[tokio::test]
async fn a_node_with_a_time_past_the_year_9999_keeps_its_route_across_a_restart() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let odd = routed_instance(ec2, &table, 0);
    create_unreadable(cluster, node(&odd, 0)).await?;
    let provider = lab.provider().start().await?;
    let controller = with_routes(lab.controller(&provider)).start().await?;
    for serial in [1, 2] {
        let other = ec2.launch();
        cluster.create(node(&other, serial)).await?;
        wait_for_network(cluster, &other, "False").await?;
        passes(ec2, 2).await?;
        ensure!(ec2.calls("DeleteRoute") == 0, "its route was deleted");
        controller.restart().await?;
    }

    controller.wait_until_ready().await?;
    untyped_nodes(cluster)
        .delete(name(&odd), &Default::default())
        .await?;
    until("the route to go with its Node", || {
        !has_route(ec2, &table, 0, &odd)
    })
    .await
}

#[tokio::test]
async fn a_node_on_the_first_page_never_gets_the_prefix_of_one_on_a_later_page() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let prefix = |serial: usize| format!("2001:db8:0:0:{}::/80", serial + 1);
    let delegated =
        |serial| ec2.launch_with(|one| one.interfaces[0].ipv6_prefixes = vec![prefix(serial)]);
    let instances = [0, 1].map(delegated);
    // Nodes are listed by name: the impostors, the filler, and then `ip-…`.
    let impostors = ["a-joining-impostor", "a-joined-impostor"];
    let claims = [
        TestNode::joining(&instances[0]).renamed(impostors[0]),
        TestNode::joined(&instances[1]).renamed(impostors[1]),
    ];
    let filler = (0..1200).map(|n| TestNode::foreign(n).renamed(format!("filler-{n}")));
    let nodes = (claims.into_iter())
        .chain(filler.map(TestNode::with_images))
        .chain(instances.iter().map(TestNode::joining));
    cluster.create_all(nodes).await?;
    let provider = lab.provider().start().await?;
    provider.wait_until_ready().await?;
    let controller = lab.controller(&provider).arg("--controllers=*,node-ipam");
    let _controller = controller.start().await?;

    for (serial, instance) in instances.iter().enumerate() {
        let rightful = cluster.wait_joined(name(instance)).await?;
        assert_eq!(rightful.pod_cidrs(), [prefix(serial)]);
    }
    for impostor in impostors {
        let node = cluster.wait_joined(impostor).await?;
        let got = node.pod_cidrs();
        ensure!(got.is_empty(), "{impostor} got {got:?}");
    }
    Ok(())
}
