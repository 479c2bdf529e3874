//! What the log, `doctor` and `status` say while the cloud throttles, fails or hangs.

use anyhow::Result;
use bulkhead_ec2_sim::{Ec2, Fault};
use bulkhead_lab::{Launch, Service};
use serde_json::Value;

use super::{ctl, json};

async fn troubled(faults: impl IntoIterator<Item = Fault>) -> Result<(Ec2, Service)> {
    let ec2 = Ec2::start()?;
    ec2.launch();
    ec2.add_route_table();
    let provider = Launch::provider(&ec2).start().await?;
    faults.into_iter().for_each(|fault| ec2.inject(fault));
    Ok((ec2, provider))
}

/// `result: detail; fix` of the check with this name.
fn said(report: &Value, name: &str) -> String {
    let mut checks = report["checks"].as_array().unwrap().iter();
    let check = checks.find(|check| check["check"] == name);
    let check = check.unwrap_or_else(|| panic!("no {name} in {report:#}"));
    let [result, detail, fix] = ["result", "detail", "fix"].map(|key| check[key].as_str().unwrap());
    format!("{result}: {detail}; {fix}")
}

#[track_caller]
fn assert_says(report: &Value, name: &str, start: &str, later: &str) {
    let said = said(report, name);
    assert!(
        said.starts_with(start) && said.contains(later),
        "{report:#}"
    );
}

#[tokio::test]
async fn throttling_is_named_in_the_log_the_metrics_doctor_and_status() -> Result<()> {
    let actions = ["DescribeInstances", "DescribeRouteTables"];
    let (ec2, provider) = troubled(actions.map(|it| Fault::throttle().on(it))).await?;
    let (code, report) = json(ctl(&provider, "doctor")).await?;
    assert_eq!(code, 1);
    let throttled = "throttled in the last minute: DescribeInstances, DescribeRouteTables";
    let failure = format!("failure: {throttled}");
    assert_says(&report, "cloud", &failure, "the account's limit");
    for check in ["cluster tag", "route tables", "ec2:CreateRoute"] {
        assert_says(&report, check, "unchecked: ", "run doctor again");
    }
    assert_says(&report, "ec2:DescribeAvailabilityZones", "ok: ", "");

    let status = ctl(&provider, "status").run().await?.success()?;
    assert!(status.contains(throttled), "{status}");
    assert!(
        status.contains("counts the instances in TerminateInstances"),
        "{status}"
    );
    assert!(ec2.throttled() > 4);
    let lines = provider.log_lines("throttled by the cloud");
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert!(lines[0].contains("WARN") && lines[0].contains("RequestLimitExceeded"));
    (provider.wait_for_metric("bulkhead_budget_throttled", &[], 2.0)).await
}

#[tokio::test]
async fn a_cloud_that_hangs_or_fails_gets_a_report_with_nothing_called_ok() -> Result<()> {
    let examine = async |fault, cause| {
        let (_ec2, provider) = troubled([fault]).await?;
        let (code, report) = json(ctl(&provider, "doctor")).await?;
        assert_eq!(code, 1, "{report:#}");
        assert_says(
            &report,
            "cloud",
            "failure: failing: ",
            "can reach the cloud",
        );
        assert_says(&report, "cloud", "", cause);
        let checks = report["checks"].as_array().unwrap();
        let unchecked = checks.iter().filter(|it| it["result"] == "unchecked");
        assert_eq!((unchecked.count(), checks.len()), (14, 16), "{report:#}");
        anyhow::Ok(())
    };
    tokio::try_join!(
        examine(Fault::hang(), "Timeout"),
        examine(Fault::internal_error(), "InternalError"),
    )?;
    Ok(())
}

#[tokio::test]
async fn one_action_that_hangs_hides_no_other_and_is_no_success() -> Result<()> {
    let (_ec2, provider) = troubled([Fault::hang().on("DescribeInstanceTopology")]).await?;
    let (code, report) = json(ctl(&provider, "doctor --timeout=8s")).await?;
    assert_eq!(code, 5);
    assert_says(
        &report,
        "ec2:DescribeInstanceTopology",
        "unchecked: ",
        "in time",
    );
    assert_says(&report, "ec2:CreateRoute", "ok: ", "");
    assert_says(&report, "cloud", "warning: ", "--timeout");
    Ok(())
}
