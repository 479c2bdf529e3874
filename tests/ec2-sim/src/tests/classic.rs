//! Classic load balancers, and what both APIs share.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::{call, list, ok, refused};
use crate::{Classic, Ec2, Fault, NODE_GROUP, Rule, SUBNETS, SecurityGroup, State};

const CREATE: &str = "elb:CreateLoadBalancer";
const REGISTER: &str = "elb:RegisterInstancesWithLoadBalancer";

fn creation(name: &str, instance_port: u16) -> String {
    let at = "Listeners.member.1";
    format!(
        "LoadBalancerName={name}&{at}.Protocol=tcp&{at}.LoadBalancerPort=80\
         &{at}.InstancePort={instance_port}{}",
        list("Subnets.member", &SUBNETS[..2])
    )
}

fn registration(ids: &[&str]) -> String {
    let ids = ids.iter().zip(1..);
    let ids = ids.map(|(id, n)| format!("&Instances.member.{n}.InstanceId={id}"));
    format!("LoadBalancerName=web{}", String::from_iter(ids))
}

#[tokio::test]
async fn traffic_needs_a_listener_an_instance_in_its_zones_and_both_groups() {
    let ec2 = Ec2::start().unwrap();
    let [a, stopped, far] = [(); 3].map(|()| ec2.launch().id);
    let group = ec2.add_security_group("front", |group| {
        group
            .ingress
            .insert(Rule::tcp(80, "203.0.113.0/24"), "".into());
    });
    let params = format!("{}&SecurityGroups.member.1={group}", creation("web", 30080));
    let first = ok(&ec2, CREATE, &params).await;
    assert_eq!(
        ok(&ec2, CREATE, &params).await.all("DNSName"),
        first.all("DNSName")
    );
    refused(
        &ec2,
        CREATE,
        &creation("web", 30081),
        "DuplicateLoadBalancerName",
    )
    .await;

    ec2.set_state(&stopped, State::Stopped);
    refused(
        &ec2,
        REGISTER,
        &registration(&[&a, &stopped]),
        "InvalidInstance",
    )
    .await;
    assert!(ec2.backends("web").is_empty());
    ok(&ec2, REGISTER, &registration(&[&a, &far])).await;

    let reach = |client, protocol, port| Vec::from_iter(ec2.reach("web", client, protocol, port));
    assert_eq!(reach("203.0.113.9", "TCP", 80), []);
    ec2.edit::<SecurityGroup>(NODE_GROUP, |it| {
        _ = it.ingress.insert(Rule::all(&group), "".into())
    });
    assert_eq!(reach("203.0.113.9", "TCP", 80), [(a, 30080)]);
    assert_eq!(reach("198.51.100.9", "TCP", 80), []);
    assert_eq!(reach("203.0.113.9", "UDP", 80), []);
    assert_eq!(reach("203.0.113.9", "TCP", 81), []);

    let copy = Ec2::start().unwrap();
    copy.load(&ec2.save()).unwrap();
    assert_eq!(copy.forwards(), ec2.forwards());
    assert_eq!(copy.launch().id, ec2.launch().id);

    ec2.edit::<Classic>("web", |it| it.internal = true);
    assert_eq!(reach("203.0.113.9", "TCP", 80), []);
}

#[tokio::test]
async fn a_call_pays_its_category_and_its_account_in_its_own_api() {
    let ec2 = Ec2::start().unwrap();
    ec2.set_bucket("elb:non-mutating", 1.0, 0.0);
    ec2.set_bucket("elb:account", 2.0, 0.0);
    ok(&ec2, "elb:DescribeLoadBalancers", "").await;
    refused(&ec2, "elb:DescribeTags", "", "Throttling").await;
    ok(&ec2, CREATE, &creation("web", 30080)).await;
    refused(
        &ec2,
        "elb:DeleteLoadBalancer",
        "LoadBalancerName=web",
        "Throttling",
    )
    .await;
    ok(&ec2, "elbv2:DescribeLoadBalancers", "").await;
    assert_eq!((ec2.throttled(), ec2.writes()), (2, 2));
}

#[tokio::test]
async fn hooks_and_late_faults_count_only_writes_that_took_effect() {
    let ec2 = Ec2::start().unwrap();
    let counts = Arc::new(Mutex::new(Vec::new()));
    let seen = counts.clone();
    ec2.on_write(move |_, view| seen.lock().push(view.all::<Classic>().len()));
    ec2.inject(Fault::internal_error().after_writes(2));
    ok(&ec2, CREATE, &creation("a", 30080)).await;
    refused(&ec2, CREATE, &creation("-", 30080), "ValidationError").await;
    ok(&ec2, "elb:DescribeLoadBalancers", "").await;
    ok(&ec2, CREATE, &creation("b", 30080)).await;
    refused(&ec2, "DescribeSubnets", "", "InternalError").await;
    assert_eq!(*counts.lock(), [1, 2]);
}

#[tokio::test]
async fn tags_at_creation_need_leave_to_tag() {
    let ec2 = Ec2::start().unwrap();
    let allow = |action: &str, condition| {
        let action = format!("elasticloadbalancing:{action}");
        let statement =
            json!({ "Effect": "Allow", "Action": action, "Resource": "*", "Condition": condition });
        json!({ "Version": "2012-10-17", "Statement": statement }).to_string()
    };
    let policies = [
        allow(
            "CreateLoadBalancer",
            json!({ "Null": { "aws:RequestTag/team": "false" } }),
        ),
        allow(
            "Delete*",
            json!({ "StringEquals": { "aws:ResourceTag/team": "web" } }),
        ),
        allow(
            "AddTags",
            json!({ "StringLike": { "elasticloadbalancing:CreateAction": "Create*" } }),
        ),
    ];
    let policies = policies.each_ref().map(String::as_str);
    let tag = "&Tags.member.1.Key=team&Tags.member.1.Value=web";
    let tagged = creation("web", 30080) + tag;
    ec2.enforce_policies(&policies[..2]).unwrap();
    let denial = call(&ec2, CREATE, &tagged).await;
    assert_eq!((denial.status, denial.code()), (403, "AccessDenied"));
    assert!(denial.xml.contains("elasticloadbalancing:AddTags"));

    ec2.enforce_policies(&policies).unwrap();
    refused(&ec2, CREATE, &creation("web", 30080), "AccessDenied").await;
    ok(&ec2, CREATE, &tagged).await;
    let retag = format!("LoadBalancerNames.member.1=web{tag}");
    refused(&ec2, "elb:AddTags", &retag, "AccessDenied").await;
    refused(
        &ec2,
        "elb:DeleteLoadBalancer",
        "LoadBalancerName=other",
        "AccessDenied",
    )
    .await;
    ok(&ec2, "elb:DeleteLoadBalancer", "LoadBalancerName=web").await;
}

#[tokio::test]
async fn a_policy_can_be_made_again_only_as_it_is() {
    let ec2 = Ec2::start().unwrap();
    ok(&ec2, CREATE, &creation("web", 30080)).await;
    let policy = |value: bool| {
        let at = "PolicyAttributes.member.1";
        format!(
            "LoadBalancerName=web&PolicyName=proxy&PolicyTypeName=ProxyProtocolPolicyType\
             &{at}.AttributeName=ProxyProtocol&{at}.AttributeValue={value}"
        )
    };
    let action = "elb:CreateLoadBalancerPolicy";
    ok(&ec2, action, &policy(true)).await;
    ok(&ec2, action, &policy(true)).await;
    refused(&ec2, action, &policy(false), "DuplicatePolicyName").await;
}
