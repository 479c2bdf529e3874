//! What the provider asks of EC2, and what it makes of the answers.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_ec2_sim::{CLUSTER, Ec2, Fault, Paging, Request, Zone};
use bulkhead_lab::{Launch, eventually, until};
use bulkhead_proto::v1::{Instance, Permission};
use futures::future::join_all;

use crate::ask::{Asker, addresses, by_id, by_name, sorted};

const ZONE_ID: &str = "topology.k8s.aws/zone-id";
const TOPOLOGY: &str = "DescribeInstanceTopology";

async fn start() -> Result<(Ec2, Asker)> {
    let ec2 = Ec2::start()?;
    let provider = Asker::start(Launch::provider(&ec2).arg("--refresh-interval=1h")).await?;
    Ok((ec2, provider))
}

fn filter_values(request: &Request) -> usize {
    let filters = request.filters().into_iter();
    filters.map(|(_, values)| values.len()).sum()
}

/// Waits until an instance has all its labels.
async fn labelled(provider: &Asker, id: &str) -> Result<Instance> {
    eventually("the late labels", async || {
        let instance = provider.found(by_id(id)).await?;
        ensure!(!instance.labels_pending);
        Ok(instance)
    })
    .await
}

#[tokio::test]
async fn a_crowd_of_lookups_keeps_within_the_filter_limit() -> Result<()> {
    let (ec2, provider) = start().await?;
    // Outside the cluster, so that no listing can answer for them.
    let outsider = |_| ec2.launch_with(|instance| instance.tags.clear());
    let instances: Vec<_> = (0..450).map(outsider).collect();
    let ids: Vec<_> = instances.iter().map(|it| it.id.clone()).collect();

    let singly = ids.iter().map(|id| provider.verdicts([by_id(id)]));
    assert_eq!(join_all(singly).await.concat(), ids);
    let names = instances.iter().map(|it| by_name(&it.private_dns_name));
    assert_eq!(provider.verdicts(names).await, ids);

    let largest = ec2.requests().iter().map(filter_values).max();
    assert_eq!(largest, Some(200));
    assert_eq!(ec2.count(|request| request.error_code().is_some()), 0);
    Ok(())
}

#[tokio::test]
async fn one_unknown_and_one_malformed_id_harm_no_other() -> Result<()> {
    let (ec2, provider) = start().await?;
    let mut expected: Vec<_> = ec2.launch_many(98).into_iter().map(|it| it.id).collect();
    let asked = expected.iter().map(String::as_str);
    let asked = asked.chain(["i-0123456789abcdef0", "aws:///us-east-1a/vol-1"]);

    let verdicts = provider.verdicts(asked.map(by_id)).await;

    expected.extend(["absent".into(), "InvalidArgument".into()]);
    assert_eq!(verdicts, expected);
    assert_eq!(ec2.total_calls(), 1);
    Ok(())
}

#[tokio::test]
async fn wildcards_and_foreign_ids_cost_no_request() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.launch();
    let provider = Asker::start(Launch::provider(&ec2).arg("--cluster-id=*")).await?;
    let names = ["*", "ip-10-0-16-?", "i-*", r"ip-10-0-16-4\"].map(by_name);
    let ids = ["i-*", "aws:///us-west-2a/i-0abc", "gce://p/z/i-0abc"].map(by_id);

    let verdicts = provider.verdicts(names.into_iter().chain(ids)).await;
    assert_eq!(verdicts, ["InvalidArgument"; 7]);
    assert!(provider.all([]).await.is_empty());
    assert_eq!(ec2.total_calls(), 0);

    assert!(provider.members().await?.is_empty());
    let keys = [r"kubernetes.io/cluster/\*", "KubernetesCluster"];
    assert_eq!(ec2.requests()[0].filter("tag-key"), keys);
    Ok(())
}

#[tokio::test]
async fn a_name_is_matched_in_the_vpc_first_and_must_be_unique() -> Result<()> {
    let (ec2, provider) = start().await?;
    let ours = ec2.launch_with(|it| it.private_dns_name = "worker.corp.example".into());
    let address = ours.private_ip().unwrap();
    let twin = ec2.launch_with(|it| {
        it.set_private_ip(address);
        it.vpc_id = "vpc-2".into();
    });
    for _ in 0..2 {
        ec2.launch_with(|it| it.private_dns_name = "shared.corp.example".into());
    }

    for name in ["ip-10-0-16-4", "worker.corp.example", &ours.id] {
        assert_eq!(provider.found(by_name(name)).await?.id, ours.id);
    }
    assert_eq!(provider.found(by_name(&twin.id)).await?.id, twin.id);
    ec2.update(&twin.id, |it| it.tags.clear());
    let elsewhere = provider.unknown(by_name(&twin.id)).await?.to_string();
    assert!(elsewhere.contains("vpc-2"), "{elsewhere}");
    let shared = provider.unknown(by_name("shared.corp.example")).await?;
    assert!(shared.to_string().contains("ambiguous"), "{shared}");
    Ok(())
}

