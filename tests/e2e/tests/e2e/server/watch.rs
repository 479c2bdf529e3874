use std::{collections::BTreeSet, net::Ipv4Addr};

use anyhow::{Context, Result};
use bulkhead_lab::{Launch, PATIENCE, Service, ec2::Ec2, until};
use bulkhead_proto::v1::{ListInstancesRequest, WatchInstancesRequest, WatchInstancesResponse};
use tokio::time::{Instant, timeout};
use tonic::{Code, Status, Streaming};

use super::{by_id, instances};

type Watch = Streaming<WatchInstancesResponse>;

/// Also returns the IDs of its snapshot.
async fn watch(provider: &Service) -> Result<(Watch, BTreeSet<String>)> {
    let mut client = instances(provider.endpoint()).await?;
    let mut watch = client
        .watch_instances(WatchInstancesRequest::default())
        .await?
        .into_inner();
    let mut ids = BTreeSet::new();
    read_until(&mut watch, |message| {
        ids.extend(message.instances.iter().map(|instance| instance.id.clone()));
        message.snapshot_complete
    })
    .await??;
    Ok((watch, ids))
}

async fn read_until(
    watch: &mut Watch,
    mut done: impl FnMut(&WatchInstancesResponse) -> bool,
) -> Result<Result<(), Status>> {
    let read = async {
        while !done(
            &watch
                .message()
                .await?
                .expect("a watch ends only with an error"),
        ) {}
        Ok(())
    };
    timeout(PATIENCE, read)
        .await
        .context("the watch went silent")
}

#[tokio::test]
async fn every_watcher_gets_the_snapshot_and_changes_for_the_cost_of_one() -> Result<()> {
    let ec2 = Ec2::start()?;
    let launched = ec2.launch_many(60);
    let provider = Launch::provider(&ec2)
        .arg("--refresh-interval=1s")
        .start()
        .await?;
    let began = Instant::now();
    let mut watches = futures::future::try_join_all((0..50).map(|_| watch(&provider))).await?;

    ec2.update(&launched[0].id, |i| {
        i.set_public_ip(Ipv4Addr::new(203, 0, 113, 9))
    });
    ec2.purge(&launched[1].id);
    for (watch, snapshot) in &mut watches {
        assert_eq!(*snapshot, launched.iter().map(|i| i.id.clone()).collect());
        let (mut changed, mut removed) = (Vec::new(), Vec::new());
        read_until(watch, |message| {
            changed.extend(message.instances.clone());
            removed.extend(message.removed_ids.clone());
            !removed.is_empty()
        })
        .await??;
        assert_eq!(removed, [launched[1].id.clone()]);
        assert_eq!(changed.len(), 1);
        assert!(
            changed[0]
                .addresses
                .iter()
                .any(|a| a.address == "203.0.113.9")
        );
    }
    // A listing a second, and one lookup to make sure of the instance that left them.
    assert!(ec2.total_calls() as u64 <= began.elapsed().as_secs() + 2);
    Ok(())
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_cut_off_and_holds_up_nobody() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.configure(|settings| settings.throttling = false);
    let instance = ec2.launch();
    let budget = "--cloud-limit=DescribeInstances=100000/100000";
    let provider = Launch::provider(&ec2).arg(budget).start().await?;
    let (mut stalled, _) = watch(&provider).await?;
    let (mut reading, _) = watch(&provider).await?;
    let mut client = instances(provider.endpoint()).await?;
    let mut fresh = by_id(&instance.id);
    fresh.max_age = Some(Default::default());

    // Enough bytes to fill the stalled connection's window, and then more changes than are kept.
    for round in 0..600 {
        let value = format!("{round:0>250}");
        ec2.update(&instance.id, |i| {
            (0..45).for_each(|key| i.tag(format!("k{key}"), &value))
        });
        client.get_instance(fresh.clone()).await?;
        read_until(&mut reading, |m| {
            m.instances.iter().any(|i| i.tags["k0"] == value)
        })
        .await??;
    }
    let status = read_until(&mut stalled, |_| false).await?.unwrap_err();
    assert_eq!(status.code(), Code::Aborted);
    assert!(status.message().contains("start a new watch"));
    Ok(())
}

#[tokio::test]
async fn pages_cover_the_members_once_each() -> Result<()> {
    let ec2 = Ec2::start()?;
    let mut members: Vec<_> = ec2.launch_many(25).into_iter().map(|i| i.id).collect();
    members.sort();
    ec2.launch_with(|instance| instance.move_to_cluster("other"));
    let provider = Launch::provider(&ec2).start().await?;
    let mut client = instances(provider.endpoint()).await?;
    let mut request = ListInstancesRequest {
        page_size: 10,
        max_age: Some(Default::default()),
        ..ListInstancesRequest::default()
    };
    let mut listed = Vec::new();
    for _ in 0..3 {
        let page = client.list_instances(request.clone()).await?.into_inner();
        listed.extend(page.instances.into_iter().map(|instance| instance.id));
        request.page_token = page.next_page_token;
    }
    assert_eq!((listed, request.page_token.as_str()), (members, ""));
    assert_eq!(ec2.total_calls(), 1);

    request.page_token = "invented".into();
    assert_eq!(
        client.list_instances(request).await.unwrap_err().code(),
        Code::InvalidArgument
    );
    Ok(())
}

#[tokio::test]
async fn sigterm_ends_watches_and_lets_calls_in_flight_finish() -> Result<()> {
    let ec2 = Ec2::start()?;
    let provider = Launch::provider(&ec2).start().await?;
    let (mut watch, _) = watch(&provider).await?;
    let instance = ec2.launch();
    ec2.configure(|settings| settings.latency = std::time::Duration::from_secs(2));
    let mut client = instances(provider.endpoint()).await?;
    let stop = async {
        until("the lookup to reach EC2", || {
            ec2.count(|r| r.mentions(&instance.id)) > 0
        })
        .await?;
        provider.terminate().await
    };
    let (answer, exit) = tokio::join!(client.get_instance(by_id(&instance.id)), stop);
    assert_eq!(answer?.into_inner().instance.unwrap().id, instance.id);
    assert!(exit?.success());
    let ended = read_until(&mut watch, |_| false).await?.unwrap_err();
    assert_eq!(ended.message(), "the provider is stopping");
    assert!(!provider.socket().exists());
    assert_eq!(provider.log_lines("WARN"), [""; 0]);
    Ok(())
}
