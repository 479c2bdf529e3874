use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::filter::Filter;
use crate::{CLUSTER_TAG, Imds, Paging, VPC};

const UNKNOWN: &str = "i-0123456789abcdef0";

#[tokio::test]
async fn one_bad_id_fails_a_call_by_id_but_not_a_filter() {
    let ec2 = Ec2::start().unwrap();
    let id = ec2.launch().id;
    for (bad, code) in [
        (UNKNOWN, "InvalidInstanceID.NotFound"),
        ("i-x", "InvalidInstanceID.Malformed"),
    ] {
        let answer = describe(&ec2, &list("InstanceId", &[&id, bad])).await;
        assert_eq!((answer.status, answer.code()), (400, code));
        assert!(answer.xml.contains(bad));
        let answer = describe(&ec2, &filter(1, "instance-id", &[&id, bad])).await;
        assert_eq!(answer.all("instanceId"), [&id]);
    }
}

#[tokio::test]
async fn limits_are_enforced() {
    let ec2 = Ec2::start().unwrap();
    let two_filters =
        |n| filter(1, "vpc-id", &[VPC]) + &filter(2, "instance-id", &vec![UNKNOWN; n]);
    for (params, code) in [
        (two_filters(199), "ok"),
        (two_filters(200), "FilterLimitExceeded"),
        (
            filter(1, "tag-key", &[&"x".repeat(256)]),
            "FilterLimitExceeded",
        ),
        (
            (1..=51).map(|n| filter(n, "vpc-id", &[VPC])).collect(),
            "FilterLimitExceeded",
        ),
        (filter(1, "colour", &["red"]), "InvalidParameterValue"),
        ("MaxResults=4".into(), "InvalidParameterValue"),
        ("MaxResults=1001".into(), "InvalidParameterValue"),
        (
            format!("MaxResults=5&InstanceId.1={UNKNOWN}"),
            "InvalidParameterCombination",
        ),
        ("NextToken=made-up".into(), "InvalidPaginationToken"),
    ] {
        assert_eq!(describe(&ec2, &params).await.code(), code, "{params}");
    }
}

#[test]
fn wildcards_match_as_in_ec2() {
    for (pattern, text, matches) in [
        ("ip-10-*", "ip-10-0-1-5", true),
        ("*-5", "ip-10-0-1-50", false),
        ("a?c", "abc", true),
        ("a?c", "ac", true),
        ("a?c", "abbc", false),
        (r"a\*", "a*", true),
        (r"a\*", "ab", false),
        (r"a\\*", r"a\b", true),
        ("*é?", "caféé", true),
        ("A", "a", false),
    ] {
        assert_eq!(
            Filter::new("any", &[pattern]).matches(text),
            matches,
            "{pattern} on {text}"
        );
    }
}

#[tokio::test]
async fn every_kind_of_paging_yields_each_match_once() {
    let ec2 = Ec2::start().unwrap();
    let mut wanted: Vec<_> = ec2
        .launch_many(10)
        .into_iter()
        .map(|instance| instance.id)
        .collect();
    wanted.sort();
    ec2.launch_with(|instance| instance.move_to_cluster("other"));
    for (paging, lengths) in [
        (Paging::Full, vec![5, 5, 0]),
        (Paging::Short(4), vec![4, 4, 2]),
        (Paging::ShortAndEmpty(4), vec![0, 4, 0, 4, 0, 2]),
    ] {
        ec2.configure(|settings| settings.paging = paging);
        let first = format!("MaxResults=5{}", filter(1, "tag-key", &[CLUSTER_TAG]));
        let (mut pages, mut next) = (Vec::new(), Some(first.clone()));
        while let Some(params) = next {
            let answer = describe(&ec2, &params).await;
            pages.push(Vec::from_iter(
                answer.all("instanceId").into_iter().map(str::to_owned),
            ));
            next = answer
                .all("nextToken")
                .first()
                .map(|token| format!("{first}&NextToken={token}"));
        }
        assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), lengths);
        assert_eq!(pages.concat(), wanted);
    }
}

