//! Five clusters with three replicas each share one account with another tenant.
//!
//! Standby replicas would be nearly idle, which proves little, so a client on each of the fifteen
//! providers keeps it spending its whole share.

use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, Request};
use bulkhead_lab::{Launch, Service, TestNode, http_client};
use futures::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::flood::Flood;
use super::report::{Figure, Target};
use super::stage::{Stage, slow_ec2};

const CLUSTERS: usize = 5;
const REPLICAS: usize = 3;
pub const TENANT_KEY: &str = "TENANT";
const CALM_TENANT_RATE: u32 = 5;
/// Half as much again as the bucket regains.
const GREEDY_TENANT_RATE: u32 = 30;
const LONGEST_DRAIN: Duration = Duration::from_secs(240);

struct Site {
    name: String,
    providers: Vec<Service>,
    _controllers: Vec<Service>,
    stage: Stage,
}

/// A Node joins each cluster each second, for `seconds` beside a calm tenant and then for
/// `seconds` beside a greedy one.
pub async fn run(seconds: usize) -> Result<Vec<Figure>> {
    let ec2 = slow_ec2()?;
    let tenant = call_steadily(&ec2, CALM_TENANT_RATE)?;
    let stages = try_join_all((0..CLUSTERS).map(|_| Stage::with_nodes([]))).await?;
    let sites = try_join_all(
        stages
            .into_iter()
            .enumerate()
            .map(|(n, s)| Site::start(&ec2, n, s)),
    )
    .await?;
    let mut flood = Flood::default();
    for provider in sites.iter().flat_map(|site| &site.providers) {
        flood.add_client(provider, 1, 1).await?;
    }
    let joined = || sites.iter().map(|site| site.stage.joined()).sum::<usize>();
    let ours = |request: &Request| request.access_key() != Some(TENANT_KEY);
    // Over the second half only, by when the first bursts are spent.
    let our_rate_since = |start: Instant| {
        let half = start.elapsed() / 2;
        ec2.count(|request| ours(request) && request.at > start + half) as f64 / half.as_secs_f64()
    };
    let nodes = CLUSTERS * seconds;

    let calm = Instant::now();
    register_nodes(&ec2, &sites, seconds).await?;
    crate::progress::follow("joined", nodes, &[], joined).await?;
    let calm_rate = our_rate_since(calm);
    let mut figures = vec![
        Figure::count("Nodes joined beside a calm tenant", joined()),
        Figure::new("our requests a second", calm_rate),
        Figure::count("the tenant's requests", ec2.count(|r| !ours(r)))
            .target(Target::AtLeast(1.0)),
        Figure::count("requests throttled, anyone's", ec2.throttled()).target(Target::AtMost(0.0)),
    ];

    drop(tenant);
    let _tenant = call_steadily(&ec2, GREEDY_TENANT_RATE)?;
    ec2.drain_bucket("DescribeInstances");
    let drained = Instant::now();
    register_nodes(&ec2, &sites, seconds).await?;
    let registered = Instant::now();
    while joined() < 2 * nodes && drained.elapsed() < LONGEST_DRAIN {
        sleep(Duration::from_millis(250)).await;
    }
    figures.extend([
        Figure::count("Nodes joined while it drains the bucket", joined() - nodes)
            .target(Target::AtLeast(nodes as f64)),
        Figure::seconds("the last of them waited, s", registered.elapsed()),
        Figure::new(
            "our rate then, as a part of the calm one",
            our_rate_since(drained) / calm_rate,
        )
        .target(Target::AtMost(0.8)),
    ]);
    Ok(figures)
}

impl Site {
    /// As deployed: each controller has a provider of its own, and one of them leads.
    async fn start(ec2: &Ec2, number: usize, stage: Stage) -> Result<Self> {
        let name = format!("cluster-{number}");
        let (mut providers, mut controllers) = (Vec::new(), Vec::new());
        for _ in 0..REPLICAS {
            let flags = [
                &format!("--cluster-id={name}"),
                "--read-share=1/30",
                "--write-share=1/30",
            ];
            let provider = Launch::provider(ec2).args(flags).start().await?;
            let controller =
                Launch::controller(&stage.cluster, &provider).arg("--leader-elect=true");
            controllers.push(controller.start().await?);
            providers.push(provider);
        }
        Ok(Self {
            name,
            providers,
            _controllers: controllers,
            stage,
        })
    }
}

async fn register_nodes(ec2: &Ec2, sites: &[Site], seconds: usize) -> Result<()> {
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    for _ in 0..seconds {
        ticks.tick().await;
        for site in sites {
            let instance = ec2.launch_with(|instance| instance.move_to_cluster(&site.name));
            site.stage
                .cluster
                .create(TestNode::joining(&instance).with_images())
                .await?;
        }
    }
    Ok(())
}

/// The tenant, who calls `DescribeInstances` until the result is dropped.
pub fn call_steadily(ec2: &Ec2, per_second: u32) -> Result<JoinSet<()>> {
    let (client, url) = (http_client()?, ec2.url());
    let mut tenant = JoinSet::new();
    tenant.spawn(async move {
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / per_second);
        loop {
            ticks.tick().await;
            let signature = format!("AWS4-HMAC-SHA256 Credential={TENANT_KEY}/");
            let request = client.post(&url).header("authorization", signature);
            tokio::spawn(request.body("Action=DescribeInstances&MaxResults=5").send());
        }
    });
    Ok(tenant)
}
