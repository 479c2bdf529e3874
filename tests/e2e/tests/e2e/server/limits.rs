use anyhow::Result;
use bulkhead_lab::{Launch, ec2::Ec2};
use bulkhead_proto::{
    CLIENT_ID_HEADER,
    v1::{
        BatchGetInstancesRequest, GetIdentityRequest, GetStatusRequest, InstanceQuery,
        ListInstancesRequest, WatchInstancesRequest,
        identity_service_client::IdentityServiceClient,
    },
};
use futures::future::join_all;
use tonic::{Code, Request, Status, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{assert_refused, by_id, connect, instances};

async fn identify(channel: &Channel, client_id: &str) -> Result<(), Status> {
    let mut request = Request::new(GetIdentityRequest {});
    request
        .metadata_mut()
        .insert(CLIENT_ID_HEADER, client_id.parse().unwrap());
    IdentityServiceClient::new(channel.clone())
        .get_identity(request)
        .await
        .map(drop)
}

async fn check_health(channel: &Channel) -> Result<(), Status> {
    HealthClient::new(channel.clone())
        .check(HealthCheckRequest::default())
        .await
        .map(drop)
}

#[tokio::test]
async fn a_client_that_renames_itself_gains_nothing_and_harms_no_other() -> Result<()> {
    let ec2 = Ec2::start()?;
    let limits = ["--client-rate=1", "--client-burst=20"];
    let provider = Launch::provider(&ec2).args(limits).start().await?;
    let greedy = connect(provider.endpoint()).await?;
    let began = std::time::Instant::now();
    let names: Vec<_> = (0..300).map(|n| format!("name-\"{n}")).collect();
    let outcomes = join_all(names.iter().map(|name| identify(&greedy, name))).await;
    let served = outcomes.iter().flatten().count() as u64;
    assert!(
        (20..=21 + began.elapsed().as_secs()).contains(&served),
        "{served} served"
    );
    for refusal in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        assert_refused(refusal, "one client is 1 calls a second");
    }
    for _ in 0..50 {
        check_health(&greedy).await?;
    }

    let polite = connect(provider.endpoint()).await?;
    identify(&polite, "polite").await?;
    let status = IdentityServiceClient::new(polite)
        .get_status(GetStatusRequest {})
        .await?;
    let busiest = &status.get_ref().clients[0];
    assert_eq!(
        (busiest.requests, busiest.refused),
        (300, 300 - served as i64)
    );

    let metrics = provider.metrics().await?;
    let calls = |labels| metrics.sum("bulkhead_grpc_requests_total", labels);
    assert_eq!(
        calls(&[("code", "ResourceExhausted")]),
        (300 - served) as f64
    );
    assert_eq!(
        calls(&[("client", "polite"), ("method", "GetIdentity")]),
        1.0
    );
    assert!(metrics.text().matches("client=\"name-").count() <= 2);
    Ok(())
}

#[tokio::test]
async fn new_connections_do_not_lift_the_listener_s_cap() -> Result<()> {
    let ec2 = Ec2::start()?;
    let limits = ["--client-rate=1", "--client-burst=2"];
    let provider = Launch::provider(&ec2).args(limits).tcp().start().await?;
    let call = async || anyhow::Ok(identify(&connect(provider.endpoint()).await?, "any").await);
    // One after another, since 200 at once would also reach the limit on memory.
    let mut outcomes = Vec::new();
    for _ in 0..200 {
        outcomes.push(call().await?);
    }
    let refusal = outcomes
        .into_iter()
        .find_map(Result::err)
        .expect("all were served");
    assert_refused(&refusal, "all clients of this listener");

    identify(
        &connect(format!("http://{}", provider.tcp_address())).await?,
        "any",
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn each_limit_is_named_when_it_is_passed() -> Result<()> {
    let ec2 = Ec2::start()?;
    let provider = Launch::provider(&ec2).start().await?;
    let mut client = instances(provider.endpoint()).await?;
    let batch = BatchGetInstancesRequest {
        queries: vec![InstanceQuery::default(); 1001],
        ..BatchGetInstancesRequest::default()
    };
    let page = ListInstancesRequest {
        page_size: 1001,
        ..ListInstancesRequest::default()
    };
    for (status, limit) in [
        (
            client.batch_get_instances(batch).await.unwrap_err(),
            "limit is 1000",
        ),
        (
            client.list_instances(page).await.unwrap_err(),
            "limit is 0 to 1000",
        ),
        (
            client
                .get_instance(by_id("i".repeat(513)))
                .await
                .unwrap_err(),
            "limit is 512",
        ),
    ] {
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(limit), "{status}");
    }
    assert_eq!(ec2.total_calls(), 0);

    let mut watches = Vec::new();
    for _ in 0..256 {
        watches.push(
            client
                .watch_instances(WatchInstancesRequest::default())
                .await?,
        );
    }
    let one_more = client
        .watch_instances(WatchInstancesRequest::default())
        .await;
    assert_refused(&one_more.unwrap_err(), "256 watch streams");
    Ok(())
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_and_still_gets_health_checks() -> Result<()> {
    let ec2 = Ec2::start()?;
    let provider = Launch::provider(&ec2)
        .arg("--max-connections=3")
        .start()
        .await?;
    let mut held = Vec::new();
    let refusal = bulkhead_lab::eventually("a refusal that names the limit", async || {
        let channel = connect(provider.endpoint()).await?;
        check_health(&channel).await?;
        match identify(&channel, "any").await {
            Err(refusal) if refusal.code() == Code::ResourceExhausted => return Ok(refusal),
            outcome => held.push(outcome.map(|()| channel)?),
        }
        anyhow::bail!("it was served")
    });
    assert_refused(&refusal.await?, "3 connections");
    assert!(held.len() <= 3);
    Ok(())
}

#[tokio::test]
async fn ten_thousand_callers_for_one_cold_instance_cause_one_request() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instance = ec2.launch();
    ec2.configure(|settings| settings.latency = std::time::Duration::from_millis(500));
    let provider = Launch::provider(&ec2)
        .arg("--refresh-interval=1h")
        .start()
        .await?;
    let client = instances(provider.endpoint()).await?;
    let call = |_| {
        let (mut client, request) = (client.clone(), by_id(instance.provider_id()));
        tokio::spawn(async move { client.get_instance(request).await })
    };
    for answer in join_all((0..10_000).map(call)).await {
        assert_eq!(answer??.into_inner().instance.unwrap().id, instance.id);
    }
    assert_eq!(ec2.total_calls(), 1);
    Ok(())
}
