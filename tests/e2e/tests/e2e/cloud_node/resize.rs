//! An instance is stopped, given another type and started.

use anyhow::Result;
use bulkhead_lab::{
    Lab, NodeExt, TestNode,
    ec2::{Instance, REGION, State},
};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

const TYPE: &str = "node.kubernetes.io/instance-type";
const OLD_TYPE: &str = "beta.kubernetes.io/instance-type";
const OLD_REGION: &str = "failure-domain.beta.kubernetes.io/region";

async fn label_as(lab: &Lab, tool: &str, instance: &Instance, labels: Value) -> Result<()> {
    let params = PatchParams {
        field_manager: Some(tool.into()),
        ..PatchParams::default()
    };
    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
    let nodes = lab.cluster.nodes();
    nodes
        .patch(&instance.private_dns_name, &params, &patch)
        .await?;
    Ok(())
}

#[tokio::test]
async fn the_type_labels_follow_a_resize_unless_another_tool_set_them() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let _controller = lab.controller(&provider).start().await?;
    let [ours, overridden, upstreams, labelled] = [(); 4].map(|()| lab.ec2.launch());
    for instance in [&ours, &overridden] {
        let node = TestNode::joining(instance).label("example.com/size", "m5.large");
        lab.cluster.create(node).await?;
        lab.cluster.wait_joined(&instance.private_dns_name).await?;
    }
    let labels = json!({TYPE: "batch", OLD_TYPE: "batch"});
    label_as(&lab, "kubectl-label", &overridden, labels).await?;
    lab.cluster.create(TestNode::joined(&upstreams)).await?;
    let labels = json!({TYPE: "m5.large", OLD_TYPE: "m5.large", OLD_REGION: REGION});
    label_as(&lab, "aws-cloud-controller-manager", &upstreams, labels).await?;
    lab.cluster.create(TestNode::joined(&labelled)).await?;
    let labels = json!({TYPE: "batch", "topology.kubernetes.io/region": REGION});
    label_as(&lab, "kubelet", &labelled, labels).await?;

    // The second time, upstream's labels have become this controller's.
    for (round, size) in [(1, "m5.xlarge"), (2, "c6i.large")] {
        let cases = [
            (&ours, [Some(size); 2]),
            (&upstreams, [Some(size); 2]),
            (&overridden, [Some("batch"); 2]),
            (&labelled, [Some("batch"), None]),
        ];
        for (last, (instance, expected)) in (1..).zip(cases) {
            // The new address shows when the controller has seen the instance as it is now.
            let ip = [192, 0, 2, round * 10 + last].into();
            lab.ec2.set_state(&instance.id, State::Stopped);
            lab.ec2.update(&instance.id, |it| {
                (it.instance_type, it.state) = (size.into(), State::Running);
                it.set_public_ip(ip);
            });
            let (name, ip) = (&instance.private_dns_name, ip.to_string());
            let settled = |node: &_| {
                NodeExt::addresses(node).contains(&("ExternalIP", &ip))
                    && [TYPE, OLD_TYPE].map(|label| NodeExt::label(node, label)) == expected
            };
            lab.cluster.wait_for(name, "its labels", settled).await?;
        }
    }
    let node = lab.cluster.node(&ours.private_dns_name).await?;
    assert_eq!(node.label("example.com/size"), Some("m5.large"));
    Ok(())
}
