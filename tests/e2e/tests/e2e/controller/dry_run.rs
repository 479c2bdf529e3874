//! `--dry-run` writes nothing, and reports every write that it would make.

use std::net::Ipv4Addr;

use anyhow::Result;
use bulkhead_lab::{
    Lab, Service, TestNode,
    ec2::{Fault, Instance, REGION, Request},
};
use serde_json::{Value, json};

use super::register;

/// As the upstream controller leaves it.
fn initialized_by_upstream(instance: &Instance, first_address: Ipv4Addr) -> TestNode {
    let name = &instance.private_dns_name;
    let node = TestNode::named(name)
        .provider_id(instance.provider_id())
        .label("topology.k8s.aws/zone-id", "use1-az1")
        .address("InternalIP", &first_address.to_string())
        .address("InternalDNS", name)
        .address("Hostname", name);
    let labels = [
        ("node.kubernetes.io/instance-type", "m5.large"),
        ("beta.kubernetes.io/instance-type", "m5.large"),
        ("topology.kubernetes.io/zone", &instance.zone),
        ("failure-domain.beta.kubernetes.io/zone", &instance.zone),
        ("topology.kubernetes.io/region", REGION),
        ("failure-domain.beta.kubernetes.io/region", REGION),
    ];
    labels
        .iter()
        .fold(node, |node, (key, value)| node.label(key, value))
}

async fn once(lab: &Lab, provider: &Service) -> Result<(Option<i32>, Value)> {
    let launch = lab.controller(provider).without("--leader-elect");
    let output = launch.args(["--dry-run", "--once"]).run().await?;
    let all: Value = serde_json::from_str(&output.stdout)?;
    let report =
        json!({"complete": all["complete"], "nodes": all["nodes"], "changes": all["changes"]});
    Ok((output.code, report))
}

#[tokio::test]
async fn a_dry_run_reports_the_gravest_first_and_writes_nothing() -> Result<()> {
    let lab = Lab::start().await?;
    let [settled, moved, dead] = [(); 3].map(|()| lab.ec2.launch());
    let ip = |instance: &Instance| instance.private_ip().unwrap();
    lab.cluster
        .create(initialized_by_upstream(&settled, ip(&settled)))
        .await?;
    lab.cluster.create(TestNode::foreign(0)).await?;
    let provider = lab.provider().start().await?;
    let nothing = json!({"complete": true, "nodes": 2, "changes": []});
    assert_eq!(once(&lab, &provider).await?, (Some(0), nothing));

    let joining = register(&lab, |node| node).await?;
    let (code, report) = once(&lab, &provider).await?;
    let untaint = json!({
        "impact": "change",
        "target": joining,
        "controller": "cloud-node",
        "change": "remove taint node.cloudprovider.kubernetes.io/uninitialized:NoSchedule",
        "kind": "node",
        "name": joining,
        "node": joining,
        "reason": "the cloud shows its instance, so the Node can join",
    });
    assert!(
        code == Some(3) && report["changes"].as_array().unwrap().contains(&untaint),
        "{report}"
    );

    lab.cluster
        .create(initialized_by_upstream(&moved, Ipv4Addr::new(10, 9, 9, 9)))
        .await?;
    lab.cluster
        .create(initialized_by_upstream(&dead, ip(&dead)).ready(false))
        .await?;
    lab.ec2.terminate(&dead.id);
    provider.restart().await?;
    let (code, report) = once(&lab, &provider).await?;
    let entry = |index: usize| {
        ["impact", "target"].map(|key| report["changes"][index][key].as_str().unwrap())
    };
    assert_eq!(code, Some(4));
    assert_eq!(entry(0), ["deletion", &dead.private_dns_name]);
    assert_eq!(entry(1), ["first_address", &moved.private_dns_name]);
    assert_eq!(entry(2), ["change", &joining]);

    let lasting = lab.controller(&provider).without("--leader-elect");
    let lasting = lasting
        .args(["--dry-run", "--node-monitor-period=100ms"])
        .start()
        .await?;
    lasting.wait_for_log("delete the Node").await?;
    let late = register(&lab, |node| node).await?;
    lasting.wait_for_log(&late).await?;
    assert!(lasting.terminate().await?.success());
    assert_eq!(lasting.log_lines("delete the Node").len(), 1);

    // What could not be looked at must not pass for a clean bill.
    let unlucky = lab.ec2.launch();
    lab.cluster.create(TestNode::joining(&unlucky)).await?;
    lab.ec2
        .inject(Fault::error(403, "UnauthorizedOperation", "denied"));
    let (code, report) = once(&lab, &provider).await?;
    assert_eq!((code, &report["complete"]), (Some(1), &json!(false)));

    assert!(lab.cluster.writes()?.is_empty());
    assert_eq!(lab.ec2.writes(), 0);
    Ok(())
}

#[tokio::test]
async fn a_report_is_incomplete_if_the_read_that_could_delete_a_node_fails() -> Result<()> {
    let lab = Lab::start().await?;
    let [_listed, purged] = [(); 2].map(|()| lab.ec2.launch());
    let node = TestNode::joined(&purged).ready(false);
    lab.cluster.create(node).await?;
    lab.ec2.purge(&purged.id);
    let by_id = move |request: &Request| request.mentions(&purged.id);
    let denied = Fault::error(403, "UnauthorizedOperation", "denied");
    lab.ec2.inject(denied.when(by_id));
    let provider = lab.provider().start().await?;
    let unsure = json!({"complete": false, "nodes": 1, "changes": []});
    assert_eq!(once(&lab, &provider).await?, (Some(1), unsure));
    Ok(())
}

#[tokio::test]
async fn a_dry_run_does_not_claim_to_have_released_a_node() -> Result<()> {
    let lab = Lab::start().await?;
    let held = TestNode::named("held").finalizer("bulkhead.internal/termination");
    lab.cluster.create(held).await?;
    lab.cluster.delete("held").await?;
    let provider = lab.provider().start().await?;
    let launch = lab.controller(&provider).without("--leader-elect");
    let flags = ["--dry-run", "--once", "--controllers=node-termination"];
    let output = launch.args(flags).run().await?;
    assert!(output.stdout.contains("remove finalizer"), "{output:?}");
    assert!(!output.stderr.contains("released the Node"), "{output:?}");
    Ok(())
}
