//! One suite, which the provider must pass on each cloud.

mod clouds;

use anyhow::{Context, Result, ensure};
use bulkhead_client::Lookup;
use bulkhead_lab::eventually;
use bulkhead_proto::v1::{
    CapacityType, GetInstanceRequest, InstanceState, TagInstancesRequest,
    TerminateInstancesRequest, WriteResult,
};

use self::clouds::{Cloud, Ec2Cloud, MotoCloud, OciCloud, Place};
use crate::ask::{Asker, addresses, by_id, by_name, route, sorted};

#[tokio::test]
async fn on_the_ec2_simulator() -> Result<()> {
    suite(Ec2Cloud::start()?).await
}

#[tokio::test]
async fn on_moto() -> Result<()> {
    suite(MotoCloud::start().await?).await
}

#[tokio::test]
async fn on_the_oci_simulator() -> Result<()> {
    suite(OciCloud::start()?).await
}

async fn suite(cloud: impl Cloud) -> Result<()> {
    let provider = Asker::start(cloud.provider().arg("--refresh-interval=1s")).await?;
    only_members_are_listed_but_all_are_found(&cloud, &provider).await?;
    every_spelling_finds_the_same_instance(&cloud, &provider).await?;
    a_batch_has_all_three_answers(&cloud, &provider).await?;
    a_watcher_sees_an_instance_come_and_stop(&cloud, &provider).await?;
    tags_are_set_and_removed_once(&cloud, &provider).await?;
    only_the_clusters_instances_are_terminated(&cloud, &provider).await?;
    routes_are_made_moved_and_removed(&cloud, &provider).await?;
    a_name_in_another_network_needs_the_tag_and_is_never_absent(&cloud, &provider).await?;
    a_cloud_that_is_gone_leaves_only_stale_answers(cloud, &provider).await
}

async fn only_members_are_listed_but_all_are_found(
    cloud: &impl Cloud,
    provider: &Asker,
) -> Result<()> {
    assert!(provider.members().await?.is_empty());
    let outsider = cloud.launch(Place::OtherNetwork).await?;
    let mut members = Vec::new();
    for _ in 0..3 {
        members.push(cloud.launch(Place::Cluster).await?.id);
    }
    assert_eq!(provider.members().await?, sorted(members));

    let found = provider.found(by_id(&outsider.id)).await?;
    let network = provider.client.get_identity().await?.network_id;
    assert!(!found.member && !found.network_id.is_empty() && found.network_id != network);
    let error = provider.unknown(by_name(outsider.host)).await?.to_string();
    assert!(error.contains(&found.network_id), "{error}");
    Ok(())
}

async fn a_name_in_another_network_needs_the_tag_and_is_never_absent(
    cloud: &impl Cloud,
    provider: &Asker,
) -> Result<()> {
    let stranger = cloud.launch(Place::OtherNetwork).await?;
    let error = provider.unknown(by_name(stranger.host)).await?.to_string();
    assert!(error.contains(&stranger.id), "{error}");

    let peered = cloud.launch(Place::PeeredNetwork).await?;
    assert_eq!(provider.found(by_name(peered.host)).await?.id, peered.id);
    Ok(())
}

async fn every_spelling_finds_the_same_instance(
    cloud: &impl Cloud,
    provider: &Asker,
) -> Result<()> {
    let machine = cloud.launch(Place::Cluster).await?;
    let found = provider.found(by_name(&machine.host)).await?;
    assert_eq!(found.id, machine.id);
    assert_eq!(found.state(), InstanceState::Running);
    assert_eq!(
        addresses(&found)[0],
        format!("InternalIp {}", machine.address)
    );
    assert_eq!(found.capacity_type(), CapacityType::OnDemand);
    assert_eq!(
        [&found.zone, &found.instance_type],
        [&machine.zone, &machine.kind]
    );
    assert!(found.member && found.cluster_tagged && !found.labels.is_empty());
    assert!(found.launched_at.is_some() && found.interfaces.len() == 1);

    let in_a_domain = format!("{}.corp.example", machine.host);
    for query in [
        by_id(&found.provider_id),
        by_id(&machine.id),
        by_name(in_a_domain),
    ] {
        assert_eq!(provider.found(query).await?, found);
    }
    Ok(())
}

async fn a_batch_has_all_three_answers<C: Cloud>(cloud: &C, provider: &Asker) -> Result<()> {
    let machine = cloud.launch(Place::Cluster).await?;
    let ids = [
        &machine.id,
        C::UNKNOWN_ID,
        C::ID_IN_OTHER_REGION,
        "kwok:node-1",
    ]
    .map(by_id);
    let names = [&format!("{}0", machine.host), "laptop", "*"].map(by_name);
    let (absent, invalid) = ("absent", "InvalidArgument");
    assert_eq!(
        provider.verdicts(ids.into_iter().chain(names)).await,
        [
            &machine.id,
            absent,
            invalid,
            invalid,
            absent,
            absent,
            invalid
        ]
    );
    Ok(())
}

