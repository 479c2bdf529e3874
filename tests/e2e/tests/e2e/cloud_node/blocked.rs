//! A Node that cannot join says why, delays no other, and joins when the cause has gone.

use anyhow::{Result, ensure};
use bulkhead_lab::{Cluster, Lab, NodeExt, TestNode, ec2::State, eventually};
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::Api;
use serde_json::{from_value, json};

use super::assert_never_half_initialized;

const NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
const OLDEST: &str = "bulkhead_oldest_tainted_node_age_seconds";

#[tokio::test]
async fn each_cause_is_told_once_and_its_end_lets_the_node_join() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let hidden = ec2.launch_with(|it| it.hidden = true);
    let nameless = ec2.launch_with(|it| it.hidden = true);
    let bare = ec2.launch_with(|it| it.interfaces[0].status = "attaching".into());
    let ending = ec2.launch_with(|it| it.state = State::ShuttingDown);
    let [misled, ambiguous, frozen, healthy] = [(); 4].map(|()| ec2.launch());
    let twin = ec2.launch_with(|it| it.set_private_ip(ambiguous.private_ip().unwrap()));
    let blocked = [
        (
            TestNode::joining(&hidden),
            "InstanceNotFound",
            "--provider-id",
        ),
        (
            TestNode::joining_by_name(&nameless),
            "InstanceNotFound",
            "name the Node after",
        ),
        (
            TestNode::joining(&bare),
            "InstanceHasNoAddress",
            "IP families",
        ),
        (
            TestNode::joining(&ending),
            "InstanceTerminated",
            "Delete the Node",
        ),
        (
            TestNode::joining(&misled).annotation(NODE_IP, "192.0.2.1"),
            "InvalidNodeIP",
            "--node-ip",
        ),
        (
            TestNode::joining_by_name(&ambiguous),
            "InstanceLookupFailed",
            &twin.id,
        ),
        (
            TestNode::joining(&frozen).label("frozen", ""),
            "NodeWriteRefused",
            "admission",
        ),
    ];
    let history = cluster.record_nodes().await?;
    let mut expected = Vec::new();
    for (node, reason, advice) in blocked {
        expected.push((
            cluster.create(node).await?.metadata.name.unwrap(),
            reason,
            advice,
        ));
    }
    refuse_writes_to_frozen_nodes(cluster, &frozen.private_dns_name).await?;

    let provider = bulkhead_lab::Launch::provider(ec2).start().await?;
    let controller = bulkhead_lab::Launch::controller(cluster, &provider);
    let controller = controller.arg("--concurrent-node-syncs=1").start().await?;
    for (name, reason, advice) in &expected {
        let event = cluster.wait_for_event(name, reason).await?;
        assert_eq!(event.type_.as_deref(), Some("Warning"));
        assert!(
            event.message.as_ref().unwrap().contains(advice),
            "{event:?}"
        );
        assert!(
            controller
                .metrics()
                .await?
                .get(OLDEST, &[("reason", reason)])
                .is_some()
        );
    }
    cluster.create(TestNode::joining(&healthy)).await?;
    cluster.wait_joined(&healthy.private_dns_name).await?;

    // Those that lack something are asked about together, again and again.
    ec2.clear_requests();
    let together = |request: &bulkhead_lab::ec2::Request| {
        [&hidden, &bare, &misled]
            .iter()
            .all(|it| request.mentions(&it.id))
    };
    bulkhead_lab::until("two shared rechecks", || ec2.count(together) >= 2).await?;
    for (name, ..) in &expected {
        assert!(cluster.node(name).await?.is_uninitialized());
        assert_eq!(cluster.events(name).await?.len(), 1, "{name}");
    }

    ec2.set_hidden(&hidden.id, false);
    ec2.set_hidden(&nameless.id, false);
    ec2.update(&bare.id, |it| it.interfaces[0].status = "in-use".into());
    ec2.terminate(&twin.id);
    let no_node_ip = json!({"metadata": {"annotations": {NODE_IP: null}}});
    cluster.patch(&misled.private_dns_name, no_node_ip).await?;
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(cluster.client());
    bindings.delete("frozen", &Default::default()).await?;
    history
        .wait_for_count(7, "joined", NodeExt::has_joined)
        .await?;
    assert!(
        cluster
            .node(&ending.private_dns_name)
            .await?
            .is_uninitialized()
    );
    assert_never_half_initialized(&history);
    Ok(())
}

async fn refuse_writes_to_frozen_nodes(cluster: &Cluster, one_of_them: &str) -> Result<()> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
    let policy: ValidatingAdmissionPolicy = from_value(json!({
        "metadata": {"name": "frozen"},
        "spec": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "!('frozen' in object.metadata.labels)"}],
        },
    }))?;
    let binding: ValidatingAdmissionPolicyBinding = from_value(json!({
        "metadata": {"name": "frozen"},
        "spec": {"policyName": "frozen", "validationActions": ["Deny"]},
    }))?;
    Api::all(cluster.client())
        .create(&Default::default(), &policy)
        .await?;
    Api::all(cluster.client())
        .create(&Default::default(), &binding)
        .await?;
    eventually("the policy to apply", async || {
        let touch = json!({"metadata": {"labels": {"touched": ""}}});
        ensure!(cluster.patch(one_of_them, touch).await.is_err());
        Ok(())
    })
    .await
}
