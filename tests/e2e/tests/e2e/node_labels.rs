//! `node-labels`, on a real API server.

use anyhow::Result;
use bulkhead_lab::ec2::Instance;
use bulkhead_lab::{Lab, NodeExt, TestNode};
use kube::ResourceExt;

const CAPACITY: &str = "bulkhead.internal/capacity-type";
const ROLE: &str = "node-role.kubernetes.io/ingress";

fn tag_for(label: &str) -> String {
    format!("k8s.io/cluster-autoscaler/node-template/label/{label}")
}

fn labelled(instance: &mut Instance) {
    instance.tag(tag_for("pool"), "blue");
    instance.tag(tag_for(ROLE), "");
}

#[tokio::test]
async fn labels_follow_tags_from_the_first_untainted_version_and_never_reach_an_impostor()
-> Result<()> {
    let lab = Lab::start().await?;
    let cluster = &lab.cluster;
    let history = cluster.record_nodes().await?;
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let controller = lab
        .controller(&provider)
        .arg("--controllers=cloud-node,node-labels");
    let controller = controller.start().await?;
    let instance = lab.ec2.launch_with(|instance| {
        labelled(instance);
        instance.tag(tag_for("owner"), "not a label value!");
        instance.tag(tag_for("theirs"), "same");
        instance.tag("team", "unprefixed");
        instance.spot = true;
    });
    let name = &instance.private_dns_name;
    cluster
        .create(TestNode::joining_by_name(&instance).label("theirs", "same"))
        .await?;
    let node = cluster.wait_joined(name).await?;
    let labels = ["pool", ROLE, CAPACITY, "owner", "team"].map(|key| node.label(key));
    assert_eq!(labels, [Some("blue"), Some(""), Some("spot"), None, None]);
    let event = cluster.wait_for_event(name, "InvalidLabelTag").await?;
    assert!(event.message.unwrap().contains(&tag_for("owner")));
    for version in history.of(name) {
        assert!(version.node.is_uninitialized() || version.node.label("pool").is_some());
    }
    assert_eq!(
        cluster.writes_to(name)?.len(),
        2,
        "the labels cost no third write"
    );

    let unclaimed = lab.ec2.launch_with(labelled);
    for (impostor, victim) in [("rival", &instance), ("squatter", &unclaimed)] {
        cluster
            .create(TestNode::joining(victim).renamed(impostor))
            .await?;
        cluster.wait_for_event(impostor, "LabelsWithheld").await?;
        let node = cluster.node(impostor).await?;
        assert_eq!(
            ["pool", ROLE, CAPACITY].map(|key| node.label(key)),
            [None; 3]
        );
    }
    assert_eq!(cluster.node(name).await?.label("pool"), Some("blue"));
    cluster.delete("rival").await?;

    // The record of what was written is on the Node, so a successor can prune.
    controller.kill();
    lab.ec2.update(&instance.id, |instance| {
        instance.tags.remove(&tag_for(ROLE));
        instance.tags.remove(&tag_for("theirs"));
        instance.tag(tag_for("pool"), "green");
    });
    controller.restart().await?;
    let node = cluster
        .wait_for(name, "green", |node| node.label("pool") == Some("green"))
        .await?;
    assert_eq!(
        [ROLE, "theirs"].map(|key| node.label(key)),
        [None, Some("same")]
    );

    controller.kill();
    let alone = [
        "--controllers=node-labels",
        "--node-labels-tag-prefix=label:",
    ];
    let _controller = lab.controller(&provider).args(alone).start().await?;
    let late = lab
        .ec2
        .launch_with(|instance| instance.tag("label:tier", "gold"));
    let name = cluster.create(TestNode::joined(&late)).await?.name_any();
    let node = cluster
        .wait_for(&name, "gold", |node| node.label("tier") == Some("gold"))
        .await?;
    assert_eq!(node.label(CAPACITY), Some("on-demand"));
    Ok(())
}
