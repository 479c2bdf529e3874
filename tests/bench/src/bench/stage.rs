//! What every scenario runs on: a fresh API server, and an EC2 that takes its time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{Ec2, Instance};
use bulkhead_lab::{
    Cluster, ClusterOptions, Launch, NodeExt, NodeHistory, Service, TestNode, eventually,
};

pub const CLUSTER_CIDR: &str = "100.64.0.0/10";

pub fn slow_ec2() -> Result<Ec2> {
    let ec2 = Ec2::start()?;
    add_latency(&ec2);
    Ok(ec2)
}

pub fn add_latency(ec2: &Ec2) {
    ec2.configure(|settings| {
        settings.latency = Duration::from_millis(80);
        settings.latency_per_item = Duration::from_millis(1);
    });
}

/// As [`slow_ec2`], without the limit on reads of topology. Upstream's workers all ask for that at
/// once, and the documented bucket of one token would hold back its every call for up to a minute.
pub fn racing_ec2() -> Result<Ec2> {
    let ec2 = slow_ec2()?;
    ec2.set_bucket("DescribeInstanceTopology", 1000.0, 1000.0);
    Ok(ec2)
}

pub struct Stage {
    pub cluster: Cluster,
    pub history: NodeHistory,
}

impl Stage {
    /// A cluster that has these Nodes, each with twenty images.
    pub async fn with_nodes(nodes: impl IntoIterator<Item = TestNode>) -> Result<Self> {
        let options = ClusterOptions {
            audit: false,
            ..Default::default()
        };
        let cluster = Cluster::start_with(options).await?;
        crate::progress::create(&cluster, nodes.into_iter().map(TestNode::with_images)).await?;
        Ok(Self {
            history: cluster.record_nodes().await?,
            cluster,
        })
    }

    pub fn joined(&self) -> usize {
        self.history.count(NodeExt::has_joined)
    }

    /// When a Node last changed or went.
    pub fn last_change(&self) -> Result<Instant> {
        Ok(self
            .history
            .all()
            .last()
            .context("there never was a Node")?
            .seen_at)
    }

    /// Registers a Node, and times it from the request until a watcher sees it joined.
    pub async fn time_join(&self, instance: &Instance) -> Result<Duration> {
        let started = Instant::now();
        self.cluster
            .create(TestNode::joining(instance).with_images())
            .await?;
        eventually("a Node to join", async || {
            let versions = self.history.of(&instance.private_dns_name);
            let joined = versions.iter().find(|version| version.node.has_joined());
            Ok(joined.context("it has not")?.seen_at - started)
        })
        .await
    }
}

pub async fn start_as_installed(
    stage: &Stage,
    ec2: &Ec2,
    cluster_cidr: Option<&str>,
) -> Result<Vec<Service>> {
    let routes = cluster_cidr.map(|cidr| format!("--cluster-cidr={cidr}"));
    start_replicas(stage, ec2, |launch| launch, |launch| launch.args(&routes)).await
}

/// Three providers, each with a controller. The first pair leads.
pub async fn start_replicas(
    stage: &Stage,
    ec2: &Ec2,
    edit_provider: impl Fn(Launch) -> Launch,
    edit_controller: impl Fn(Launch) -> Launch,
) -> Result<Vec<Service>> {
    let pair = async || {
        let provider = Launch::provider(ec2).arg("--replicas=3");
        let provider = edit_provider(provider).start().await?;
        let controller = Launch::controller(&stage.cluster, &provider).without("--leader-elect");
        let controller = edit_controller(controller).start().await?;
        anyhow::Ok([provider, controller])
    };
    let leader = pair().await?;
    leader[1].wait_for_log("acquired the Lease").await?;
    let (second, third) = tokio::try_join!(pair(), pair())?;
    Ok(Vec::from_iter(
        [leader, second, third].into_iter().flatten(),
    ))
}

/// Both services, with their default flags but for leader election.
pub struct Bulkhead {
    pub provider: Service,
    pub controller: Service,
}

impl Bulkhead {
    pub async fn start(stage: &Stage, ec2: &Ec2) -> Result<Self> {
        Self::start_with(stage, ec2, None).await
    }

    pub async fn start_with(stage: &Stage, ec2: &Ec2, cluster_cidr: Option<&str>) -> Result<Self> {
        let provider = Launch::provider(ec2).start().await?;
        let controller = Launch::controller(&stage.cluster, &provider)
            .args(cluster_cidr.map(|cidr| format!("--cluster-cidr={cidr}")))
            .start()
            .await?;
        Ok(Self {
            provider,
            controller,
        })
    }

    pub fn services(&self) -> [&Service; 2] {
        [&self.provider, &self.controller]
    }
}
