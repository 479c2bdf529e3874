//! Filters, lookups by IP address, and the fields that other tools need.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bulkhead_client::{Events, Lookup};
use bulkhead_lab::ec2::{Ec2, State};
use bulkhead_lab::oci::{Oci, SUBNET};
use bulkhead_lab::{Launch, PATIENCE};
use bulkhead_proto::v1::{
    BatchGetInstancesRequest, GetInstanceRequest, InstanceFilter, InstanceState,
    ListInstancesRequest, TagFilter, WatchInstancesRequest, WatchInstancesResponse,
};
use tokio::time::timeout;
use tonic::Code;

use crate::ask::{Asker, by_address, by_id, sorted};

const NO_REFRESH: &str = "--refresh-interval=1h";

fn running_of_team(team: &str) -> Option<InstanceFilter> {
    Some(InstanceFilter {
        tags: vec![TagFilter {
            key: "team".into(),
            values: vec![team.into()],
        }],
        states: vec![InstanceState::Running.into()],
        ..InstanceFilter::default()
    })
}

fn listing(filter: Option<InstanceFilter>) -> ListInstancesRequest {
    ListInstancesRequest {
        page_size: 4,
        filter,
        ..ListInstancesRequest::default()
    }
}

/// The IDs that were sent and that were removed, up to the end of the next listing.
async fn news(watch: &mut Events<WatchInstancesResponse>) -> Result<[BTreeSet<String>; 2]> {
    let (mut sent, mut removed) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let message = timeout(PATIENCE, watch.next()).await??;
        let message = message.context("the watch ended")?;
        sent.extend(message.instances.into_iter().map(|it| it.id));
        removed.extend(message.removed_ids);
        if message.listed_at.is_some() {
            return Ok([sent, removed]);
        }
    }
}

