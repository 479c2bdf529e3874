use std::{fs, process::Command};

use anyhow::Result;
use bulkhead_ec2_sim::Ec2;
use bulkhead_lab::{Lab, Launch, Output, Service, TestNode, binary, run};

use super::{assert_one_line_error, ctl, json};

const OPT_IN: &str = "bulkhead.internal/terminate-on-delete";

async fn answering(provider: &Service, id: &str, answer: &str) -> Result<Output> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", r#"printf "$1" | "$0" terminate "$2""#])
        .arg(binary("bulkheadctl")?)
        .args([answer, id])
        .env_clear()
        .env("HOME", provider.dir())
        .env("BULKHEAD_PROVIDER_ENDPOINT", provider.endpoint());
    run(shell).await
}

#[tokio::test]
async fn only_an_opted_in_instance_goes_and_only_after_a_yes() -> Result<()> {
    let ec2 = Ec2::start()?;
    let plain = ec2.launch();
    let orphan = ec2.launch_with(|it| it.tag(OPT_IN, "true"));
    let strangers = ec2.launch_with(|it| {
        it.tag(OPT_IN, "true");
        it.move_to_cluster("another");
    });
    let provider = Launch::provider(&ec2).start().await?;
    let terminate = |target: &str| ctl(&provider, &format!("terminate --yes {target}"));

    assert_one_line_error(&terminate(&plain.id).run().await?, 1, OPT_IN);
    assert_one_line_error(&terminate(&strangers.id).run().await?, 1, "tag");
    assert_one_line_error(
        &terminate(&orphan.private_dns_name).run().await?,
        2,
        "malformed",
    );
    for (answer, why) in [
        ("", "--yes"),
        ("\n", "not confirmed"),
        ("no\n", "not confirmed"),
    ] {
        let output = answering(&provider, &orphan.id, answer).await?;
        assert_eq!(output.code, Some(1));
        assert!(output.stderr.contains(why), "{output:?}");
    }
    let (_, dry) = json(terminate(&orphan.id).arg("--dry-run")).await?;
    assert_eq!(dry["result"], "would-terminate");
    assert_eq!(ec2.writes(), 0);

    let confirmed = answering(&provider, &orphan.id, "y\n").await?.success()?;
    assert_eq!(confirmed, format!("{}: terminating\n", orphan.id));
    for gone in [orphan.id.as_str(), "i-0fffffffffffffff0"] {
        let (code, again) = json(terminate(gone)).await?;
        assert_eq!((code, again["result"].as_str()), (0, Some("already-gone")));
    }
    assert_eq!(ec2.calls("TerminateInstances"), 1);
    Ok(())
}

#[tokio::test]
async fn a_node_is_spared_and_so_is_what_might_be_one() -> Result<()> {
    let lab = Lab::start().await?;
    let [by_id, by_name, orphan] =
        [(); 3].map(|()| lab.ec2.launch_with(|it| it.tag(OPT_IN, "true")));
    let nodes = [
        TestNode::joined(&by_id).renamed("worker"),
        TestNode::joining_by_name(&by_name),
    ];
    lab.cluster.create_all(nodes).await?;
    let provider = lab.provider().start().await?;
    let terminate = |id: &str| {
        let command = ctl(&provider, &format!("terminate --yes {id}"));
        command.env("KUBECONFIG", lab.cluster.admin().kubeconfig())
    };

    assert_one_line_error(&terminate(&by_id.id).run().await?, 1, "is the Node worker");
    assert_one_line_error(&terminate(&by_name.id).run().await?, 1, "is the Node ip-");
    let broken = provider.dir().join("kubeconfig");
    fs::write(&broken, "clusters: [")?;
    let output = terminate(&orphan.id)
        .env("KUBECONFIG", broken)
        .run()
        .await?;
    assert_one_line_error(&output, 1, "cannot tell whether it is a Node");
    assert_eq!(lab.ec2.writes(), 0);

    terminate(&orphan.id).run().await?.success()?;
    lab.cluster.api_server().kill();
    assert_one_line_error(&terminate(&by_id.id).run().await?, 1, "refused");
    assert_eq!(lab.ec2.calls("TerminateInstances"), 1);
    Ok(())
}