async fn a_watcher_sees_an_instance_come_and_stop(
    cloud: &impl Cloud,
    provider: &Asker,
) -> Result<()> {
    let mut watch = provider.client.watch_instances().await?;
    let id = cloud.launch(Place::Cluster).await?.id;
    let mut wait_for = async |state| {
        eventually("the watch to show it", async || {
            let changed = watch.next().await?.context("the watch ended")?.instances;
            ensure!(changed.iter().any(|it| it.id == id && it.state() == state));
            Ok(())
        })
        .await
    };
    wait_for(InstanceState::Running).await?;
    cloud.stop(&id).await?;
    wait_for(InstanceState::Stopped).await
}

/// `changed`, `unchanged` or `refused`.
fn outcomes(results: Vec<WriteResult>) -> Vec<&'static str> {
    let outcome = |result: WriteResult| match (result.error, result.changed) {
        (Some(_), _) => "refused",
        (None, true) => "changed",
        (None, false) => "unchanged",
    };
    results.into_iter().map(outcome).collect()
}

async fn tags_are_set_and_removed_once(cloud: &impl Cloud, provider: &Asker) -> Result<()> {
    let ours = cloud.launch(Place::Cluster).await?.id;
    let untagged = cloud.launch(Place::Untagged).await?.id;
    let before = provider.found(by_id(&ours)).await?.tags;
    let set = [("corp.example/team".to_owned(), "a & <b> å".to_owned())];
    let write = async |set_tags, remove_tags| {
        let request = TagInstancesRequest {
            provider_ids: vec![ours.clone(), untagged.clone()],
            set_tags,
            remove_tags,
            dry_run: false,
            authority: None,
        };
        anyhow::Ok(outcomes(
            provider.client.tag_instances(request).await?.results,
        ))
    };
    let (tags, none) = (|| set.iter().cloned().collect(), Default::default);

    assert_eq!(write(tags(), none()).await?, ["changed", "refused"]);
    let mut expected = before.clone();
    expected.extend(set.clone());
    assert_eq!(provider.found(by_id(&ours)).await?.tags, expected);
    assert_eq!(write(tags(), none()).await?, ["unchanged", "refused"]);
    assert_eq!(write(none(), tags()).await?, ["changed", "refused"]);
    assert_eq!(provider.found(by_id(&ours)).await?.tags, before);
    Ok(())
}

async fn only_the_clusters_instances_are_terminated(
    cloud: &impl Cloud,
    provider: &Asker,
) -> Result<()> {
    let ours = cloud.launch(Place::Cluster).await?;
    let untagged = cloud.launch(Place::Untagged).await?.id;
    let request = TerminateInstancesRequest {
        provider_ids: vec![ours.id.clone(), untagged.clone()],
        ..TerminateInstancesRequest::default()
    };
    for expected in ["changed", "unchanged"] {
        let results = provider
            .client
            .terminate_instances(request.clone())
            .await?
            .results;
        assert_eq!(outcomes(results), [expected, "refused"]);
    }
    eventually("its end", async || {
        ensure!(provider.found(by_id(&ours.id)).await?.is_terminated());
        Ok(())
    })
    .await?;
    assert_eq!(provider.verdicts([by_name(ours.host)]).await, ["absent"]);
    assert_eq!(
        provider.found(by_id(untagged)).await?.state(),
        InstanceState::Running
    );
    Ok(())
}

async fn routes_are_made_moved_and_removed(cloud: &impl Cloud, provider: &Asker) -> Result<()> {
    let (one, other) = (
        cloud.launch(Place::Cluster).await?.id,
        cloud.launch(Place::Cluster).await?.id,
    );
    let (first, second) = ("10.244.1.0/24", "10.244.2.0/24");
    for (wanted, changes) in [
        (vec![(first, &one), (second, &other)], 2),
        (vec![(first, &one), (second, &other)], 0),
        (vec![(first, &other)], 2),
        (vec![], 1),
    ] {
        let routes: Vec<_> = wanted.iter().map(|(cidr, id)| route(cidr, id)).collect();
        let results = provider.sync_routes(routes.clone()).await?;
        assert!(results.iter().all(|it| it.error.is_none()), "{results:?}");
        assert_eq!(
            results.iter().map(|it| it.changes.len()).sum::<usize>(),
            changes
        );

        let table = provider.client.list_routes().await?.tables.remove(0);
        let ours = table
            .routes
            .iter()
            .filter(|it| it.destination.starts_with("10.244."));
        let mut listed: Vec<_> = ours
            .map(|it| route(&it.destination, &it.instance_id))
            .collect();
        listed.sort_by(|a, b| a.destination.cmp(&b.destination));
        assert_eq!(listed, routes);
    }
    assert!(provider.found(by_id(one)).await?.interfaces[0].forwarding);
    Ok(())
}

async fn a_cloud_that_is_gone_leaves_only_stale_answers<C: Cloud>(
    cloud: C,
    provider: &Asker,
) -> Result<()> {
    let id = cloud.launch(Place::Cluster).await?.id;
    provider.found(by_id(&id)).await?;
    drop(cloud);
    eventually("the cloud to be gone", async || {
        provider.unknown(by_id(&id)).await
    })
    .await?;
    provider.unknown(by_id(C::UNKNOWN_ID)).await?;
    let request = GetInstanceRequest {
        provider_id: id,
        max_age: Some(Default::default()),
        allow_stale: true,
        ..GetInstanceRequest::default()
    };
    let answer = provider.client.get_instance(request).await;
    assert!(
        matches!(&answer, Lookup::Found(found) if found.stale),
        "{answer:?}"
    );
    Ok(())
}
