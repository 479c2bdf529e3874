//! Starts real servers and both services on loopback, and always stops them.
//!
//! Everything stops when its handle is dropped, or when this process ends in any way. The end of
//! each service's log goes to the test's captured output, so a failing test shows it.
//!
//! ```no_run
//! use bulkhead_lab::{Lab, TestNode};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let lab = Lab::start().await?;
//! let provider = lab.provider().start().await?;
//! let _controller = lab.controller(&provider).arg("--node-monitor-period=1s").start().await?;
//! let instance = lab.ec2.launch();
//! lab.cluster.create(TestNode::joining(&instance)).await?;
//! let node = lab.cluster.wait_joined(&instance.private_dns_name).await?;
//! # Ok(())
//! # }
//! ```

mod cluster;
pub mod hoard;
mod jaeger;
mod launch;
mod load_balancer;
mod metrics;
mod moto;
mod node;
mod pki;
mod port;
mod process;
mod proxy;
mod reaper;
mod service;
mod valkey;
mod wait;
mod webhook;

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;

pub use bulkhead_ec2_sim as ec2;
pub use bulkhead_oci_sim as oci;
pub use bulkhead_tools::{Tool, cache_dir, go_command, workspace_root};
pub use cluster::{
    ApiRequest, Cluster, ClusterOptions, Identity, NodeHistory, NodeVersion, Snapshot,
};
pub use jaeger::{Jaeger, JaegerUi, Span, Trace};
pub use launch::{Launch, binary};
pub use load_balancer::{AWS_ANNOTATION_PREFIX, CLEANUP_FINALIZER, ServiceExt, TestService};
pub use metrics::Metrics;
pub use moto::Moto;
pub use node::{NodeExt, TestNode, UNINITIALIZED_TAINT};
pub use pki::{Authority, Credentials};
pub use port::Port;
pub use process::{Output, Process, Usage, keep_logs_quiet, run};
pub use proxy::{Proxy, ProxyMode};
pub use reaper::scratch_dir;
pub use service::Service;
pub use valkey::Valkey;
pub use wait::{PATIENCE, eventually, eventually_within, stays, until};
pub use webhook::{Admission, WEBHOOK_LABEL, Webhook};

/// An API server and a simulated EC2: what most end-to-end tests begin with.
pub struct Lab {
    pub cluster: Cluster,
    pub ec2: ec2::Ec2,
}

impl Lab {
    pub async fn start() -> Result<Self> {
        Ok(Self {
            cluster: Cluster::start().await?,
            ec2: ec2::Ec2::start()?,
        })
    }

    pub fn provider(&self) -> Launch {
        Launch::provider(&self.ec2)
    }

    pub fn controller(&self, provider: &Service) -> Launch {
        Launch::controller(&self.cluster, provider)
    }
}

/// An HTTP client for loopback: it ignores proxy variables and never waits for ever.
pub fn http_client() -> Result<reqwest::Client> {
    install_crypto();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder.timeout(Duration::from_secs(30)).build()?)
}

fn install_crypto() {
    // Fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
