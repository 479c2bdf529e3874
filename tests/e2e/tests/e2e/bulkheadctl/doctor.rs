use anyhow::Result;
use bulkhead_ec2_sim::{CLUSTER, Ec2};
use bulkhead_lab::{Launch, Service};
use serde_json::json;

use super::{ctl, json};

/// The exit code, and `result check: fix` for each check that is not ok.
async fn faults(provider: &Service, flags: &str) -> Result<(i32, Vec<String>)> {
    let (code, report) = json(ctl(provider, &format!("doctor {flags}"))).await?;
    let checks = report["checks"].as_array().unwrap().iter();
    let faults = checks.filter(|check| check["result"] != "ok").map(|check| {
        let [result, name, fix] =
            ["result", "check", "fix"].map(|key| check[key].as_str().unwrap());
        format!("{result} {name}: {fix}")
    });
    Ok((code, faults.collect()))
}

#[tokio::test]
async fn each_fault_comes_with_its_fix_and_nothing_is_changed() -> Result<()> {
    let ec2 = Ec2::start()?;
    let provider = Launch::provider(&ec2).start().await?;
    let (code, found) = faults(&provider, "").await?;
    assert_eq!(code, 1);
    let fix =
        format!("failure cluster tag: tag the instances with kubernetes.io/cluster/{CLUSTER}");
    assert!(found[0].starts_with(&fix), "{found:?}");
    assert!(found[1].starts_with("warning route tables: "), "{found:?}");

    let instance = ec2.launch();
    let table = ec2.add_route_table();
    let routes = ec2.routes(&table).len();
    assert_eq!(faults(&provider, "").await?, (0, vec![]));
    let (_, listed) = json(ctl(&provider, "routes")).await?;
    assert_eq!(listed["tables"], json!([table]));
    assert_eq!(listed["routes"][0]["target"], "local");

    ec2.deny("CreateRoute");
    let fix = "allow ec2:CreateRoute in the provider's IAM policy";
    let expected = vec![format!("warning ec2:CreateRoute: {fix}")];
    assert_eq!(faults(&provider, "").await?, (5, expected));
    assert_eq!(faults(&provider, "--skip=routes").await?, (0, vec![]));
    let text = ctl(&provider, "doctor").run().await?.stdout;
    assert!(text.contains(&format!("fix: {fix}")), "{text}");

    let after = ec2.instance(&instance.id).unwrap();
    assert_eq!((after.state, after.tags), (instance.state, instance.tags));
    assert_eq!(ec2.routes(&table).len(), routes);

    ec2.deny("DescribeInstances");
    assert_eq!(faults(&provider, "").await?.0, 1);
    provider.terminate().await?;
    let (code, found) = faults(&provider, "").await?;
    assert_eq!((code, found.len()), (4, 1));
    assert!(found[0].contains("--provider-endpoint"));
    Ok(())
}
