//! The gRPC server: who gets in, how much they may ask, and the services behind that.

mod admission;
mod clients;
mod connection;
mod identity;
mod instances;
mod listener;
mod observe;
mod peer;
mod routes;
mod socket;
mod status;
mod watch;

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::{
    identity_service_server::{self, IdentityServiceServer},
    instance_service_server::{self, InstanceServiceServer},
    route_service_server::{self, RouteServiceServer},
};
use prometheus_client::registry::Registry;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;
use tonic_health::ServingStatus;

use self::peer::Peer;
pub use self::{
    admission::InboundLimits,
    listener::{ListenAddress, Listener, TlsAccess},
};
use self::{clients::Clients, connection::Endpoint, observe::Observer};
use crate::Provider;

/// Holds a full batch of the longest strings.
const MAX_REQUEST_BYTES: usize = 2 << 20;
/// Holds the most routes that one sync may name.
const MAX_SYNC_BYTES: usize = 4 << 20;
/// Lets a request to the cloud end, and stays inside a Pod's default grace period.
const DRAIN_DEADLINE: Duration = Duration::from_secs(15);
const SERVICES: [&str; 4] = [
    "",
    identity_service_server::SERVICE_NAME,
    instance_service_server::SERVICE_NAME,
    route_service_server::SERVICE_NAME,
];

pub struct Server {
    provider: Provider,
    limit: InboundLimits,
    observer: Arc<Observer>,
}

impl Server {
    pub fn new(provider: Provider, limit: InboundLimits, registry: &mut Registry) -> Self {
        Self {
            provider,
            limit,
            observer: Arc::new(Observer::register(registry)),
        }
    }

    /// Serves until `stop`, then lets the calls in flight finish.
    pub async fn serve(
        self,
        listeners: Vec<Listener>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let clients = Arc::new(Clients::default());
        let (mut health, health_service) = tonic_health::server::health_reporter();
        for service in SERVICES {
            health
                .set_service_status(service, ServingStatus::Serving)
                .await;
        }
        let routes = self
            .routes(&clients, &stop)?
            .add_service(health_service)
            .prepare();

        let tasks = TaskTracker::new();
        for listener in listeners {
            let endpoint = Endpoint::new(routes.clone(), &self, clients.clone(), stop.clone())?;
            tasks.spawn(listener.accept_all(endpoint, tasks.clone()));
        }
        stop.cancelled().await;
        for service in SERVICES {
            // Ends the health watches, which would otherwise hold their connections open.
            health.clear_service_status(service).await;
        }
        tasks.close();
        if tokio::time::timeout(DRAIN_DEADLINE, tasks.wait())
            .await
            .is_err()
        {
            tracing::warn!("calls were still running after {DRAIN_DEADLINE:?}; stopping anyway");
        }
        Ok(())
    }

    fn routes(&self, clients: &Arc<Clients>, stop: &CancellationToken) -> anyhow::Result<Routes> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(bulkhead_proto::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let identity = identity::Service {
            provider: self.provider.clone(),
            clients: clients.clone(),
        };
        let instances = instances::Service::new(self.provider.clone(), stop.clone());
        let routes = routes::Service::new(self.provider.clone(), stop.clone());
        Ok(Routes::new(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(RouteServiceServer::new(routes).max_decoding_message_size(MAX_SYNC_BYTES))
            .add_service(
                IdentityServiceServer::new(identity).max_decoding_message_size(MAX_REQUEST_BYTES),
            )
            .add_service(
                InstanceServiceServer::new(instances).max_decoding_message_size(MAX_REQUEST_BYTES),
            ))
    }
}