#[tokio::test]
async fn listings_and_watches_hold_what_matches_at_no_cost_to_the_cloud() -> Result<()> {
    let ec2 = Ec2::start()?;
    let others = ec2.launch_many(200);
    let team = Vec::from_iter((0..10).map(|_| ec2.launch_with(|it| it.tag("team", "ml")).id));
    let provider = Asker::start(Launch::provider(&ec2).arg(NO_REFRESH)).await?;
    let client = &provider.client;
    let listed = (client.list_all_instances(listing(running_of_team("ml")))).await?;
    assert_eq!(
        Vec::from_iter(listed.instances.into_iter().map(|it| it.id)),
        sorted(&team)
    );
    let cost = ec2.total_calls();

    let watch = async |team: &str| {
        let filter = running_of_team(team);
        client
            .watch_instances_with(WatchInstancesRequest { filter })
            .await
    };
    let (mut ours, mut nobodys) = (watch("ml").await?, watch("*").await?);
    let set = |ids: &[String]| BTreeSet::from_iter(ids.iter().cloned());
    assert_eq!(news(&mut ours).await?, [set(&team), set(&[])]);
    assert_eq!(news(&mut nobodys).await?, [set(&[]), set(&[])]);
    assert_eq!(ec2.total_calls(), cost);

    ec2.set_state(&team[0], State::Stopped);
    ec2.update(&team[1], |it| it.tag("team", "web"));
    ec2.terminate(&team[2]);
    ec2.set_state(&others[0].id, State::Stopped);
    let joined = ec2.update(&others[1].id, |it| it.tag("team", "ml")).id;
    provider.members().await?;
    assert_eq!(news(&mut ours).await?, [set(&[joined]), set(&team[..3])]);
    assert_eq!(news(&mut nobodys).await?, [set(&[]), set(&[])]);

    let cost = ec2.total_calls();
    for (zones, scopes, code, cause) in [
        (201, 0, Code::InvalidArgument, "the limit is 200"),
        (30_000, 0, Code::OutOfRange, "the limit is 65536"),
        (0, 1, Code::InvalidArgument, r#"no scope "typo""#),
    ] {
        let filter = Some(InstanceFilter {
            zones: vec!["z".into(); zones],
            scopes: vec!["typo".into(); scopes],
            ..InstanceFilter::default()
        });
        let listed = client.list_instances(listing(filter.clone())).await;
        let watched = client
            .watch_instances_with(WatchInstancesRequest { filter })
            .await;
        for error in [listed.unwrap_err(), watched.unwrap_err()] {
            assert_eq!(error.code(), code, "{error}");
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
    assert_eq!(ec2.total_calls(), cost);
    Ok(())
}

#[tokio::test]
async fn any_address_of_a_member_finds_it_and_no_other_is_absent() -> Result<()> {
    let ec2 = Ec2::start()?;
    let node = ec2.launch_with(|it| {
        it.set_private_ip([10, 0, 1, 5].into());
        it.set_public_ip([203, 0, 113, 9].into());
        it.tag("aws:autoscaling:groupName", "workers");
        let second = it.add_interface(0, 1);
        second.private_ips.push([10, 0, 2, 5].into());
        second
            .ipv6_addresses
            .push([0xfd00, 0, 0, 0, 0, 0, 0, 10].into());
        second.ipv4_prefixes.push("10.0.3.16/28".into());
    });
    ec2.launch_with(|it| {
        it.set_private_ip([10, 0, 1, 6].into());
        it.move_to_cluster("other");
    });
    for vpc in ["vpc-1", "vpc-2"] {
        ec2.launch_with(|it| {
            it.set_private_ip([10, 0, 1, 7].into());
            it.vpc_id = vpc.into();
        });
    }
    let provider = Asker::start(Launch::provider(&ec2).arg(NO_REFRESH)).await?;
    provider.members().await?;
    let cost = ec2.total_calls();

    let rows = [
        (by_address("10.0.1.5"), node.id.as_str()),
        (by_address("10.0.1.6"), "no member of the cluster"),
        (by_id(&node.id), &node.id),
        (by_address("203.0.113.9"), &node.id),
        (by_address("10.0.1.5:80"), "not an IP address"),
        (by_address("::ffff:10.0.2.5"), &node.id),
        (by_address("FD00:0::A"), &node.id),
        (by_address("10.0.3.20"), &node.id),
        (by_address("10.0.1.7"), "ambiguous: 2 members"),
    ];
    let request = BatchGetInstancesRequest {
        queries: rows.iter().map(|(query, _)| query.clone()).collect(),
        ..BatchGetInstancesRequest::default()
    };
    let lookups = provider.client.batch_get_instances(request).await;
    for ((query, expected), lookup) in rows.iter().zip(lookups) {
        match lookup {
            Lookup::Found(found) => assert_eq!(found.instance.id, *expected, "{query:?}"),
            Lookup::Unknown(error) => assert!(error.to_string().contains(expected), "{error}"),
            Lookup::Absent => panic!("{query:?} is absent"),
        }
    }
    let request = GetInstanceRequest {
        ip_address: "10.0.1.5".into(),
        ..GetInstanceRequest::default()
    };
    let Lookup::Found(found) = provider.client.get_instance(request).await else {
        panic!("the address was not found");
    };
    let it = found.instance;
    assert_eq!(it.interfaces[0].ip_addresses, ["10.0.1.5", "203.0.113.9"]);
    assert_eq!(
        [it.image_id, it.architecture, it.scaling_group, it.subnet_id],
        ["ami-0123456789abcdef0", "amd64", "workers", &node.subnet_id]
    );
    assert_eq!(ec2.total_calls(), cost);
    Ok(())
}

#[tokio::test]
async fn an_oci_instance_is_found_by_address_with_the_same_fields() -> Result<()> {
    let oci = Oci::start()?;
    oci.launch();
    let pool = "ocid1.instancepool.oc1.phx.workers";
    let node = oci.launch_with(|it| {
        it.tags
            .insert("oci:compute:instancepool".into(), pool.into());
        it.vnics[0].ipv6_addresses.push("fd00:0:0:0:0:0:0:a".into());
    });
    let provider = Asker::start(Launch::oci_provider(&oci).arg(NO_REFRESH)).await?;
    let it = provider.found(by_address("fd00::a")).await?;
    assert_eq!(
        it.security_group_ids,
        ["ocid1.networksecuritygroup.oc1.phx.nodes"]
    );
    assert_eq!(
        [
            it.id,
            it.image_id,
            it.architecture,
            it.scaling_group,
            it.subnet_id
        ],
        [&node.id, "ocid1.image.oc1.phx.linux", "amd64", pool, SUBNET]
    );
    Ok(())
}
