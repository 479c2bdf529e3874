//! Who races, and how each is started.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{CLUSTER, Ec2, REGION, SUBNET, VPC};
use bulkhead_lab::{Launch, Service};

use super::stage::{Bulkhead, Stage, start_as_installed};

#[derive(Clone, Copy, PartialEq)]
pub enum Contestant {
    /// As the chart installs it on three control-plane Nodes.
    Ours,
    /// One provider and one controller, without an election.
    OneReplica,
    /// A client that knows every answer, and only makes each Node's two writes.
    Floor,
    UpstreamDefault,
    UpstreamTuned,
}

impl Contestant {
    pub const ALL: [Self; 5] = [
        Self::Ours,
        Self::OneReplica,
        Self::Floor,
        Self::UpstreamDefault,
        Self::UpstreamTuned,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "Bulkhead",
            Self::OneReplica => "one replica",
            Self::Floor => "floor",
            Self::UpstreamDefault => "upstream, default",
            Self::UpstreamTuned => "upstream, tuned",
        }
    }
}

#[derive(clap::Args)]
pub struct Upstream {
    /// Also race this binary of cloud-provider-aws, v1.36.1 or later
    #[arg(long = "upstream", value_name = "PATH", value_parser = existing_file)]
    binary: Option<PathBuf>,

    /// Its --concurrent-node-syncs when tuned
    #[arg(long = "upstream-workers", value_name = "N", default_value = "100")]
    workers: u32,
}

fn existing_file(text: &str) -> Result<PathBuf, String> {
    std::fs::canonicalize(text).map_err(|error| error.to_string())
}

/// One run of a scenario: who takes part, and in which order.
pub struct Heat<'a> {
    pub upstream: &'a Upstream,
    /// Counted from 0.
    pub number: usize,
}

impl Heat<'_> {
    /// Those of `wanted` who can race. Each run starts with another, so that order favours none.
    pub fn line_up(&self, wanted: &[Contestant]) -> Vec<Contestant> {
        let present = |contestant: &Contestant| {
            self.upstream.is_given()
                || !matches!(
                    contestant,
                    Contestant::UpstreamDefault | Contestant::UpstreamTuned
                )
        };
        let mut line_up: Vec<_> = wanted.iter().copied().filter(present).collect();
        let first = self.number % line_up.len();
        line_up.rotate_left(first);
        line_up
    }

    /// Its processes, the standbys last; the floor has none. With `cluster_cidr`, it also programs
    /// routes.
    pub async fn start(
        &self,
        contestant: Contestant,
        stage: &Stage,
        ec2: &Ec2,
        cluster_cidr: Option<&str>,
    ) -> Result<Vec<Service>> {
        let routes = match cluster_cidr {
            Some(cidr) => format!("--cluster-cidr={cidr}"),
            None => "--configure-cloud-routes=false".to_owned(),
        };
        let upstream = || anyhow::Ok(self.upstream.launch(stage, ec2, "")?.arg(&routes));
        Ok(match contestant {
            Contestant::Floor => Vec::new(),
            Contestant::Ours => start_as_installed(stage, ec2, cluster_cidr).await?,
            Contestant::OneReplica => {
                let ours = Bulkhead::start_with(stage, ec2, cluster_cidr).await?;
                vec![ours.provider, ours.controller]
            }
            Contestant::UpstreamDefault => vec![upstream()?.spawn()?],
            Contestant::UpstreamTuned => {
                let workers = format!("--concurrent-node-syncs={}", self.upstream.workers);
                let unlimited = ["--kube-api-qps=10000", "--kube-api-burst=10000"];
                vec![upstream()?.arg(workers).args(unlimited).spawn()?]
            }
        })
    }
}

impl Upstream {
    pub fn is_given(&self) -> bool {
        self.binary.is_some()
    }

    /// `global` is further lines for the cloud-config.
    pub fn launch(&self, stage: &Stage, ec2: &Ec2, global: &str) -> Result<Launch> {
        let binary = self.binary.as_deref().context("no --upstream")?;
        let url = ec2.url();
        // Without a subnet it would ignore the VPC, and ask the metadata service.
        let mut config = format!(
            "[Global]\nRegion = {REGION}\nVPC = {VPC}\nSubnetID = {SUBNET}\n\
             KubernetesClusterID = {CLUSTER}\n{global}"
        );
        for service in ["EC2", "Elastic Load Balancing", "Elastic Load Balancing v2"] {
            config += &format!(
                "[ServiceOverride \"{service}\"]\nService = {service}\nRegion = {REGION}\n\
                 URL = {url}\nSigningRegion = {REGION}\n"
            );
        }
        let kubeconfig = stage.cluster.controller().kubeconfig().display();
        Ok(Launch::bare(&binary.to_string_lossy())
            .cloud_config(config)
            .arg(format!("--kubeconfig={kubeconfig}"))
            .args([
                "--cloud-provider=aws",
                "--controllers=cloud-node,cloud-node-lifecycle,route",
            ])
            .args([
                "--leader-elect=false",
                "--secure-port=0",
                "--webhook-secure-port=0",
            ])
            .env("AWS_ENDPOINT_URL", &url)
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &url)
            .env("AWS_ACCESS_KEY_ID", "LABKEY")
            .env("AWS_SECRET_ACCESS_KEY", "lab-secret"))
    }
}
