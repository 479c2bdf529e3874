use serde_json::{Value, json};

use super::{call, describe, list};
use crate::{CLUSTER_TAG, Ec2, State};

const DENIED: &str = "UnauthorizedOperation";
const ALLOWED: &str = "DryRunOperation";

fn enforce(ec2: &Ec2, statements: Value) -> anyhow::Result<()> {
    let policy = json!({ "Version": "2012-10-17", "Statement": statements });
    ec2.enforce_policies(&[&policy.to_string()])
}

fn allow(action: &str, resource: &str) -> Value {
    json!({ "Effect": "Allow", "Action": action, "Resource": resource })
}

fn with(mut statement: Value, key: &str, value: Value) -> Value {
    statement[key] = value;
    statement
}

#[tokio::test]
async fn a_statement_applies_by_action_resource_and_condition() {
    let ec2 = Ec2::start().unwrap();
    let instance = ec2.launch_with(|it| it.tag("Team", "blue"));
    let params = format!("InstanceId.1={}&DryRun=true", instance.id);
    let all = || allow("*", "*");
    let when = |condition| with(all(), "Condition", condition);
    let deny = |statement| with(statement, "Effect", "Deny".into());
    let blue = json!({ "StringEquals": { "aws:ResourceTag/team": ["red", "blue"] } });
    let untagged = json!({ "Null": { "ec2:ResourceTag/team": true } });
    let both = with(blue.clone(), "Null", untagged["Null"].clone());
    let capital = json!({ "StringEquals": { "aws:ResourceTag/team": "Blue" } });
    for (statements, code) in [
        (allow("EC2:terminate*", "*"), ALLOWED),
        (allow("ec2:TerminateInstance?", "*"), ALLOWED),
        (allow("ec2:TerminateInstances?", "*"), DENIED),
        (allow("*", "arn:aws:ec2:us-*:*:instance/i-*"), ALLOWED),
        (allow("*", "arn:aws:ec2:eu-*:*:instance/*"), DENIED),
        (allow("*", "arn:aws-cn:ec2:*:*:instance/*"), DENIED),
        (allow("*", "arn:aws:ec2:*:*:volume/*"), DENIED),
        (when(blue.clone()), ALLOWED),
        (when(capital), DENIED),
        (when(untagged.clone()), DENIED),
        (when(both), DENIED),
        (json!([all(), deny(when(blue))]), DENIED),
        (json!([all(), deny(when(untagged))]), ALLOWED),
    ] {
        enforce(&ec2, statements.clone()).unwrap();
        let answer = call(&ec2, "TerminateInstances", &params).await;
        assert_eq!(answer.code(), code, "{statements}");
    }

    enforce(&ec2, allow("*", "arn:*:*:*:*:*")).unwrap();
    assert_eq!(describe(&ec2, "").await.code(), DENIED);
}

#[tokio::test]
async fn one_denied_instance_fails_the_request_and_is_named() {
    let ec2 = Ec2::start().unwrap();
    let ours = ec2.launch();
    let theirs = ec2.launch_with(|it| it.move_to_cluster("other"));
    let tagged = json!({ "Null": { format!("aws:ResourceTag/{CLUSTER_TAG}"): "false" } });
    enforce(&ec2, with(allow("ec2:*", "*"), "Condition", tagged)).unwrap();
    let params = list("InstanceId", &[&ours.id, &theirs.id]);
    let answer = call(&ec2, "TerminateInstances", &params).await;
    assert_eq!((answer.status, answer.code()), (403, DENIED));
    assert!(answer.xml.contains(&format!(":instance/{}", theirs.id)));
    assert_eq!(ec2.instance(&ours.id).unwrap().state, State::Running);
}

#[tokio::test]
async fn what_is_not_understood_is_refused_and_changes_nothing() {
    let ec2 = Ec2::start().unwrap();
    ec2.enforce_policies(&[]).unwrap();
    for (key, value, named) in [
        ("NotAction", json!("ec2:RunInstances"), "NotAction"),
        ("Effect", json!("allow"), "Effect"),
        ("Action", json!([]), "Action"),
        ("Action", json!("DescribeInstances"), "SERVICE:ACTION"),
        ("Resource", json!("arn:aws:ec2:*"), "ARN"),
        ("Resource", json!("arn:*:*:*:*:${aws:userid}"), "variables"),
        (
            "Condition",
            json!({ "ArnLike": { "aws:ResourceTag/a": "*" } }),
            "ArnLike",
        ),
        (
            "Condition",
            json!({ "Null": { "aws:SourceVpc": "true" } }),
            "aws:SourceVpc",
        ),
        (
            "Condition",
            json!({ "Null": { "aws:ResourceTag/a": "no" } }),
            "Null",
        ),
    ] {
        let error = enforce(&ec2, with(allow("*", "*"), key, value)).unwrap_err();
        assert!(format!("{error:#}").contains(named), "{error:#}");
    }
    assert_eq!(describe(&ec2, "").await.code(), DENIED);
}