#[tokio::test]
async fn a_listing_has_both_tags_and_survives_empty_pages() -> Result<()> {
    let (ec2, provider) = start().await?;
    ec2.configure(|settings| settings.paging = Paging::ShortAndEmpty(2));
    let legacy = |cluster: &str| {
        ec2.launch_with(|it| it.tags = [("KubernetesCluster".into(), cluster.into())].into())
    };
    let mut members = ec2.launch_many(4);
    members.push(legacy(CLUSTER));
    legacy("another");
    let ids = sorted(members.into_iter().map(|member| member.id));

    assert_eq!(provider.members().await?, ids);
    assert_eq!(provider.verdicts(ids.iter().map(by_id)).await, ids);
    Ok(())
}

#[tokio::test]
async fn a_broken_reply_is_never_absence() -> Result<()> {
    let start = "<DescribeInstancesResponse><reservationSet>";
    let end = "</reservationSet><nextToken>again</nextToken></DescribeInstancesResponse>";
    let bodies = ["", "<html>Sign in</html>", start, &format!("{start}{end}")].map(String::from);
    let ask = async |body| {
        let (ec2, provider) = self::start().await?;
        ec2.inject(Fault::body(body));
        provider.unknown(by_id(ec2.launch().id)).await
    };
    for error in join_all(bodies.map(ask)).await {
        let error = error?.to_string();
        assert!(error.contains("did not answer"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn addresses_keep_their_order_however_ec2_shuffles_them() -> Result<()> {
    let ec2 = Ec2::start()?;
    let config = "\u{feff}[global]\r\nnodeipfamilies = \"IPv6, ipv4\" ; dual stack\r\n";
    let provider = Asker::start(Launch::provider(&ec2).cloud_config(config)).await?;
    let many = ec2.launch_with(|it| {
        it.set_public_ip([203, 0, 113, 9].into());
        it.interfaces[0].private_ips.push([10, 0, 0, 7].into());
        it.interfaces[0].ipv6_addresses = vec!["fd00::1".parse().unwrap()];
        it.add_interface(1, 0).private_ips = vec![[10, 0, 2, 1].into()];
        it.add_interface(0, 2).private_ips = vec![[10, 0, 3, 1].into()];
    });
    let ipv6_only = ec2.launch_with(|it| it.make_ipv6_only("fd00::9".parse().unwrap()));

    for _ in 0..10 {
        let expected = [
            "InternalIp fd00::1",
            "InternalIp 10.0.16.4",
            "InternalIp 10.0.0.7",
            "InternalIp 10.0.3.1",
            "InternalIp 10.0.2.1",
            "ExternalIp 203.0.113.9",
            "InternalDns ip-10-0-16-4.ec2.internal",
            "Hostname ip-10-0-16-4.ec2.internal",
            "ExternalDns ec2-203-0-113-9.compute-1.amazonaws.com",
        ];
        assert_eq!(addresses(&provider.found(by_id(&many.id)).await?), expected);
    }
    let found = provider.found(by_name(ipv6_only.private_dns_name)).await?;
    assert_eq!(addresses(&found)[0], "InternalIp fd00::9");
    Ok(())
}

#[tokio::test]
async fn topology_is_asked_only_for_its_types_and_delays_no_answer() -> Result<()> {
    let (ec2, provider) = start().await?;
    let plain = ec2.launch();
    let accelerated = ec2.launch_with(|it| {
        it.instance_type = "p5.48xlarge".into();
        it.topology = vec!["nn-top".into(), "nn-middle".into(), "nn-bottom".into()];
    });
    ec2.inject(Fault::hang().on(TOPOLOGY));

    assert!(!provider.found(by_id(&plain.id)).await?.labels_pending);
    provider.found(by_id(&accelerated.id)).await?;
    until("the topology is asked", || ec2.calls(TOPOLOGY) > 0).await?;
    assert!(provider.found(by_id(&accelerated.id)).await?.labels_pending);

    ec2.deny(TOPOLOGY);
    ec2.clear_faults();
    provider.service.wait_for_log("Unauthorized").await?;
    ec2.allow(TOPOLOGY);
    let labels = labelled(&provider, &accelerated.id).await?.labels;
    assert_eq!(labels["topology.k8s.aws/network-node-layer-1"], "nn-top");
    assert_eq!(labels["topology.k8s.aws/network-node-layer-3"], "nn-bottom");
    assert_eq!(labels[ZONE_ID], "use1-az2");
    for request in ec2.requests_for(TOPOLOGY) {
        assert_eq!(request.list("InstanceId"), [&accelerated.id]);
    }
    assert_eq!(ec2.calls("DescribeAvailabilityZones"), 0);

    ec2.configure(|settings| settings.topology_supported = false);
    let unsupported = ec2.launch_with(|it| it.instance_type = "trn1.32xlarge".into());
    assert_eq!(labelled(&provider, &unsupported.id).await?.labels.len(), 1);
    Ok(())
}

#[tokio::test]
async fn zone_ids_that_placements_lack_come_from_a_shared_request() -> Result<()> {
    let (ec2, provider) = start().await?;
    ec2.configure(|settings| settings.placement_has_zone_id = false);
    let instances = ec2.launch_many(6);

    let found = join_all(instances.iter().map(|it| labelled(&provider, &it.id))).await;
    for (index, instance) in found.into_iter().enumerate() {
        assert_eq!(
            instance?.labels[ZONE_ID],
            format!("use1-az{}", index % 3 + 1)
        );
    }
    // A first request that is slow is given up, and made again in the background.
    assert!(matches!(ec2.calls("DescribeAvailabilityZones"), 1 | 2));

    let local = Zone::new("us-east-1-bos-1a", "use1-bos1-az1", "local-zone");
    ec2.configure(|settings| settings.zones.push(local));
    let later = ec2.launch_with(|it| it.zone = "us-east-1-bos-1a".into());
    let found = labelled(&provider, &later.provider_id()).await?;
    assert_eq!(found.labels[ZONE_ID], "use1-bos1-az1");
    Ok(())
}

#[tokio::test]
async fn in_a_zones_outage_the_others_are_found_beside_an_unknown_id() -> Result<()> {
    let (ec2, provider) = start().await?;
    let instances = ec2.launch_many(30);
    ec2.configure(|settings| {
        settings.zones_down.insert("us-east-1a".into());
        settings.latency = Duration::from_millis(20);
    });
    let asked = instances.iter().map(|instance| instance.provider_id());
    let asked = asked.chain(["aws:///us-east-1b/i-0123456789abcdef0".to_owned()]);

    let verdicts = provider.verdicts(asked.map(by_id)).await;

    let expected = instances.iter().map(|it| match it.zone.as_str() {
        "us-east-1a" => "Unavailable",
        _ => &it.id,
    });
    assert_eq!(verdicts, Vec::from_iter(expected.chain(["Unavailable"])));
    assert!(ec2.total_calls() < 20, "{}", ec2.total_calls());
    Ok(())
}

#[tokio::test]
async fn permissions_are_checked_without_changing_anything() -> Result<()> {
    let (ec2, provider) = start().await?;
    ec2.launch_with(|it| it.tag("bulkhead.internal/terminate-on-delete", "true"));
    ec2.add_route_table();
    ec2.use_upstream_policy();

    let checks = provider.client.check_permissions().await?.checks;
    let with = |permission| {
        checks
            .iter()
            .filter(move |it| it.permission() == permission)
    };
    let denied = [
        "ec2:DeleteTags",
        "ec2:ModifyNetworkInterfaceAttribute",
        "ec2:ReplaceRoute",
        "ec2:TerminateInstances",
    ];
    assert_eq!(
        sorted(with(Permission::Denied).map(|it| &it.action)),
        denied
    );
    assert!(with(Permission::Denied).all(|it| it.fix.contains(&it.action)));
    assert_eq!(with(Permission::Allowed).count(), 8);
    assert_eq!(ec2.writes(), 0);

    // An endpoint that does not know DryRun would take a write at its word.
    let ignored = "<DescribeAvailabilityZonesResponse></DescribeAvailabilityZonesResponse>";
    ec2.inject(Fault::body(ignored).on("DescribeAvailabilityZones"));
    ec2.clear_requests();
    provider.client.check_permissions().await?;
    assert_eq!(ec2.count(|it| !it.action.starts_with("Describe")), 0);
    Ok(())
}
