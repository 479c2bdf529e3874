use std::time::{Duration, Instant};

use super::*;
use crate::bucket::Buckets;
use crate::{ASSUMED_ACCESS_KEY, Fault, Outcome};

#[test]
fn buckets_have_the_documented_size_and_refill() {
    let start = Instant::now();
    for (name, size, refill) in [
        ("DescribeInstances", 100, 20),
        ("DescribeInstances:unfiltered", 50, 10),
        ("DescribeInstanceTopology", 1, 1),
        ("CreateRoute", 50, 5),
        ("CreateTags", 100, 10),
    ] {
        let mut buckets = Buckets::default();
        let mut drain = |seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..).take_while(|_| buckets.take(name, 1.0, now)).count()
        };
        assert_eq!(
            [drain(0), drain(1), drain(1000)],
            [size, refill, size],
            "{name}"
        );
    }
}

#[tokio::test]
async fn an_empty_bucket_throttles_only_its_action() {
    let ec2 = Ec2::start().unwrap();
    ec2.set_bucket("DescribeInstances", 1.0, 0.0);
    assert_eq!(describe(&ec2, "MaxResults=5").await.status, 200);
    let answer = describe(&ec2, "MaxResults=5").await;
    assert_eq!(
        (answer.status, answer.code()),
        (503, "RequestLimitExceeded")
    );
    assert_eq!(call(&ec2, "DescribeRouteTables", "").await.status, 200);
    assert_eq!(
        (
            ec2.calls("DescribeInstances"),
            ec2.throttled(),
            ec2.total_calls()
        ),
        (2, 1, 3)
    );
    assert_eq!(ec2.requests()[0].access_key(), Some("KEY"));
}

#[tokio::test]
async fn a_dry_run_tells_what_iam_allows_and_changes_nothing() {
    let ec2 = Ec2::start().unwrap();
    let instance = ec2.launch();
    ec2.use_upstream_policy();
    let params = format!("DryRun=true&ResourceId.1={}&Tag.1.Key=a", instance.id);
    assert_eq!(
        call(&ec2, "CreateTags", &params).await.code(),
        "DryRunOperation"
    );
    assert_eq!(
        call(&ec2, "DeleteTags", &params).await.code(),
        "UnauthorizedOperation"
    );
    assert_eq!(
        (ec2.instance(&instance.id), ec2.writes()),
        (Some(instance), 0)
    );
    let assumed = call(
        &ec2,
        "AssumeRole",
        "RoleArn=arn:aws:iam::123456789012:role/r",
    )
    .await;
    assert_eq!(assumed.all("AccessKeyId"), [ASSUMED_ACCESS_KEY]);
}

#[tokio::test]
async fn faults_strike_as_often_as_told() {
    let ec2 = Ec2::start().unwrap();
    let id = ec2.launch().id;
    ec2.inject(Fault::internal_error().on("DescribeInstances").times(2));
    ec2.inject(Fault::lost_reply().on("CreateTags"));
    assert_eq!(
        call(
            &ec2,
            "CreateTags",
            &format!("ResourceId.1={id}&Tag.1.Key=a")
        )
        .await
        .status,
        500
    );
    assert!(ec2.instance(&id).unwrap().tags.contains_key("a"));
    for status in [500, 500, 200] {
        assert_eq!(describe(&ec2, "").await.status, status);
    }

    ec2.clear_requests();
    ec2.inject(Fault::hang());
    let release = async {
        while ec2.total_calls() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(ec2.requests()[0].outcome, Outcome::Pending);
        ec2.clear_faults();
    };
    assert_eq!(tokio::join!(describe(&ec2, ""), release).0.status, 200);
    assert_eq!(ec2.requests()[0].outcome, Outcome::Ok(1));
}

#[tokio::test]
async fn a_zone_outage_spares_only_calls_by_id_for_other_zones() {
    let ec2 = Ec2::start().unwrap();
    let (down, up) = (ec2.launch(), ec2.launch());
    ec2.configure(|settings| settings.zones_down.extend([down.zone]));
    for (params, status) in [
        ("MaxResults=1000".into(), 503),
        (filter(1, "instance-id", &[&up.id]), 503),
        (list("InstanceId", &[&up.id, &down.id]), 503),
        (list("InstanceId", &[&up.id]), 200),
    ] {
        assert_eq!(describe(&ec2, &params).await.status, status, "{params}");
    }
}

#[tokio::test]
async fn latency_grows_with_the_items() {
    let ec2 = Ec2::start().unwrap();
    ec2.launch_many(10);
    ec2.configure(|settings| {
        settings.latency = Duration::from_millis(100);
        settings.latency_per_item = Duration::from_millis(20);
    });
    let started = Instant::now();
    describe(&ec2, "").await;
    assert!(started.elapsed() >= Duration::from_millis(300));
}
