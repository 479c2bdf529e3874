//! The gRPC server: who gets in, how much they may ask, and the services behind that.

mod calls;
mod class;
mod clients;
mod clock;
mod connection;
mod identity;
mod instances;
mod joint_watch;
mod listener;
mod load_balancers;
mod memory;
mod observe;
mod pages;
mod peer;
mod rate;
mod reads;
mod reply;
mod request;
mod routes;
mod socket;
mod status;
#[cfg(test)]
mod tests;
mod usage;
mod watch;

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bulkhead_proto::v1::{
    identity_service_server::{self, IdentityServiceServer},
    instance_service_server::{self, InstanceServiceServer},
    load_balancer_service_server::{self, LoadBalancerServiceServer},
    route_service_server::{self, RouteServiceServer},
};
use bulkhead_service_kit::shutdown::first_death;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;
use tonic_health::ServingStatus;

pub use self::listener::{ListenAddress, Listener, TlsAccess};
use self::{
    calls::CallStack, clients::Clients, clock::WallClock, connection::Connections,
    observe::Observer, peer::Peer, rate::RateLimits,
};
use crate::Scopes;

/// Lets a request to the cloud end, and stays inside a Pod's default grace period.
const DRAIN_DEADLINE: Duration = Duration::from_secs(15);
const SERVICES: [&str; 5] = [
    "",
    identity_service_server::SERVICE_NAME,
    instance_service_server::SERVICE_NAME,
    load_balancer_service_server::SERVICE_NAME,
    route_service_server::SERVICE_NAME,
];

/// How much clients may ask.
#[derive(Clone, Copy, Debug)]
pub struct InboundLimits {
    /// Calls a second, for each client.
    pub rate: NonZeroU32,
    pub burst: NonZeroU32,
    /// For each listener.
    pub connections: NonZeroU32,
    /// The bytes held for all clients together.
    pub memory: usize,
}

pub struct Server {
    scopes: Scopes,
    limits: InboundLimits,
    clock: WallClock,
    observer: Arc<Observer>,
}

impl Server {
    pub fn new(scopes: impl Into<Scopes>, limits: InboundLimits, registry: &mut Registry) -> Self {
        Self {
            scopes: scopes.into(),
            limits,
            clock: WallClock(SystemTime::now),
            observer: Arc::new(Observer::register(registry)),
        }
    }

    /// Takes the time of day in replies from `now`, for a simulation.
    pub fn with_clock(mut self, now: fn() -> SystemTime) -> Self {
        self.clock = WallClock(now);
        self
    }

    /// Serves until `stop`, then lets the calls in flight finish. If one of its own tasks dies,
    /// it cancels `stop` itself, and ends with an error.
    pub async fn serve(
        self,
        listeners: Vec<Listener>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let limits = self.limits;
        let clients = Arc::new(Clients::new(limits.memory));
        let mut core_tasks = JoinSet::new();
        let (mut health, health_service) = tonic_health::server::health_reporter();
        for service in SERVICES {
            health
                .set_service_status(service, ServingStatus::Serving)
                .await;
        }
        let services = self
            .services(&clients, &stop, &mut core_tasks)?
            .add_service(health_service)
            .prepare();

        let connection_tasks = TaskTracker::new();
        for listener in listeners {
            let rates = || std::array::from_fn(|_| RateLimits::new(limits.rate, limits.burst));
            let calls = CallStack {
                services: services.clone(),
                observer: self.observer.clone(),
                rates: listener.has_rate_limits().then(rates),
            };
            let most = limits.connections.get() as usize;
            let connections = Connections::new(calls, clients.clone(), most, stop.clone());
            core_tasks.spawn(listener.accept_all(connections, connection_tasks.clone()));
        }
        let death = first_death(&mut core_tasks);
        let death = stop.run_until_cancelled(death).await;
        let outcome = death.filter(|_| !stop.is_cancelled()).map_or(Ok(()), Err);
        stop.cancel();
        for service in SERVICES {
            // Ends the health watches, which would otherwise hold their connections open.
            health.clear_service_status(service).await;
        }
        connection_tasks.close();
        if tokio::time::timeout(DRAIN_DEADLINE, connection_tasks.wait())
            .await
            .is_err()
        {
            tracing::warn!("calls were still running after {DRAIN_DEADLINE:?}; stopping anyway");
        }
        core_tasks.shutdown().await;
        outcome
    }

    fn services(
        &self,
        clients: &Arc<Clients>,
        stop: &CancellationToken,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Routes> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(bulkhead_proto::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let identity = identity::IdentityHandlers {
            scopes: self.scopes.clone(),
            clients: clients.clone(),
        };
        let instances =
            instances::Service::new(self.scopes.clone(), self.clock, stop.clone(), tasks);
        let routes = routes::RouteHandlers::new(self.scopes.clone(), stop.clone());
        let balancers = load_balancers::BalancerHandlers::new(self.scopes.clone(), stop.clone());
        Ok(Routes::new(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(RouteServiceServer::new(routes))
            .add_service(LoadBalancerServiceServer::new(balancers))
            .add_service(IdentityServiceServer::new(identity))
            .add_service(InstanceServiceServer::new(instances)))
    }
}
