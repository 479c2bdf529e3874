//! The IAM policies, as the simulator enforces them.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use bulkhead_ec2_sim::{CLUSTER, Ec2};
use bulkhead_lab::Launch;
use bulkhead_proto::v1::Permission::{self, Allowed, Denied};
use serde_json::{Value, json};

use super::{files_in, items, texts};
use crate::ask::Asker;

pub const OPT_IN: &str = "bulkhead.internal/terminate-on-delete";

pub fn shipped() -> Result<Vec<Value>> {
    let read = |file| {
        let text = fs::read_to_string(file)?.replace("CLUSTER_ID", CLUSTER);
        Ok(serde_json::from_str(&text)?)
    };
    files_in("iam")?.into_iter().map(read).collect()
}

pub fn enforce(ec2: &Ec2, policies: &[Value]) -> Result<()> {
    let documents = Vec::from_iter(policies.iter().map(Value::to_string));
    ec2.enforce_policies(&Vec::from_iter(documents.iter().map(String::as_str)))
}

/// The provider tries every action that it uses, as a dry run.
async fn actions(
    provider: &Asker,
    wanted: impl Fn(Permission) -> bool,
) -> Result<BTreeSet<String>> {
    let mut checks = provider.client.check_permissions().await?.checks;
    checks.retain(|it| wanted(it.permission()));
    Ok(checks.into_iter().map(|it| it.action).collect())
}

/// Each way to narrow a statement, with an action that it must lose.
fn narrowings(statement: &Value) -> Vec<(&'static str, Value, &str)> {
    let first = statement["Action"][0].as_str().unwrap();
    let elsewhere = json!("arn:*:ec2:eu-north-1:*:*");
    let another_tag = json!({ "Null": { "aws:ResourceTag/another": "false" } });
    let mut ways = vec![
        ("Resource", elsewhere, first),
        ("Condition", another_tag, first),
    ];
    for lost in texts(&statement["Action"]) {
        let others = texts(&statement["Action"]).filter(|action| *action != lost);
        ways.push(("Action", others.chain(["ec2:Unused"]).collect(), lost));
    }
    ways
}

/// In GovCloud, whose ARNs differ. The installed chart's test covers the commercial partition.
#[tokio::test]
async fn the_policies_grant_what_the_provider_uses_and_any_narrowing_is_noticed() -> Result<()> {
    let (ec2, mut policies) = (Ec2::start_in("us-gov-west-1")?, shipped()?);
    // ELB has no dry run, so the load balancers' own tests cover their policy.
    policies.retain(|policy| !policy.to_string().contains("elasticloadbalancing:"));
    ec2.configure(|settings| settings.throttling = false);
    ec2.launch_with(|it| it.tag(OPT_IN, "true"));
    ec2.add_route_table();
    enforce(&ec2, &policies)?;
    let statements = policies.iter().flat_map(|it| items(&it["Statement"]));
    let granted = statements.flat_map(|it| texts(&it["Action"]));
    let granted = BTreeSet::from_iter(granted.map(str::to_owned));
    let roomy = |action: &String| format!("--cloud-limit={}=1000/1000", &action["ec2:".len()..]);
    let launch = (granted.iter().map(roomy)).fold(Launch::provider(&ec2), Launch::also);
    let provider = Asker::start(launch).await?;
    assert_eq!(actions(&provider, |_| true).await?, granted);
    assert_eq!(actions(&provider, |it| it == Allowed).await?, granted);

    for (file, policy) in policies.iter().enumerate() {
        for (index, statement) in items(&policy["Statement"]).enumerate() {
            for (element, narrower, lost) in narrowings(statement) {
                let mut narrowed = policies.clone();
                narrowed[file]["Statement"][index][element] = narrower;
                enforce(&ec2, &narrowed)?;
                let denied = actions(&provider, |it| it == Denied).await?;
                assert!(denied.contains(lost), "{}: {denied:?}", narrowed[file]);
            }
        }
    }
    Ok(())
}
