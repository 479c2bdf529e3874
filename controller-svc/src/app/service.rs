//! Builds the parts that live as long as the process, leading or not.

use std::sync::Arc;

use bulkhead_client::Client;
use bulkhead_decisions::flags::Flags;
use bulkhead_service_kit::{
    admin::{self, Check, Readiness},
    metrics::registry,
};
use tokio::task::JoinSet;

use super::census::NodeCensus;
use crate::{
    cloud,
    cluster::{ApiServer, Clock, Connector, NodeWatch, Nodes, Report, Retries},
    connection::Connection,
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
        let (mut registry, blockers, readiness) =
            (registry(), Blockers::default(), Readiness::default());
        let metrics = Arc::new(Metrics::new(&mut registry));
        let connection = |name, label| {
            Arc::new(Connection::new(
                name,
                flags.unreachable_grace,
                metrics.connection_up(label),
            ))
        };
        let service = Self {
            controllers: controllers::enabled(&flags, &blockers, &mut registry)?,
            nodes: Arc::new(Nodes::new(flags.node_selector.clone())),
            requests: Arc::new(ApiServer::new(&peers.api_server, Retries::Off)?),
            api_server: connection("API server", "api_server"),
            provider: connection("provider", "provider"),
            report: flags.dry_run.then(|| Arc::new(Report::new(flags.once))),
            metrics,
            flags,
            peers,
        };
        let Self {
            nodes,
            api_server,
            provider,
            metrics,
            peers,
            ..
        } = &service;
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
        tasks.spawn(follow(api_server.clone(), readiness.check("api-server")));
        tasks.spawn(follow(provider.clone(), readiness.check("provider")));
        if let Some(address) = service.flags.common.admin_listen {
            let server = admin::spawn(address, registry, readiness).await?;
            tasks.spawn(async { drop(server.await) });
        }
        tasks.spawn(cloud::monitor(
            peers.provider.clone(),
            provider.clone(),
            nodes.clone(),
        ));
        tasks.spawn(watch.run());
        Ok((service, tasks))
    }
}

async fn follow(connection: Arc<Connection>, check: Check) {
    loop {
        check.not_ready("unreachable");
        connection.until_up().await;
        check.ready();
        connection.until_down().await;
    }
}
