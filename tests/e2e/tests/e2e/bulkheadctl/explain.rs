use anyhow::Result;
use bulkhead_lab::{Lab, Launch, TestNode, eventually};
use serde_json::{Value, json};

use super::{assert_one_line_error, ctl, json};

fn view<'a>(report: &'a Value, controller: &str) -> &'a Value {
    let mut views = report["controllers"].as_array().unwrap().iter();
    views.find(|view| view["controller"] == controller).unwrap()
}

#[tokio::test]
async fn explain_foretells_the_controller_and_still_helps_without_a_provider() -> Result<()> {
    let lab = Lab::start().await?;
    let instance = lab.ec2.launch();
    let name = instance.private_dns_name.as_str();
    let nodes = [
        TestNode::joining_by_name(&instance),
        TestNode::named("stray").uninitialized(),
        TestNode::named("simulated").provider_id("kwok:simulated"),
    ];
    lab.cluster.create_all(nodes).await?;
    let provider = lab.provider().start().await?;
    let explain = |node: &str| {
        ctl(&provider, &format!("explain {node}"))
            .env("KUBECONFIG", lab.cluster.admin().kubeconfig())
    };

    let (code, report) = json(explain("simulated")).await?;
    assert_eq!((code, &report["class"]), (0, &json!("foreign")));
    assert_eq!(report["answer"], "not-asked");
    assert_eq!(lab.ec2.calls("DescribeInstances"), 0);

    let (code, report) = json(explain(name)).await?;
    assert_eq!(
        (code, &report["class"]),
        (0, &json!("joining")),
        "{report:#}"
    );
    assert_eq!(report["instance"]["id"], *instance.id);
    let foretold = view(&report, "cloud-node")["would"].to_string();
    let outside = explain(name)
        .args(["--", "--node-selector=pool=other"])
        .run()
        .await?;
    assert!(outside.stdout.contains("--node-selector"), "{outside:?}");

    let as_deployed = explain(name).env(
        "BULKHEAD_CONTROLLER_FLAGS",
        r#"["--node-selector=pool=other"]"#,
    );
    assert_eq!(json(as_deployed).await?.1["class"], "foreign");

    let (code, report) = json(explain("stray")).await?;
    assert_eq!((code, &report["answer"]), (5, &json!("absent")));
    let blocker = view(&report, "cloud-node")["blockedBy"].as_str().unwrap();

    let _controller = lab.controller(&provider).start().await?;
    let joined = lab.cluster.wait_joined(name).await?;
    let provider_id = joined.spec.unwrap().provider_id.unwrap();
    assert!(foretold.contains(&provider_id), "{foretold}");
    let text = explain(name).run().await?.success()?;
    assert!(text.contains("cloud-node: nothing to do"), "{text}");
    let warning = eventually("a Warning about the stray Node", async || {
        let first = lab.cluster.events("stray").await?.pop();
        first
            .and_then(|it| it.message)
            .ok_or(anyhow::anyhow!("none yet"))
    });
    let warning = warning.await?;
    assert!(warning.contains(blocker), "{warning} / {blocker}");

    provider.terminate().await?;
    let alone = explain("stray").run().await?;
    assert_eq!(alone.code, Some(5));
    for shown in ["uninitialized", "cannot reach the provider", &warning] {
        assert!(alone.stdout.contains(shown), "{}", alone.stdout);
    }
    assert_one_line_error(&explain("nobody").run().await?, 3, "no Node nobody");
    let bad_flag = explain(name).args(["--", "--no-such-flag"]);
    assert_one_line_error(&bad_flag.run().await?, 2, "--no-such-flag");
    let no_cluster = Launch::bare("bulkheadctl").args(["explain", name]);
    assert_one_line_error(&no_cluster.run().await?, 1, "--kubeconfig");
    Ok(())
}

#[tokio::test]
async fn reads_beside_a_controller_cost_the_cloud_nothing() -> Result<()> {
    let lab = Lab::start().await?;
    let instances = lab.ec2.launch_many(20);
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    ctl(&provider, "list").run().await?.success()?;
    let _controller = lab.controller(&provider).start().await?;
    lab.cluster
        .create_all(instances.iter().map(TestNode::joining))
        .await?;
    for instance in &instances {
        lab.cluster.wait_joined(&instance.private_dns_name).await?;
    }

    let before = lab.ec2.calls("DescribeInstances");
    let watch = ctl(&provider, "watch").spawn()?;
    for instance in &instances {
        let command = format!("get {} {}", instance.id, instance.private_dns_name);
        ctl(&provider, &command).run().await?.success()?;
    }
    ctl(&provider, "list").run().await?.success()?;
    bulkhead_lab::until("a snapshot", || watch.stdout().contains("synced")).await?;
    assert_eq!(lab.ec2.calls("DescribeInstances"), before);
    Ok(())
}
