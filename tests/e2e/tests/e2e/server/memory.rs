//! What one client can make the provider hold, and what is left for the others. The benchmark
//! measures the memory itself.

use anyhow::{Context, Result};
use bulkhead_lab::{
    Authority, Launch, PATIENCE,
    ec2::Ec2,
    eventually,
    hoard::{self, BATCH_GET, HEALTH_CHECK, LIST},
};
use bulkhead_proto::v1::{
    BatchGetInstancesRequest, ListInstancesRequest, WatchInstancesRequest,
    instance_service_client::InstanceServiceClient,
};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};
use tonic::{Code, Status, codegen::Bytes, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{assert_refused, connect, instances};
use crate::ask;

const MIB: usize = 1 << 20;
/// So a client may hold 8 MiB, 6 of them in large amounts, and loopback clients 12 together.
const LITTLE_MEMORY: &str = "--memory-for-clients=24";

async fn listed(channel: &Channel) -> Result<usize, Status> {
    let mut client = InstanceServiceClient::new(channel.clone());
    let page = client
        .list_instances(ListInstancesRequest::default())
        .await?;
    Ok(page.into_inner().instances.len())
}

/// The first of the calls to end. The others stay open.
async fn first<F: Future>(calls: &mut FuturesUnordered<F>) -> Result<F::Output> {
    let ended = timeout(PATIENCE, calls.next()).await;
    ended.ok().flatten().context("no call was refused")
}

#[tokio::test]
async fn a_certificate_with_no_access_can_hold_next_to_nothing() -> Result<()> {
    let (ec2, ca) = (Ec2::start()?, Authority::new("ours")?);
    ec2.launch();
    let provider = hoard::provider_with_tls(&ec2, &ca)?.start().await?;
    let stranger = hoard::connect_as(&provider, &ca, "intruder").await?;
    let status = hoard::withhold_last_byte(stranger.clone(), HEALTH_CHECK, 4 * MIB).await;
    assert_eq!(status.code(), Code::OutOfRange, "{status}");
    assert!(status.message().contains("the limit is 1024"), "{status}");
    HealthClient::new(stranger.clone())
        .check(HealthCheckRequest::default())
        .await?;

    let mut calls = FuturesUnordered::new();
    for _ in 0..5 {
        let channel = hoard::connect_as(&provider, &ca, "intruder").await?;
        calls.extend(
            (0..100).map(|_| hoard::withhold_last_byte(channel.clone(), HEALTH_CHECK, 1024)),
        );
    }
    assert_refused(&first(&mut calls).await?, "one client is 4.5 MiB");
    assert_eq!(
        listed(&hoard::connect_as(&provider, &ca, "controller").await?).await?,
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_reader_that_hoards_is_refused_and_the_others_are_served() -> Result<()> {
    let (ec2, ca) = (Ec2::start()?, Authority::new("ours")?);
    let launched = hoard::launch_large_instances(&ec2);
    let provider = hoard::provider_with_tls(&ec2, &ca)?
        .arg(LITTLE_MEMORY)
        .start()
        .await?;
    let connect = async |name| hoard::connect_as(&provider, &ca, name).await;
    let (hoarder, reader, writer) = (
        connect("dashboard").await?,
        connect("autoscaler").await?,
        connect("controller").await?,
    );
    let others_are_served = async || {
        assert_eq!([listed(&reader).await?, listed(&writer).await?], [20, 20]);
        anyhow::Ok(())
    };
    let gets_it_all_back = async || {
        let pages = async || {
            anyhow::Ok(futures::future::try_join_all((0..10).map(|_| listed(&hoarder))).await?)
        };
        eventually("the hoarder's memory to be free", pages).await
    };

    // Unread pages. The first 5 MiB go into the client's own buffers.
    let mut unread = Vec::new();
    let refusal = loop {
        assert!(unread.len() < 60, "every page was taken on");
        match hoard::leave_unread(hoarder.clone(), LIST, Bytes::new()).await {
            Ok(reply) => unread.push(reply),
            Err(refusal) => break refusal,
        }
    };
    assert_refused(&refusal, "one client is 6.0 MiB");
    others_are_served().await?;
    drop(unread);
    gets_it_all_back().await?;

    // Requests that never end.
    let withhold = |_| hoard::withhold_last_byte(hoarder.clone(), BATCH_GET, 2 * MIB);
    let mut calls = FuturesUnordered::from_iter((0..3).map(withhold));
    assert_refused(&first(&mut calls).await?, "one client is 6.0 MiB");
    others_are_served().await?;
    drop(calls);

    // A small request with a large answer, and one that is large only once it is decoded.
    let batch = |queries| BatchGetInstancesRequest {
        queries: vec![ask::by_id(launched[0].provider_id()); queries],
        ..BatchGetInstancesRequest::default()
    };
    let mut client = InstanceServiceClient::new(reader.clone());
    client.batch_get_instances(batch(100)).await?;
    let calls_before = ec2.total_calls();
    let mut fresh = batch(1000);
    fresh.max_age = Some(Default::default());
    assert_refused(
        &client.batch_get_instances(fresh).await.unwrap_err(),
        "one client is 6.0 MiB",
    );
    assert_eq!(ec2.total_calls(), calls_before);
    let empty_queries = Bytes::from([0x0a, 0].repeat(200_000));
    let status = hoard::leave_unread(reader.clone(), BATCH_GET, empty_queries)
        .await
        .unwrap_err();
    assert!(
        status
            .message()
            .contains("200000 items; the limit is 100000"),
        "{status}"
    );
    Ok(())
}

#[tokio::test]
async fn many_loopback_connections_leave_memory_for_a_writer() -> Result<()> {
    let ec2 = Ec2::start()?;
    hoard::launch_large_instances(&ec2);
    let provider = Launch::provider(&ec2)
        .tcp()
        .arg(LITTLE_MEMORY)
        .start()
        .await?;
    let mut open = Vec::new();
    let refusal = loop {
        assert!(open.len() < 48, "every connection was taken on");
        let channel = connect(format!("http://{}", provider.tcp_address())).await?;
        match listed(&channel).await {
            Ok(_) => open.push(channel),
            Err(refusal) => break refusal,
        }
    };
    assert_refused(&refusal, "all clients together is 12.0 MiB");
    assert_eq!(listed(&connect(provider.endpoint()).await?).await?, 20);
    Ok(())
}

#[tokio::test]
async fn readers_leave_watches_for_writers_and_a_refusal_is_logged() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.launch();
    let provider = Launch::provider(&ec2).tcp().start().await?;
    let mut outcomes = Vec::new();
    for _ in 0..8 {
        let reader = instances(format!("http://{}", provider.tcp_address())).await?;
        let watch = async |_| {
            reader
                .clone()
                .watch_instances(WatchInstancesRequest::default())
                .await
        };
        outcomes.extend(join_all((0..256).map(watch)).await);
    }
    assert_eq!(outcomes.iter().flatten().count(), 1792);
    for refusal in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        assert_refused(refusal, "all readers is 1792 watch streams");
    }
    let mut writer = instances(provider.endpoint()).await?;
    let mut watch = writer
        .watch_instances(WatchInstancesRequest::default())
        .await?;
    assert!(watch.get_mut().message().await?.is_some());

    let logged = provider.log_lines("refused a watch");
    assert!((1..50).contains(&logged.len()), "{} lines", logged.len());
    assert!(
        logged[0].contains("loopback#") && logged[0].contains("1792"),
        "{}",
        logged[0]
    );
    Ok(())
}

#[tokio::test]
async fn a_writer_gets_in_past_readers_and_silent_peers() -> Result<()> {
    let (ec2, ca) = (Ec2::start()?, Authority::new("ours")?);
    ec2.launch();
    let launch = hoard::provider_with_tls(&ec2, &ca)?;
    let provider = launch.arg("--max-connections=4").start().await?;
    let mut open = Vec::new();
    for _ in 0..3 {
        let reader = hoard::connect_as(&provider, &ca, "dashboard").await?;
        listed(&reader).await?;
        open.push(reader);
    }
    let one_more = hoard::connect_as(&provider, &ca, "autoscaler").await?;
    assert_refused(
        &listed(&one_more).await.unwrap_err(),
        "readers of one listener is 3 connections",
    );

    let mut silent = Vec::new();
    for _ in 0..300 {
        silent.push(TcpStream::connect(provider.tcp_address()).await?);
    }
    assert_eq!(
        listed(&hoard::connect_as(&provider, &ca, "controller").await?).await?,
        1
    );
    assert!(silent[0].read_u8().await.is_err());
    let refused = provider.metrics().await?;
    assert!(
        refused.sum(
            "bulkhead_grpc_refused_connections_total",
            &[("reason", "limit")]
        ) > 1.0
    );
    Ok(())
}
