//! `node-ipam`, on a real API server.

use anyhow::Result;
use bulkhead_lab::{Lab, NodeExt, TestNode};
use kube::ResourceExt;

#[tokio::test]
async fn a_node_waits_for_its_prefix_and_a_set_pod_cidr_is_never_touched() -> Result<()> {
    let lab = Lab::start().await?;
    let cluster = &lab.cluster;
    // No refresh comes to its aid: a waiting Node must be asked about afresh.
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let launch = lab
        .controller(&provider)
        .arg("--controllers=cloud-node,node-ipam");

    let dual_stack = launch
        .clone()
        .arg("--cluster-cidr=2001:db8::/56,10.244.0.0/16");
    let refusal = dual_stack.run().await?.success().unwrap_err().to_string();
    assert!(
        refusal.contains("node-ipam") && refusal.contains("10.244.0.0/16"),
        "{refusal}"
    );

    let with_prefix = |prefix: &str| {
        lab.ec2
            .launch_with(|instance| instance.interfaces[0].ipv6_prefixes.push(prefix.into()))
    };
    let preset = TestNode::joining(&with_prefix("2001:db8:0:0:1::/80")).pod_cidr("10.1.0.0/24");
    let preset = cluster.create(preset).await?.name_any();
    let late = lab.ec2.launch_with(|instance| {
        instance
            .add_interface(0, 1)
            .ipv6_prefixes
            .push("2001:db8:0:0:2::/80".into());
    });
    let name = cluster.create(TestNode::joining(&late)).await?.name_any();
    let controller = launch.arg("--node-monitor-period=200ms").start().await?;

    cluster.wait_joined(&name).await?;
    let event = cluster.wait_for_event(&name, "CIDRNotAvailable").await?;
    assert!(event.message.unwrap().contains("no IPv6 prefix"));
    assert!(cluster.node(&name).await?.pod_cidrs().is_empty());
    lab.ec2.update(&late.id, |instance| {
        instance.interfaces[0].ipv6_prefixes = ["2001:db8:0:0:10::/80", "2001:db8:0:0:9::/80"]
            .map(Into::into)
            .into();
    });
    let node = cluster
        .wait_for(&name, "a pod CIDR", |node| !node.pod_cidrs().is_empty())
        .await?;
    assert_eq!(node.pod_cidrs(), ["2001:db8:0:0:9::/80"]);
    assert_eq!(
        node.spec.unwrap().pod_cidr.as_deref(),
        Some("2001:db8:0:0:9::/80")
    );

    assert_eq!(
        cluster.wait_joined(&preset).await?.pod_cidrs(),
        ["10.1.0.0/24"]
    );
    assert_eq!(cluster.writes_to(&preset)?.len(), 2);
    let errors = [("controller", "node-ipam"), ("result", "error")];
    assert_eq!(
        controller
            .metrics()
            .await?
            .sum("bulkhead_reconciles_total", &errors),
        0.0
    );
    Ok(())
}
