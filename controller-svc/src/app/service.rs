//! Builds the parts that live as long as the process, leading or not.

use std::sync::Arc;

use bulkhead_client::Client;
use bulkhead_decisions::flags::Flags;
use bulkhead_service_kit::{
    admin::{self, Readiness},
    metrics::registry,
};
use http::Uri;
use tokio::task::JoinSet;

use super::census::NodeCensus;
use crate::{
    cloud,
    cluster::{ApiServer, Clock, Connector, NodeWatch, Nodes, Report, Retries},
    connection::{Connection, Peer},
    controllers::{self, Enabled},
    metrics::{Blockers, Metrics},
};

/// All that the controller touches outside itself.
pub struct Peers {
    pub api_server: Arc<Connector>,
    pub provider: Client,
    pub clock: Clock,
}

pub(super) struct Service {
    pub flags: Flags,
    pub peers: Peers,
    pub controllers: Vec<Enabled>,
    pub nodes: Arc<Nodes>,
    /// For the controllers' own requests.
    pub requests: Arc<ApiServer>,
    pub api_server: Arc<Connection>,
    pub provider: Arc<Connection>,
    pub metrics: Arc<Metrics>,
    /// Set in a dry run.
    pub report: Option<Arc<Report>>,
}

impl Service {
    /// Also gives its tasks, none of which may end: the admin endpoints, the Node watch and the
    /// checks on the provider.
    pub async fn start(flags: Flags, peers: Peers) -> anyhow::Result<(Self, JoinSet<()>)> {
        let mut registry = registry();
        let (blockers, readiness) = (Blockers::default(), Readiness::default());
        let metrics = Arc::new(Metrics::new(&mut registry));
        let controllers = controllers::enabled(&flags, &blockers, &mut registry)?;
        let nodes = Arc::new(Nodes::new(flags.node_selector.clone()));
        let connection = |peer, label, check: &str| {
            let (gauge, check) = (metrics.connection_up(label), readiness.check(check));
            Arc::new(Connection::new(peer, flags.unreachable_grace, gauge, check))
        };
        let api_server = Peer {
            name: "API server",
            url: flags.master.as_ref().map(shown_url),
            hint: "if this lasts, check the chart's apiServer.host and apiServer.port, or else \
                   --master or the kubeconfig",
        };
        let provider = Peer {
            name: "provider",
            url: None,
            hint: "if this lasts, check that provider-svc runs, and --provider-endpoint or the \
                   chart's controller.providerEndpoints",
        };
        let api_server = connection(api_server, "api_server", "api-server");
        let provider = connection(provider, "provider", "provider");
        registry.register_collector(Box::new(NodeCensus {
            nodes: nodes.clone(),
            blockers,
            provider: provider.clone(),
            leader: metrics.leader.clone(),
        }));
        let watch = NodeWatch {
            api: ApiServer::new(&peers.api_server, Retries::On)?,
            probes: ApiServer::new(&peers.api_server, Retries::Off)?,
            connection: api_server.clone(),
            nodes: nodes.clone(),
            metrics: metrics.clone(),
            readiness: readiness.check("nodes"),
        };
        let mut tasks = JoinSet::new();
        if let Some(address) = flags.common.admin_listen {
            let server = admin::spawn(address, registry, readiness).await?;
            tasks.spawn(async { drop(server.await) });
        }
        let monitor = cloud::monitor(peers.provider.clone(), provider.clone(), nodes.clone());
        tasks.spawn(monitor);
        tasks.spawn(watch.run());
        let service = Self {
            requests: Arc::new(ApiServer::new(&peers.api_server, Retries::Off)?),
            report: flags.dry_run.then(|| Arc::new(Report::new(flags.once))),
            flags,
            peers,
            controllers,
            nodes,
            api_server,
            provider,
            metrics,
        };
        Ok((service, tasks))
    }
}

/// With the port, even where it is implied, and without any password.
pub(super) fn shown_url(url: &Uri) -> String {
    let (scheme, host) = (
        url.scheme_str().unwrap_or("https"),
        url.host().unwrap_or_default(),
    );
    let port = (url.port_u16()).unwrap_or(if scheme == "http" { 80 } else { 443 });
    format!(
        "{scheme}://{host}:{port}{}",
        url.path().trim_end_matches('/')
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_is_shown_with_its_port_and_without_its_password() {
        for (given, shown) in [
            ("https://127.0.0.1", "https://127.0.0.1:443"),
            (
                "https://me:secret@[::1]:6443/k8s/",
                "https://[::1]:6443/k8s",
            ),
        ] {
            assert_eq!(super::shown_url(&given.parse().unwrap()), shown);
        }
    }
}
