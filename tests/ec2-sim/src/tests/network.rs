//! Network load balancers.

use std::time::Duration;

use super::{list, ok, refused};
use crate::{
    CERTIFICATES, Ec2, Health, NODE_GROUP, Paging, Rule, SUBNETS, SecurityGroup, TargetGroup, VPC,
};

const CLIENT: &str = "203.0.113.9";

/// The parameters that name each part of an NLB that forwards 80 to 30080.
struct Built {
    nlb: String,
    group: String,
    listener: String,
}

async fn build(ec2: &Ec2, name: &str) -> Built {
    let create = async |action: &str, params: String, arn: &str| {
        format!("{arn}={}", ok(ec2, action, &params).await.all(arn)[0])
    };
    let subnets = list("Subnets.member", &SUBNETS);
    let params = format!("Name={name}&Type=network{subnets}");
    let nlb = create("elbv2:CreateLoadBalancer", params, "LoadBalancerArn").await;
    let params = format!("Name={name}&Protocol=TCP&Port=30080&VpcId={VPC}");
    let group = create("elbv2:CreateTargetGroup", params, "TargetGroupArn").await;
    let action = "DefaultActions.member.1";
    let params = format!("{nlb}&Protocol=TCP&Port=80&{action}.Type=forward&{action}.{group}");
    let listener = create("elbv2:CreateListener", params, "ListenerArn").await;
    Built {
        nlb,
        group,
        listener,
    }
}

#[tokio::test]
async fn a_target_is_reached_as_its_groups_allow_and_then_drains() {
    let ec2 = Ec2::start().unwrap();
    let Built { group, .. } = build(&ec2, "web").await;
    let backend = (ec2.launch().id, 30080);
    let target = format!("{group}&Targets.member.1.Id={}", backend.0);
    ok(&ec2, "elbv2:RegisterTargets", &target).await;
    let with_unknown = format!("{target}&Targets.member.2.Id=i-0000000000000dead");
    refused(
        &ec2,
        "elbv2:RegisterTargets",
        &with_unknown,
        "InvalidTarget",
    )
    .await;

    let admit = |source| {
        let rules = [(Rule::tcp(30080, source), String::new())];
        ec2.edit::<SecurityGroup>(NODE_GROUP, |it| it.ingress = rules.into());
    };
    let reached_and_probed = || {
        (
            ec2.reach("web", CLIENT, "TCP", 80).len(),
            ec2.probed("web").len(),
        )
    };
    admit("203.0.113.0/24");
    assert_eq!(reached_and_probed(), (1, 0));
    admit("10.0.0.0/16");
    assert_eq!(reached_and_probed(), (0, 1));
    ec2.edit::<TargetGroup>("web", |it| {
        (it.attributes).insert("preserve_client_ip.enabled".into(), "false".into());
    });
    assert_eq!(reached_and_probed(), (1, 1));

    let states = async || {
        ok(&ec2, "elbv2:DescribeTargetHealth", &group)
            .await
            .all("State")
            .join(",")
    };
    ec2.set_health("web", &backend, Health::Unhealthy);
    assert_eq!(states().await, "unhealthy");
    ok(&ec2, "elbv2:DeregisterTargets", &target).await;
    assert_eq!(
        (&*states().await, reached_and_probed()),
        ("draining", (0, 0))
    );
    ok(&ec2, "elbv2:RegisterTargets", &target).await;
    assert_eq!(states().await, "healthy");
    ec2.configure(|settings| settings.max_draining = Duration::ZERO);
    ok(&ec2, "elbv2:DeregisterTargets", &target).await;
    assert_eq!(states().await, "");

    ec2.configure(|settings| settings.quotas.zone_targets = 0);
    refused(&ec2, "elbv2:RegisterTargets", &target, "TooManyTargets").await;
}

#[tokio::test]
async fn creates_repeat_and_a_deleted_listener_holds_its_group() {
    let ec2 = Ec2::start().unwrap();
    let Built {
        nlb,
        group,
        listener,
    } = build(&ec2, "web").await;
    assert_eq!(build(&ec2, "web").await.listener, listener);
    let other_port = format!("Name=web&Protocol=TCP&Port=1&VpcId={VPC}");
    refused(
        &ec2,
        "elbv2:CreateTargetGroup",
        &other_port,
        "DuplicateTargetGroupName",
    )
    .await;

    let tls = |arn| format!("{listener}&Protocol=TLS&Certificates.member.1.CertificateArn={arn}");
    refused(
        &ec2,
        "elbv2:ModifyListener",
        &tls("unknown"),
        "CertificateNotFound",
    )
    .await;
    let changed = ok(&ec2, "elbv2:ModifyListener", &tls(CERTIFICATES[0])).await;
    assert_eq!(changed.all("SslPolicy"), ["ELBSecurityPolicy-2016-08"]);

    refused(&ec2, "elbv2:DeleteTargetGroup", &group, "ResourceInUse").await;
    ec2.configure(|settings| settings.release_time = Duration::from_secs(60));
    for _ in 0..2 {
        ok(&ec2, "elbv2:DeleteLoadBalancer", &nlb).await;
    }
    refused(
        &ec2,
        "elbv2:DescribeListeners",
        &nlb,
        "LoadBalancerNotFound",
    )
    .await;
    refused(&ec2, "elbv2:DeleteTargetGroup", &group, "ResourceInUse").await;
    assert_eq!(ec2.leftovers(), ["target group web"]);
}

#[tokio::test]
async fn listings_come_in_pages_and_one_unknown_name_fails_them() {
    let ec2 = Ec2::start().unwrap();
    for name in ["a", "b", "c"] {
        build(&ec2, name).await;
    }
    ec2.configure(|settings| settings.paging = Paging::Short(2));
    let describe = "elbv2:DescribeLoadBalancers";
    let first = ok(&ec2, describe, "").await;
    assert_eq!(first.all("LoadBalancerName"), ["a", "b"]);
    let last = ok(
        &ec2,
        describe,
        &format!("Marker={}", first.all("NextMarker")[0]),
    )
    .await;
    assert_eq!(
        (last.all("LoadBalancerName"), last.all("NextMarker")),
        (vec!["c"], vec![])
    );
    refused(
        &ec2,
        describe,
        &list("Names.member", &["a", "z"]),
        "LoadBalancerNotFound",
    )
    .await;
}
