use anyhow::Result;
use bulkhead_ec2_sim::{CLUSTER, Ec2, Route};
use bulkhead_lab::{Launch, Service, oci::Oci};
use serde_json::json;

use super::{ctl, json};
use crate::deploy::iam::{self, OPT_IN};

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

    let instance = ec2.launch_with(|it| it.tag(OPT_IN, "true"));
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

#[tokio::test]
async fn termination_is_tried_only_on_an_instance_that_has_opted_in() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    ec2.launch();
    iam::enforce(&ec2, &iam::shipped()?)?;
    let provider = Launch::provider(&ec2).start().await?;
    let (code, found) = faults(&provider, "").await?;
    assert_eq!((code, found.len()), (0, 1), "{found:?}");
    assert!(found[0].starts_with("unchecked ec2:TerminateInstances"));
    assert_eq!(ec2.calls("TerminateInstances"), 0);

    let opted_in = ec2.launch_with(|it| it.tag(OPT_IN, "true"));
    ec2.launch();
    assert_eq!(faults(&provider, "").await?, (0, vec![]));
    let tried = &ec2.requests_for("TerminateInstances")[0];
    assert!(tried.is_dry_run() && tried.mentions(&opted_in.id));
    Ok(())
}

#[tokio::test]
async fn routes_are_listed_in_order_of_address() -> Result<()> {
    let ec2 = Ec2::start()?;
    let sorted = ["10.244.2.0/24", "10.244.10.0/24", "2001:db8::/64"];
    let routes = [2, 1, 0].map(|index| Route::blackhole(sorted[index]));
    ec2.add_route_table_with(|table| table.routes = routes.into());
    let provider = Launch::provider(&ec2).start().await?;
    let (_, listed) = json(ctl(&provider, "routes")).await?;
    let routes = listed["routes"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(routes.map(|it| &it["destination"])), sorted);
    Ok(())
}

#[tokio::test]
async fn a_standby_of_three_has_the_budget_for_every_check() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    ec2.launch_with(|it| it.tag(OPT_IN, "true"));
    let provider = Launch::provider(&ec2).arg("--replicas=3").start().await?;
    assert_eq!(faults(&provider, "").await?, (0, vec![]));
    Ok(())
}

#[tokio::test]
async fn on_oci_the_writes_are_unchecked_and_cost_no_exit_code() -> Result<()> {
    let oci = Oci::start()?;
    oci.launch_many(2);
    let provider = Launch::oci_provider(&oci).start().await?;
    let (code, found) = faults(&provider, "").await?;
    assert_eq!(code, 0, "{found:?}");
    let is_untried = |it: &String| it.starts_with("unchecked ") && it.contains("policy");
    assert!(
        !found.is_empty() && found.iter().all(is_untried),
        "{found:?}"
    );
    Ok(())
}
