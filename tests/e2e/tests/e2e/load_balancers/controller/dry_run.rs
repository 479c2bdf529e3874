//! `--dry-run --once` covers Services, and writes nothing.

use anyhow::Result;
use bulkhead_lab::ec2::{Classic, Fault};
use bulkhead_lab::{Lab, TestService};
use serde_json::{Value, json};

use super::{STATES, served};
use crate::load_balancers::{cloud_writes, join, start};

#[tokio::test]
async fn a_dry_run_tells_what_would_become_of_each_service() -> Result<()> {
    let lab = Lab::start().await?;
    join(&lab, 1).await?;
    let (provider, controller) = start(&lab).await?;
    let lost = served(&lab, TestService::classic("lost")).await?;
    served(&lab, TestService::nlb("deleted")).await?;
    controller
        .wait_for_metric(STATES, &[("state", "ready")], 2.0)
        .await?;
    controller.terminate().await?;
    let classed = TestService::nlb("classed").class("example.com/other");
    lab.cluster.create_service(classed).await?;
    let once = async || {
        let flags = ["--controllers=service", "--dry-run", "--once"];
        let output = lab.controller(&provider).args(flags).run().await?;
        anyhow::Ok((output.code, serde_json::from_str::<Value>(&output.stdout)?))
    };
    let (code, report) = once().await?;
    assert_eq!(
        (code, &report["changes"]),
        (Some(0), &json!([])),
        "{report:#}"
    );
    let services = &report["summary"]["services"];
    assert_eq!(
        (&services["total"], &services["checked"]),
        (&json!(3), &json!(2))
    );
    assert_eq!(
        services["unchecked_because"][0]["services"],
        json!(["default/classed"])
    );

    lab.ec2.remove::<Classic>(&lost);
    lab.cluster.delete_service("deleted").await?;
    lab.cluster.create_service(TestService::nlb("new")).await?;
    let bad = TestService::nlb("bad").aws("healthcheck-interval", "often");
    lab.cluster.create_service(bad).await?;
    let writes = || anyhow::Ok((cloud_writes(&lab.ec2), lab.cluster.writes()?.len()));
    let before = writes()?;
    let (code, report) = once().await?;
    assert_eq!(code, Some(4), "{report:#}");
    for (name, kind, impact) in [
        ("deleted", "load_balancer", "deletion"),
        ("deleted", "service", "change"),
        ("lost", "service", "first_address"),
        ("new", "load_balancer", "change"),
        ("new", "service", "change"),
    ] {
        let target = format!("default/{name}");
        let is_it =
            |it: &Value| it["target"] == target && it["kind"] == kind && it["impact"] == impact;
        let changes = report["changes"].as_array().unwrap();
        assert!(
            changes.iter().any(is_it),
            "{name} {kind} {impact}: {report:#}"
        );
    }
    let mut warnings = report["warnings"].as_array().unwrap().iter();
    let warning = warnings.find(|it| it["service"] == "default/bad").unwrap();
    assert!(
        warning["message"]
            .to_string()
            .contains("healthcheck-interval")
    );
    assert_eq!(writes()?, before);

    // What could not be read must not pass for "nothing would change".
    let denial = Fault::error(403, "AccessDenied", "not today");
    lab.ec2.inject(denial.on("elbv2:DescribeLoadBalancers"));
    let (code, report) = once().await?;
    assert_eq!(code, Some(1), "{report:#}");
    assert!(
        report["problems"].to_string().contains("Service(s)"),
        "{report:#}"
    );
    Ok(())
}
