//! Builds the parts that live as long as the process, leading or not.

use std::sync::Arc;

use bulkhead_client::Client;
use bulkhead_service_kit::admin::{self, Check, Readiness};
use prometheus_client::registry::Registry;

use crate::{
    api_server::{ApiServer, Connector, PROTOBUF_OR_JSON},
    connection::Connection,
    controllers,
    flags::Flags,
    framework::Runner,
    gateway::Report,
    metrics::{Metrics, NodeCensus},
    node::{store::Nodes, watch::NodeWatch},
    provider,
};

pub(crate) struct Service {
    pub flags: Flags,
    pub controllers: Vec<(&'static str, Runner)>,
    pub nodes: Arc<Nodes>,
    pub provider: Client,
    pub writes: Arc<ApiServer>,
    pub api_server: Arc<Connection>,
    pub provider_connection: Arc<Connection>,
    pub metrics: Arc<Metrics>,
    /// Set in a dry run.
    pub report: Option<Arc<Report>>,
}

impl Service {
    /// Checks the settings, and connects to nothing yet.
    pub fn new(
        flags: Flags,
        connector: &Arc<Connector>,
        registry: &mut Registry,
    ) -> anyhow::Result<Self> {
        let metrics = Arc::new(Metrics::new(registry));
        let connection = |name, label| {
            let gauge = metrics.connection_up(label);
            Arc::new(Connection::new(name, flags.unreachable_grace, gauge))
        };
        let service = Self {
            controllers: controllers::build(controllers::ALL, &flags, registry)?,
            nodes: Arc::new(Nodes::new(flags.node_selector.clone())),
            provider: Client::new(&flags.provider, "controller-svc")?,
            writes: Arc::new(ApiServer::new(connector, PROTOBUF_OR_JSON)?),
            api_server: connection("API server", "api_server"),
            provider_connection: connection("provider", "provider"),
            report: flags.dry_run.then(|| Arc::new(Report::new(flags.once))),
            metrics,
            flags,
        };
        registry.register_collector(Box::new(NodeCensus {
            nodes: service.nodes.clone(),
            provider: service.provider_connection.clone(),
            leader: service.metrics.leader.clone(),
        }));
        Ok(service)
    }

    /// Starts the admin endpoints, the Node watch and the checks on the provider.
    pub async fn start(
        &self,
        connector: &Arc<Connector>,
        registry: Registry,
    ) -> anyhow::Result<()> {
        let readiness = Readiness::default();
        let (nodes, listed) = (self.nodes.clone(), readiness.check("nodes"));
        listed.not_ready("not listed yet");
        tokio::spawn(async move {
            nodes.until_synced().await;
            listed.ready();
        });
        tokio::spawn(follow(
            self.api_server.clone(),
            readiness.check("api-server"),
        ));
        tokio::spawn(follow(
            self.provider_connection.clone(),
            readiness.check("provider"),
        ));
        if let Some(address) = self.flags.common.admin_listen {
            admin::spawn(address, registry, readiness).await?;
        }

        let watch = NodeWatch {
            api: ApiServer::new(connector, PROTOBUF_OR_JSON)?,
            connection: self.api_server.clone(),
            nodes: self.nodes.clone(),
            metrics: self.metrics.clone(),
        };
        tokio::spawn(watch.run());
        let (client, connection) = (self.provider.clone(), self.provider_connection.clone());
        tokio::spawn(provider::monitor(client, connection, self.nodes.clone()));
        Ok(())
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