#[tokio::test]
async fn a_terminated_instance_is_found_by_id_and_tag_and_not_by_network() {
    let ec2 = Ec2::start().unwrap();
    let dead = ec2.launch();
    ec2.terminate(&dead.id);
    let heir = ec2.launch_with(|instance| instance.set_private_ip(dead.private_ip().unwrap()));
    for (name, value) in [("vpc-id", VPC), ("private-dns-name", "ip-10-0-16-4.*")] {
        assert_eq!(
            describe(&ec2, &filter(1, name, &[value]))
                .await
                .all("instanceId"),
            [&heir.id]
        );
    }
    let by_id_and_tag =
        filter(1, "instance-id", &[&dead.id]) + &filter(2, "tag-key", &[CLUSTER_TAG]);
    let answer = describe(&ec2, &by_id_and_tag).await;
    assert_eq!(
        (answer.all("code"), answer.all("privateDnsName")),
        (vec!["48"], vec![""])
    );
    assert!(answer.all("vpcId").is_empty() && answer.all("privateIpAddress").is_empty());
}

#[tokio::test]
async fn lagging_hidden_and_purged_instances_look_alike() {
    let ec2 = Ec2::start().unwrap();
    let lagging = ec2
        .launch_with(|instance| instance.lag = Duration::from_secs(3600))
        .id;
    let hidden = ec2.launch_with(|instance| instance.hidden = true).id;
    ec2.purge(&ec2.launch().id);
    assert!(describe(&ec2, "").await.all("instanceId").is_empty());
    ec2.update(&lagging, |instance| instance.lag = Duration::ZERO);
    ec2.set_hidden(&hidden, false);
    assert_eq!(describe(&ec2, "").await.all("instanceId").len(), 2);
}

#[tokio::test]
async fn interfaces_change_order_and_text_is_escaped() {
    let ec2 = Ec2::start().unwrap();
    ec2.launch_with(|instance| {
        instance.add_interface(0, 1);
        instance.tag("note", "<b>&");
    });
    let mut orders = BTreeSet::new();
    for _ in 0..10 {
        let xml = describe(&ec2, "").await.xml;
        assert!(xml.contains("&lt;b&gt;&amp;"));
        orders.insert(xml.find("<deviceIndex>0") < xml.find("<deviceIndex>1"));
    }
    assert_eq!(orders.len(), 2);
}

#[tokio::test]
async fn only_instances_with_a_topology_have_one() {
    let ec2 = Ec2::start().unwrap();
    let placed = ec2.launch_with(|instance| instance.topology = vec!["nn-b".into(), "nn-a".into()]);
    let ids = list("InstanceId", &[&placed.id, &ec2.launch().id]);
    let answer = call(&ec2, "DescribeInstanceTopology", &ids).await;
    assert_eq!(answer.all("instanceId"), [&placed.id]);
    assert!(answer.xml.contains("<item>nn-b</item><item>nn-a</item>"));
    let zones = call(&ec2, "DescribeAvailabilityZones", "").await;
    assert_eq!(zones.all("zoneId"), ["use1-az1", "use1-az2", "use1-az3"]);
}

#[test]
fn a_lookup_by_id_or_name_looks_at_few_instances() {
    let ec2 = Ec2::start().unwrap();
    let mut fleet = crate::fleet::Fleet::default();
    let instances = Vec::from_iter(ec2.launch_many(1000).into_iter().map(|i| fleet.insert(i)));
    for (name, value) in [
        ("instance-id", &*instances[7].id),
        ("private-dns-name", "ip-10-0-16-11.*"),
    ] {
        let filters = [Filter::new(name, &[value])];
        let looked_at: Vec<_> = fleet
            .candidates(&filters, "", std::time::Instant::now())
            .collect();
        assert_eq!(
            Vec::from_iter(looked_at.iter().map(|i| &i.id)),
            [&instances[7].id]
        );
    }
}

#[tokio::test]
async fn the_metadata_service_wants_a_token() {
    let instance = Ec2::start().unwrap().launch();
    let imds = Imds::start(&instance).unwrap();
    let get = || client().get(format!("{}/latest/meta-data/instance-id", imds.url()));
    assert_eq!(get().send().await.unwrap().status(), 401);
    let put = client().put(format!("{}/latest/api/token", imds.url()));
    let token = put
        .header("x-aws-ec2-metadata-token-ttl-seconds", "60")
        .send()
        .await
        .unwrap();
    let page = get().header("x-aws-ec2-metadata-token", token.text().await.unwrap());
    assert_eq!(
        page.send().await.unwrap().text().await.unwrap(),
        instance.id
    );
    assert_eq!(imds.requests().len(), 3);
}
