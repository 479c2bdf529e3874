//! Security groups.

use std::time::Duration;

use super::{filter, ok, refused};
use crate::{Ec2, NODE_GROUP, Rule, SecurityGroup, VPC};

const AUTHORIZE: &str = "AuthorizeSecurityGroupIngress";
const REVOKE: &str = "RevokeSecurityGroupIngress";

fn rules(protocol: &str, ranges: &[&str]) -> String {
    let at = "IpPermissions.1";
    let ranges = ranges.iter().zip(1..);
    let ranges = String::from_iter(ranges.map(|(it, n)| format!("&{at}.IpRanges.{n}.CidrIp={it}")));
    format!(
        "GroupId={NODE_GROUP}&{at}.IpProtocol={protocol}&{at}.FromPort=80&{at}.ToPort=80{ranges}"
    )
}

#[tokio::test]
async fn rules_are_merged_when_read_and_changed_all_or_none() {
    let ec2 = Ec2::start().unwrap();
    ec2.configure(|settings| settings.quotas.rules = 3);
    ok(&ec2, AUTHORIZE, &rules("tcp", &["10.1.2.3/16"])).await;
    ok(&ec2, AUTHORIZE, &rules("6", &["10.2.0.0/16"])).await;
    let before = ec2.get::<SecurityGroup>(NODE_GROUP);
    for (action, protocol, ranges, code) in [
        (
            AUTHORIZE,
            "tcp",
            &["10.0.0.0/16", "10.1.0.0/16"][..],
            "InvalidPermission.Duplicate",
        ),
        (
            AUTHORIZE,
            "udp",
            &["10.1.0.0/16"],
            "RulesPerSecurityGroupLimitExceeded",
        ),
        (AUTHORIZE, "tls", &["10.1.0.0/16"], "InvalidParameterValue"),
        (
            AUTHORIZE,
            "tcp",
            &["2001:db8::/32"],
            "InvalidParameterValue",
        ),
        (
            REVOKE,
            "tcp",
            &["10.1.0.0/16", "10.3.0.0/16"],
            "InvalidPermission.NotFound",
        ),
    ] {
        refused(&ec2, action, &rules(protocol, ranges), code).await;
    }
    assert_eq!(ec2.get(NODE_GROUP), before);

    let read = ok(&ec2, "DescribeSecurityGroups", "").await;
    assert_eq!(read.all("fromPort"), ["80"]);
    assert_eq!(
        read.all("cidrIp"),
        ["0.0.0.0/0", "10.1.0.0/16", "10.2.0.0/16"]
    );
}

#[tokio::test]
async fn a_group_lags_and_cannot_go_while_another_names_it() {
    let ec2 = Ec2::start().unwrap();
    ec2.configure(|settings| settings.write_lag = Duration::from_secs(60));
    let create = format!("GroupName=web&GroupDescription=Web&VpcId={VPC}");
    let id = ok(&ec2, "CreateSecurityGroup", &create)
        .await
        .all("groupId")[0]
        .to_owned();
    let (by_name, delete) = (filter(1, "group-name", &["web"]), format!("GroupId={id}"));
    assert!(
        ok(&ec2, "DescribeSecurityGroups", &by_name)
            .await
            .all("groupName")
            .is_empty()
    );
    refused(
        &ec2,
        "CreateSecurityGroup",
        &create,
        "InvalidGroup.Duplicate",
    )
    .await;
    refused(
        &ec2,
        "DeleteSecurityGroup",
        &delete,
        "InvalidGroup.NotFound",
    )
    .await;

    // An edit by hand ends the lag.
    ec2.edit::<SecurityGroup>(&id, |_| {});
    ec2.edit::<SecurityGroup>(NODE_GROUP, |it| {
        _ = it.ingress.insert(Rule::all(&id), "".into())
    });
    refused(&ec2, "DeleteSecurityGroup", &delete, "DependencyViolation").await;
    ec2.edit::<SecurityGroup>(NODE_GROUP, |it| it.ingress.clear());
    ok(&ec2, "DeleteSecurityGroup", &delete).await;
    assert_eq!(ec2.get::<SecurityGroup>(&id), None);
}
