//! What a Node gets, and with how many writes.

use std::net::Ipv4Addr;

use anyhow::Result;
use bulkhead_lab::{
    Lab, NodeExt, Service, TestNode,
    ec2::{Fault, REGION},
    until,
};

use super::{assert_never_half_initialized, writes_to};

const NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
const TOPOLOGY_LABEL: &str = "topology.k8s.aws/network-node-layer-1";

#[tokio::test]
async fn a_node_gets_its_identity_in_two_writes_and_keeps_its_addresses() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let controller = lab.controller(&provider).start().await?;
    let history = lab.cluster.record_nodes().await?;

    identity_and_other_taints(&lab, &controller).await?;
    node_ip(&lab).await?;
    shuffled_interfaces(&lab).await?;
    late_labels_after_a_restart(&lab, &controller).await?;
    assert_never_half_initialized(&history);
    changed_addresses(&lab).await?;
    assert!(lab.cluster.all_events().await?.is_empty());
    changed_family(&lab, &controller).await
}

async fn changed_family(lab: &Lab, controller: &Service) -> Result<()> {
    let instance = lab.ec2.launch();
    let name = &instance.private_dns_name;
    let node = TestNode::named(name).provider_id(instance.provider_id());
    lab.cluster
        .create(node.address("InternalIP", "2001:db8::7"))
        .await?;
    let event = lab
        .cluster
        .wait_for_event(name, "AddressFamilyChanged")
        .await?;
    let change = format!("from 2001:db8::7 to {}", instance.private_ip().unwrap());
    assert!(crate::scene::says(&event, &change), "{event:?}");
    controller
        .wait_for_metric("bulkhead_address_family_changes_total", &[], 1.0)
        .await
}

async fn identity_and_other_taints(lab: &Lab, controller: &Service) -> Result<()> {
    let instance = lab
        .ec2
        .launch_with(|it| it.set_public_ip(Ipv4Addr::new(192, 0, 2, 7)));
    let name = &instance.private_dns_name;
    let node = TestNode::joining_by_name(&instance)
        .taint("node.cilium.io/agent-not-ready")
        .address("Hostname", "from-the-kubelet");
    lab.cluster.create(node).await?;

    let node = lab.cluster.wait_joined(name).await?;
    assert_eq!(node.provider_id(), Some(&*instance.provider_id()));
    assert_eq!(node.taint_keys(), ["node.cilium.io/agent-not-ready"]);
    let private_ip = instance.private_ip().unwrap().to_string();
    let addresses = [
        ("InternalIP", &*private_ip),
        ("ExternalIP", "192.0.2.7"),
        ("InternalDNS", name),
        ("Hostname", name),
        ("ExternalDNS", &instance.public_dns_name),
    ];
    assert_eq!(node.addresses(), addresses);
    for (label, value) in [
        ("node.kubernetes.io/instance-type", "m5.large"),
        ("beta.kubernetes.io/instance-type", "m5.large"),
        ("topology.kubernetes.io/zone", &instance.zone),
        ("failure-domain.beta.kubernetes.io/zone", &instance.zone),
        ("topology.kubernetes.io/region", REGION),
        ("failure-domain.beta.kubernetes.io/region", REGION),
    ] {
        assert_eq!(node.label(label), Some(value), "{label}");
    }
    assert!(node.label("topology.k8s.aws/zone-id").is_some());
    assert_eq!(
        writes_to(&lab.cluster, name, 2).await?,
        ["nodes/status", "nodes"]
    );
    controller
        .wait_for_metric("bulkhead_nodes_initialized_total", &[], 1.0)
        .await
}

async fn node_ip(lab: &Lab) -> Result<()> {
    let instance = lab.ec2.launch_with(|it| {
        it.interfaces[0]
            .private_ips
            .push(Ipv4Addr::new(10, 0, 200, 1));
    });
    let name = &*instance.private_dns_name;
    lab.cluster
        .create(TestNode::joining(&instance).annotation(NODE_IP, "10.0.200.1"))
        .await?;
    let expected = [
        ("InternalIP", "10.0.200.1"),
        ("InternalDNS", name),
        ("Hostname", name),
    ];
    assert_eq!(lab.cluster.wait_joined(name).await?.addresses(), expected);
    Ok(())
}

/// The simulator lists interfaces and addresses in a new order on every read.
async fn shuffled_interfaces(lab: &Lab) -> Result<()> {
    let instance = lab.ec2.launch_with(|it| {
        for (card, device) in [(0, 1), (1, 0), (0, 2)] {
            let address = |last| Ipv4Addr::new(10, 0, 210 + card * 3 + device, last);
            it.add_interface(card.into(), device.into()).private_ips = vec![address(9), address(1)];
        }
    });
    let name = &instance.private_dns_name;
    lab.cluster.create(TestNode::joining(&instance)).await?;
    let joined = lab.cluster.wait_joined(name).await?;
    let primary = instance.private_ip().unwrap().to_string();
    assert_eq!(joined.addresses()[0], ("InternalIP", &*primary));

    let reads = lab.ec2.calls("DescribeInstances");
    until("four more reads", || {
        lab.ec2.calls("DescribeInstances") > reads + 4
    })
    .await?;
    assert_eq!(lab.cluster.node(name).await?.status, joined.status);
    assert_eq!(lab.cluster.writes_to(name)?.len(), 2);
    Ok(())
}

