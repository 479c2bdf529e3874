//! Every controller in one process.

use std::net::Ipv6Addr;

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{Instance, Request};
use bulkhead_lab::{Lab, Launch, NodeExt, Service, TestNode, until};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

const NODES: u16 = 1000;
const JOINING: u16 = 50;
const MARKER_LABEL: &str = "k8s.io/cloud-provider-aws";
const ALL: [&str; 7] = [
    "cloud-node",
    "cloud-node-lifecycle",
    "route",
    "node-ipam",
    "node-labels",
    "node-termination",
    "tagging",
];

fn prefix(number: u16) -> String {
    format!("2001:db8:0:1:{:x}::/80", number + 1)
}

fn ipv6_only(instance: &mut Instance, number: u16) {
    instance.make_ipv6_only(Ipv6Addr::new(0x2001, 0xdb8, 0, 1, 0, 0, 0, number + 1));
    instance.interfaces[0].ipv6_prefixes.push(prefix(number));
    instance.tag("k8s.io/cluster-autoscaler/node-template/label/pool", "blue");
    instance.tag("bulkhead.internal/terminate-on-delete", "true");
}

/// As the controllers would leave it, which spares the API server thousands of writes.
fn settled_node(instance: &Instance) -> TestNode {
    let interface = &instance.interfaces[0];
    TestNode::joined(instance)
        .address("InternalIP", &interface.ipv6_addresses[0].to_string())
        .pod_cidr(&interface.ipv6_prefixes[0])
        .finalizer("bulkhead.internal/termination")
        .label("pool", "blue")
        .label("bulkhead.internal/capacity-type", "on-demand")
        .label(MARKER_LABEL, "fba40892a14e144d7bf81a4135249286")
        .condition("NetworkUnavailable", "False", "RouteCreated")
}

fn is_settled(node: &Node) -> bool {
    node.has_joined()
        && !node.pod_cidrs().is_empty()
        && !node.finalizers().is_empty()
        && node.label("pool").is_some()
        && node.label(MARKER_LABEL).is_some()
        && node.condition_status("NetworkUnavailable") == Some("False")
}

fn provider(lab: &Lab) -> Launch {
    let config = "[Global]\nNodeIPFamilies = ipv6\n";
    lab.provider()
        .cloud_config(config)
        .arg("--refresh-interval=3s")
}

fn every_controller(lab: &Lab, provider: &Service) -> Launch {
    lab.controller(provider)
        .arg(format!("--controllers={}", ALL.join(",")))
        .args([
            "--tags=team=a",
            "--cluster-cidr=2001:db8:0:1::/64",
            "--route-reconciliation-period=2s",
        ])
}

/// The DescribeInstances requests from a cold start until the fourth listing begins.
async fn requests_in_three_refreshes(
    lab: &Lab,
    controller: impl Fn(&Service) -> Launch,
) -> Result<usize> {
    let begins_listing = |request: &Request| {
        request.action == "DescribeInstances"
            && !request.filter("tag-key").is_empty()
            && request.param("NextToken").is_none()
    };
    let provider = provider(lab).start().await?;
    lab.ec2.clear_requests();
    let controller = controller(&provider).start().await?;
    controller.wait_until_ready().await?;
    until("four listings", || lab.ec2.count(begins_listing) >= 4).await?;
    let requests = lab.ec2.requests_for("DescribeInstances");
    let mut listings = requests
        .iter()
        .enumerate()
        .filter(|(_, request)| begins_listing(request));
    Ok(listings
        .nth(3)
        .map_or(requests.len(), |(earlier, _)| earlier))
}

#[tokio::test]
async fn ipv6_only_nodes_join_and_once_settled_cost_no_more_than_with_cloud_node_alone()
-> Result<()> {
    let lab = Lab::start().await?;
    lab.ec2.add_route_table();
    let launch = |number| lab.ec2.launch_with(|instance| ipv6_only(instance, number));
    let instances = Vec::from_iter((0..NODES).map(launch));
    let (joining, settled) = instances.split_at(JOINING.into());
    let nodes = joining
        .iter()
        .map(TestNode::joining_by_name)
        .chain(settled.iter().map(settled_node));
    lab.cluster.create_all(nodes).await?;
    let history = lab.cluster.record_nodes().await?;
    {
        let provider = provider(&lab).start().await?;
        let controller = every_controller(&lab, &provider).start().await?;
        history
            .wait_for_count(NODES.into(), "settled", is_settled)
            .await?;
        let is_tagged = |instance: &Instance| instance.tags.contains_key("team");
        until("the tags", || lab.ec2.instances().iter().all(is_tagged)).await?;
        let metrics = controller.metrics().await?;
        for name in ALL {
            let own = [("controller", name)];
            assert!(
                metrics.get("bulkhead_reconciles_total", &own).is_some(),
                "{name}"
            );
            assert!(
                metrics.get("bulkhead_queue_depth", &own).is_some(),
                "{name}"
            );
        }
    }
    let node = lab.cluster.node(&instances[7].private_dns_name).await?;
    assert_eq!(node.pod_cidrs(), [prefix(7)]);
    assert_eq!(node.addresses()[0], ("InternalIP", "2001:db8:0:1::8"));
    // The pod CIDR and the finalizer come with the write that removes the taint.
    let versions_of_one = history.of(&node.name_any());
    let joined = versions_of_one
        .iter()
        .find(|version| version.node.has_joined());
    let joined = joined.context("no joined version")?;
    assert!(!joined.node.pod_cidrs().is_empty() && !joined.node.finalizers().is_empty());
    println!(
        "joining: {:?}, {} Node writes",
        lab.ec2.calls_by_action(),
        lab.cluster.writes()?.len()
    );

    let versions = history.all().len();
    let alone = |provider: &Service| lab.controller(provider).arg("--controllers=cloud-node");
    let alone = requests_in_three_refreshes(&lab, alone).await?;
    let all =
        requests_in_three_refreshes(&lab, |provider| every_controller(&lab, provider)).await?;
    println!("DescribeInstances in three refreshes: {alone} alone, {all} with every controller");
    assert!(all <= alone);
    assert_eq!((lab.ec2.writes(), history.all().len()), (0, versions));
    Ok(())
}
