//! `cloud.scopes`.

use anyhow::Result;
use bulkhead_lab::Launch;
use serde_json::json;

use super::{find, helm, render, texts};

#[tokio::test]
async fn the_charts_scopes_are_flags_that_the_provider_takes() -> Result<()> {
    let role = "arn:aws:iam::222222222222:role/bulkhead";
    let west = json!({"name": "west", "region": "us-west-2"});
    let partner = json!({"name": "partner", "region": "us-east-1", "roleArn": role,
                         "vpcId": "vpc-2", "endpoint": "http://127.0.0.1:9"});
    let objects = render(&[], json!({"cloud": {"scopes": [west, partner]}})).await?;
    let pod = &find(&objects, "Deployment", "bulkhead-provider")["spec"]["template"]["spec"];
    let flags = texts(&pod["containers"][0]["args"]).filter(|it| it.starts_with("--scope="));
    let launch = Launch::provider_at("http://127.0.0.1:9").arg("--check-config");
    let printed = launch.args(flags).run().await?.success()?;
    let expected = format!(
        "scope west: region us-west-2\n\
         scope partner: region us-east-1, role {role}, network vpc-2, endpoint http://127.0.0.1:9\n"
    );
    assert!(printed.contains(&expected), "{printed}");

    // The provider would refuse each of these, in the middle of a rollout.
    for (name, region, cause) in [
        ("west", "eu-west-1", "\"west\" is taken"),
        ("Default", "eu-west-1", "\"Default\" is taken"),
        ("oregon", "US-WEST-2", "oregon repeats west"),
    ] {
        let scopes = json!([west, {"name": name, "region": region}]);
        let refusal = helm(&["template"], &json!({"cloud": {"scopes": scopes}})).await?;
        assert!(refusal.stderr.contains(cause), "{refusal:?}");
    }
    Ok(())
}
