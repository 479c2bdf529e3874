//! Ten times the Nodes, and the provider alone with the inventory of the largest clusters.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Ec2, Instance};
use bulkhead_lab::{Launch, Service, TestNode, eventually_within};
use bulkhead_proto::v1::instance_service_client::InstanceServiceClient;
use bulkhead_proto::v1::{GetInstanceRequest, WatchInstancesRequest};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::race::median_of_lone;
use super::report::{Figure, Target};
use super::stage::{Bulkhead, Stage, slow_ec2};
use crate::progress::follow;

const CALLERS: usize = 64;

struct Footprint {
    cpu: Duration,
    peak_bytes: u64,
}

/// `few` Nodes join and are listed again; then ten times as many, which also send a heartbeat each.
pub async fn nodes(few: usize) -> Result<Vec<Figure>> {
    let (small, _) = join_and_relist(few, false).await?;
    let (large, heartbeats) = join_and_relist(few * 10, true).await?;
    let growth = large.peak_bytes.saturating_sub(small.peak_bytes) as f64;
    let mut figures = vec![
        Figure::seconds("CPU seconds, the few", small.cpu),
        Figure::seconds("CPU seconds, ten times as many", large.cpu),
        Figure::new("growth of CPU", large.cpu.div_duration_f64(small.cpu))
            .target(Target::MedianAtMost(15.0)),
        Figure::mebibytes("peak MiB, the few", small.peak_bytes),
        Figure::mebibytes("peak MiB, ten times as many", large.peak_bytes),
        Figure::new("KiB a Node", growth / 1024.0 / (9 * few) as f64).target(Target::Under(6.0)),
    ];
    figures.extend(heartbeats);
    Ok(figures)
}

async fn join_and_relist(nodes: usize, heartbeats: bool) -> Result<(Footprint, Vec<Figure>)> {
    let ec2 = slow_ec2()?;
    let instances = ec2.launch_many(nodes);
    let stage = Stage::with_nodes(instances.iter().map(TestNode::joining)).await?;
    let ours = Bulkhead::start(&stage, &ec2).await?;
    follow("joined", nodes, &ours.services(), || stage.joined()).await?;
    let cluster = stage.cluster;
    drop(stage.history);

    // A restarted API server has no history, so a watch that missed a change must list again.
    let name = &instances[0].private_dns_name;
    ours.controller.freeze()?;
    cluster.restart().await?;
    cluster.heartbeat(name).await?;
    cluster.restart().await?;
    let late = cluster
        .create(TestNode::joining(&ec2.launch()).renamed("z-listed-last"))
        .await?;
    ours.controller.thaw()?;
    ours.controller.wait_for_log("listing again").await?;
    cluster
        .wait_joined(&kube::ResourceExt::name_any(&late))
        .await?;

    let (provider, controller) = (ours.provider.usage()?, ours.controller.usage()?);
    let footprint = Footprint {
        cpu: provider.cpu + controller.cpu,
        peak_bytes: provider.peak_resident_bytes + controller.peak_resident_bytes,
    };
    if !heartbeats {
        return Ok((footprint, Vec::new()));
    }
    // Starts the periodic refresh anew, so that none of its calls falls among the heartbeats.
    ours.controller.restart().await?;
    ours.controller.wait_until_ready().await?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (calls, writes) = activity(&ours).await?;
    let beats = stream::iter(&instances).map(|one| cluster.heartbeat(&one.private_dns_name));
    beats
        .buffer_unordered(16)
        .map_ok(drop)
        .try_collect::<()>()
        .await?;
    let (calls_after, writes_after) = activity(&ours).await?;
    let none = Target::AtMost(0.0);
    let figures = vec![
        Figure::new("gRPC calls for a heartbeat of each", calls_after - calls).target(none),
        Figure::new("writes for them", writes_after - writes).target(none),
    ];
    Ok((footprint, figures))
}

/// The gRPC calls and the writes so far.
async fn activity(ours: &Bulkhead) -> Result<(f64, f64)> {
    let calls = ours
        .provider
        .metrics()
        .await?
        .sum("bulkhead_grpc_requests_total", &[]);
    ensure!(calls > 0.0, "the provider counts no calls");
    Ok((
        calls,
        ours.controller
            .metrics()
            .await?
            .sum("bulkhead_writes_total", &[]),
    ))
}

/// A provider that has listed its instances for a watcher, and goes on refreshing them.
struct Stocked {
    ec2: Ec2,
    instances: Vec<Instance>,
    provider: Service,
    channel: Channel,
    _watcher: JoinSet<()>,
}

