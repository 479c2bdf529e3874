use std::fs;

use anyhow::Result;
use bulkhead_lab::{Launch, ec2::Ec2, workspace_root};

use super::{by_id, instances};

#[tokio::test]
async fn the_budget_is_turned_down_without_a_restart() -> Result<()> {
    let ec2 = Ec2::start()?;
    let flags = ["--budget-file={dir}/budget", "--replicas=2"];
    let evenly = Launch::provider(&ec2).env("BULKHEAD_OWN_PART", "1");
    let provider = evenly.args(flags).start().await?;
    let rate = |action, rate| {
        let provider = &provider;
        async move {
            let name = "bulkhead_budget_configured_rate";
            provider
                .wait_for_metric(name, &[("action", action)], rate)
                .await
        }
    };
    rate("DescribeInstances", 2.5).await?;
    fs::write(provider.dir().join("budget"), "read-share = 0.05\n")?;
    rate("DescribeInstances", 0.5).await?;
    rate("CreateRoute", 1.25).await
}

#[tokio::test]
async fn a_bad_flag_stops_the_start_and_is_named() -> Result<()> {
    let ec2 = Ec2::start()?;
    for (flag, expected) in [
        ("--read-share=25", "at most 1"),
        ("--replicas=0", "--replicas"),
        ("--cloud-limit=Describe=1/1", "DescribeInstances"),
        ("--cloud-provider=gce", "aws"),
        ("--refresh-interval=30", "--refresh-interval"),
        ("--listen=unix:", "unix:PATH"),
        ("--socket-mode=rw", "octal"),
        ("--tls-listen=127.0.0.1:0", "--tls-cert"),
        ("--budget-file={dir}", "--budget-file"),
    ] {
        let output = Launch::provider(&ec2).arg(flag).run().await?;
        assert!(output.code.is_some_and(|code| code > 0), "{flag}");
        assert!(
            output.stderr.contains(expected),
            "{flag}: {}",
            output.stderr
        );
    }
    Ok(())
}

#[tokio::test]
async fn check_config_prints_the_settings_and_calls_nothing() -> Result<()> {
    let ec2 = Ec2::start()?;
    let launch = Launch::provider(&ec2).args(["--check-config", "--read-share=1/10"]);
    let printed = launch.run().await?.success()?;
    assert!(
        printed.contains("budget of DescribeInstances: 2.00 a second, 10 at once"),
        "{printed}"
    );
    assert!(
        printed.contains(&ec2.region()) && !printed.contains("lab-secret"),
        "{printed}"
    );
    assert_eq!(ec2.total_calls(), 0);
    Ok(())
}

#[tokio::test]
async fn the_manual_has_every_flag_and_metric() -> Result<()> {
    let manual = fs::read_to_string(workspace_root().join("docs/provider.md"))?;
    let help = Launch::bare("provider-svc")
        .arg("--help")
        .run()
        .await?
        .success()?;
    let flags: Vec<_> = (help
        .lines()
        .filter_map(|line| line.trim().split([' ', '[']).next()))
    .filter(|word| word.starts_with("--"))
    .map(str::to_owned)
    .collect();

    let ec2 = Ec2::start()?;
    let provider = Launch::provider(&ec2).start().await?;
    instances(provider.endpoint())
        .await?
        .get_instance(by_id(ec2.launch().id))
        .await?;
    let metrics = provider.metrics().await?.families();
    assert!(flags.len() > 15 && metrics.len() > 15);
    let missing: Vec<_> = flags
        .iter()
        .chain(&metrics)
        .filter(|n| !manual.contains(&format!("`{n}")))
        .collect();
    assert!(missing.is_empty(), "docs/provider.md lacks {missing:?}");
    Ok(())
}