async fn late_labels_after_a_restart(lab: &Lab, controller: &Service) -> Result<()> {
    lab.ec2.inject(Fault::hang().on("DescribeInstanceTopology"));
    let instance = lab.ec2.launch_with(|it| {
        it.instance_type = "p5.48xlarge".into();
        it.topology = vec!["nn-1".into(), "nn-2".into()];
    });
    let name = &instance.private_dns_name;
    lab.cluster.create(TestNode::joining(&instance)).await?;
    assert_eq!(
        lab.cluster.wait_joined(name).await?.label(TOPOLOGY_LABEL),
        None
    );

    controller.kill();
    lab.ec2.clear_faults();
    controller.restart().await?;
    let labelled = |node: &_| NodeExt::label(node, TOPOLOGY_LABEL) == Some("nn-1");
    lab.cluster.wait_for(name, "its topology", labelled).await?;
    Ok(())
}

async fn changed_addresses(lab: &Lab) -> Result<()> {
    let (ours, unclaimed) = (lab.ec2.launch(), lab.ec2.launch());
    lab.cluster.create(TestNode::joined(&ours)).await?;
    lab.cluster
        .create(TestNode::named(&unclaimed.private_dns_name))
        .await?;
    lab.cluster.create(TestNode::named("laptop")).await?;
    for (instance, last) in [(&ours, 21), (&unclaimed, 22)] {
        let (name, ip) = (&instance.private_dns_name, Ipv4Addr::new(192, 0, 2, last));
        let named = |node: &_| NodeExt::addresses(node).contains(&("Hostname", name));
        lab.cluster.wait_for(name, "its addresses", named).await?;
        lab.ec2.update(&instance.id, |it| it.set_public_ip(ip));
        let public = |node: &_| NodeExt::addresses(node).contains(&("ExternalIP", &ip.to_string()));
        lab.cluster
            .wait_for(name, "its new address", public)
            .await?;
    }
    let node = lab.cluster.node(&unclaimed.private_dns_name).await?;
    assert_eq!(
        (
            node.provider_id(),
            node.label("topology.kubernetes.io/zone")
        ),
        (None, None)
    );
    assert!(lab.cluster.writes_to("laptop")?.is_empty());
    let by_name = |request: &bulkhead_lab::ec2::Request| {
        request.mentions("laptop") || request.mentions(&unclaimed.private_ip().unwrap().to_string())
    };
    assert_eq!(lab.ec2.count(by_name), 0);
    Ok(())
}

/// Here the provider would not look at the cloud again for an hour.
#[tokio::test]
async fn a_cached_answer_neither_outlives_the_update_frequency_nor_serves_a_reused_name()
-> Result<()> {
    let lab = Lab::start().await?;
    let (member, untagged) = (lab.ec2.launch(), lab.ec2.launch_with(|it| it.tags.clear()));
    let (replaced, claimed) = (lab.ec2.launch(), lab.ec2.launch());
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let controller = lab.controller(&provider).start().await?;
    for instance in [&member, &untagged, &replaced, &claimed] {
        lab.cluster.create(TestNode::joining(instance)).await?;
        lab.cluster.wait_joined(&instance.private_dns_name).await?;
    }

    // A new machine takes an old one's address: once after the old Node has gone, and once
    // under another form of the name while the old Node is still there.
    lab.cluster.delete(&replaced.private_dns_name).await?;
    let short_name = claimed.private_dns_name.split('.').next().unwrap();
    for (old, name) in [
        (&replaced, &*replaced.private_dns_name),
        (&claimed, short_name),
    ] {
        lab.ec2.terminate(&old.id);
        let successor = lab
            .ec2
            .launch_with(|it| it.set_private_ip(old.private_ip().unwrap()));
        lab.cluster
            .create(TestNode::joining_by_name(&successor).renamed(name))
            .await?;
        let node = lab.cluster.wait_joined(name).await?;
        assert_eq!(node.provider_id(), Some(&*successor.provider_id()));
    }

    controller.kill();
    let frequent = lab
        .controller(&provider)
        .arg("--node-status-update-frequency=1s");
    let _controller = frequent.start().await?;
    for (instance, last) in [(&member, 1), (&untagged, 2), (&member, 3), (&untagged, 4)] {
        let ip = Ipv4Addr::new(192, 0, 2, last);
        lab.ec2.update(&instance.id, |it| it.set_public_ip(ip));
        let public = |node: &_| NodeExt::addresses(node).contains(&("ExternalIP", &ip.to_string()));
        lab.cluster
            .wait_for(&instance.private_dns_name, "its new address", public)
            .await?;
    }
    Ok(())
}