pub async fn inventory(instances: usize, seconds: usize) -> Result<Vec<Figure>> {
    let small = Stocked::with(instances / 100).await?.time_miss().await?;
    let large = Stocked::with(instances).await?;
    let (began, requests) = (Instant::now(), large.ec2.total_calls());
    let miss = large.time_miss().await?;
    let period = Duration::from_secs(seconds as u64);
    let (health, cached) = large.call_rates(period).await?;
    let listings = async || {
        let metrics = large.provider.metrics().await?;
        anyhow::Ok(metrics.sum("bulkhead_inventory_listings_total", &[("result", "ok")]))
    };
    let second_listing = async || {
        ensure!(listings().await? >= 2.0, "it has not ended");
        Ok(())
    };
    eventually_within(Duration::from_secs(600), "a refresh", second_listing).await?;
    let requests = (large.ec2.total_calls() - requests) as f64;
    Ok(vec![
        Figure::mebibytes("peak MiB", large.provider.usage()?.peak_resident_bytes)
            .target(Target::Under(400.0)),
        Figure::new(
            "EC2 requests a second",
            requests / began.elapsed().as_secs_f64(),
        )
        .target(Target::AtMost(2.5)),
        Figure::count("throttled", large.ec2.throttled()).target(Target::AtMost(0.0)),
        Figure::new(
            "a miss with a hundredth of the instances, ms",
            small.as_secs_f64() * 1000.0,
        ),
        Figure::new("a miss, ms", miss.as_secs_f64() * 1000.0),
        Figure::new("a miss: large / small", miss.div_duration_f64(small))
            .target(Target::MedianAtMost(1.1)),
        Figure::new("health checks a second", health.round()),
        Figure::new("cached GetInstance a second", cached.round()),
        Figure::new("GetInstance / health check", cached / health),
    ])
}

impl Stocked {
    async fn with(count: usize) -> Result<Self> {
        let ec2 = slow_ec2()?;
        let instances = ec2.launch_many(count.max(1));
        let unlimited = ["--client-rate=10000000", "--client-burst=10000000"];
        let provider = Launch::provider(&ec2).args(unlimited).start().await?;
        let channel = Endpoint::from_shared(provider.endpoint())?
            .connect()
            .await?;
        let mut client = InstanceServiceClient::new(channel.clone());
        let mut watch = client
            .watch_instances(WatchInstancesRequest::default())
            .await?
            .into_inner();
        while watch
            .message()
            .await?
            .is_some_and(|message| !message.snapshot_complete)
        {}
        let mut watcher = JoinSet::new();
        watcher.spawn(async move { while let Ok(Some(_)) = watch.message().await {} });
        Ok(Self {
            ec2,
            instances,
            provider,
            channel,
            _watcher: watcher,
        })
    }

    async fn get(&self, instance: &Instance) -> Result<()> {
        let request = GetInstanceRequest {
            provider_id: instance.provider_id(),
            ..Default::default()
        };
        InstanceServiceClient::new(self.channel.clone())
            .get_instance(request)
            .await?;
        Ok(())
    }

    async fn time_miss(&self) -> Result<Duration> {
        median_of_lone(async || {
            let (instance, began) = (self.ec2.launch(), Instant::now());
            self.get(&instance).await?;
            Ok(began.elapsed())
        })
        .await
    }

    /// Health checks and cached reads a second, in turns of a second, so that drift hits both.
    async fn call_rates(&self, period: Duration) -> Result<(f64, f64)> {
        let check = async || {
            HealthClient::new(self.channel.clone())
                .check(HealthCheckRequest::default())
                .await?;
            Ok(())
        };
        let get = async || {
            self.get(&self.instances[fastrand::usize(..self.instances.len())])
                .await
        };
        let (mut health, mut cached) = (0, 0);
        let turns = period.as_secs().div_ceil(2);
        for _ in 0..turns {
            health += calls_in_a_second(&check).await?;
            cached += calls_in_a_second(&get).await?;
        }
        Ok((health as f64 / turns as f64, cached as f64 / turns as f64))
    }
}

async fn calls_in_a_second(call: &impl AsyncFn() -> Result<()>) -> Result<usize> {
    let (calls, end) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(1));
    let caller = async |_| {
        while Instant::now() < end {
            call().await?;
            calls.fetch_add(1, Relaxed);
        }
        anyhow::Ok(())
    };
    try_join_all((0..CALLERS).map(caller)).await?;
    Ok(calls.into_inner())
}
