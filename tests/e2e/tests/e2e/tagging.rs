//! `tagging`, on a real API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::Instance;
use bulkhead_lab::{Lab, NodeExt, TestNode, stays, until};
use k8s_openapi::api::core::v1::Node;

const MARKER_LABEL: &str = "k8s.io/cloud-provider-aws";
/// `printf 'env=,team=a' | md5sum`
const MARKER: &str = "fe34d62f2d7f7eeeae22a4f767a2815f";

fn is_marked(node: &Node) -> bool {
    node.label(MARKER_LABEL) == Some(MARKER)
}

#[tokio::test]
async fn tags_are_batched_repaired_and_removed_and_upstreams_work_is_not_redone() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let team_of = |instance: &Instance| ec2.instance(&instance.id)?.tags.remove("team");
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let launch = lab.controller(&provider).arg("--controllers=tagging");
    for (flags, cause) in [
        (&["--resources=instance"][..], "--tags"),
        (&["--tags="], "KEY=VALUE"),
        (&["--tags=a=b", "--resources=volume"], "instance"),
    ] {
        let refusal = launch
            .clone()
            .args(flags.iter().copied())
            .run()
            .await?
            .success();
        assert!(
            refusal.unwrap_err().to_string().contains(cause),
            "{flags:?}"
        );
    }

    let inherited = ec2.launch_with(|instance| {
        instance.tag("team", "a");
        instance.tag("env", "");
    });
    cluster
        .create(TestNode::joined(&inherited).label(MARKER_LABEL, MARKER))
        .await?;
    let full = ec2.launch_with(|instance| (1..50).for_each(|n| instance.tag(n.to_string(), "")));
    let stranger = ec2.launch_with(|instance| instance.move_to_cluster("other"));
    let fresh = ec2.launch_many(60);
    cluster
        .create_all(fresh.iter().chain([&full, &stranger]).map(TestNode::joined))
        .await?;
    let history = cluster.record_nodes().await?;
    let launch = launch.args(["--tags=team=a,env=", "--resources=instance"]);

    let rehearsal = launch.clone().args(["--dry-run", "--once"]).run().await?;
    assert!(
        rehearsal.stdout.contains(&fresh[0].id),
        "{}",
        rehearsal.stdout
    );
    assert_eq!((ec2.writes(), cluster.writes()?.len()), (0, 0));
    // It has tried the permissions, by requests that change nothing.
    ec2.clear_requests();

    let controller = launch.clone().start().await?;
    history.wait_for_count(61, "marked", is_marked).await?;
    assert!(
        fresh
            .iter()
            .all(|instance| team_of(instance).as_deref() == Some("a"))
    );
    println!(
        "60 instances were tagged in {} requests",
        ec2.calls("CreateTags")
    );
    assert!(ec2.calls("CreateTags") <= 3);
    let event = cluster
        .wait_for_event(&full.private_dns_name, "TaggingFailed")
        .await?;
    assert!(event.message.unwrap().contains("no room"));
    for untouched in [&inherited, &full, &stranger] {
        assert_eq!(
            ec2.count(|request| request.is_write() && request.mentions(&untouched.id)),
            0
        );
        assert!(cluster.writes_to(&untouched.private_dns_name)?.is_empty());
    }

    ec2.update(&inherited.id, |instance| instance.tag("team", "drifted"));
    until("the repair", || team_of(&inherited).as_deref() == Some("a")).await?;

    // A second claim that goes takes no tags from the Node that stays.
    cluster
        .create(TestNode::joined(&fresh[0]).renamed("impostor"))
        .await?;
    cluster.wait_for("impostor", "seen", is_marked).await?;
    cluster.delete("impostor").await?;
    cluster.delete(&fresh[1].private_dns_name).await?;
    until("the removal", || team_of(&fresh[1]).is_none()).await?;
    assert_eq!(ec2.instance(&fresh[1].id).unwrap().tags, fresh[1].tags);
    let deletes = ec2.requests_for("DeleteTags");
    assert_eq!(
        Vec::from_iter(deletes.iter().map(|one| one.list("ResourceId"))),
        [[&fresh[1].id]]
    );

    controller.kill();
    cluster.delete(&full.private_dns_name).await?;
    let slow = [
        "--tagging-controller-rate-limit=0.001",
        "--tagging-controller-burst-limit=5",
    ];
    let _controller = launch.arg("--tags=team=b").args(slow).start().await?;
    let retagged = || {
        ec2.instances()
            .iter()
            .filter(|one| team_of(one).as_deref() == Some("b"))
            .count()
    };
    until("the burst", || retagged() >= 5).await?;
    stays(Duration::from_secs(2), "the rate limit holds", async || {
        ensure!(retagged() == 5);
        Ok(())
    })
    .await
}
