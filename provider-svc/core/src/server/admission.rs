//! Rate limits: one for each client, under one cap for the listener.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::Context;
use bulkhead_proto::status_with_retry;
use governor::{
    DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter,
    middleware::NoOpMiddleware,
};
use tonic::{Code, Status, body::Body, service::Routes};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_governor::{
    GovernorError, GovernorLayer,
    governor::{GovernorConfig, GovernorConfigBuilder},
    key_extractor::KeyExtractor,
};

use super::peer::Peer;

/// The listener's cap, in client limits.
const LISTENER_CAP: u32 = 5;
/// How much of that cap busy clients may use together. The rest is kept for quiet ones.
const BUSY_CAP: u32 = 4;
/// A client is quiet while it stays under this part of its limit.
const QUIET_DIVISOR: u32 = 10;
/// tower_governor rounds waits down to whole seconds, and "at once" would invite a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

pub(super) type Grpc =
    BoxCloneSyncService<http::Request<Body>, http::Response<Body>, std::convert::Infallible>;

/// How much clients may ask of one listener.
#[derive(Clone, Copy, Debug)]
pub struct InboundLimits {
    /// Calls a second, for each client.
    pub rate: NonZeroU32,
    pub burst: NonZeroU32,
    pub connections: NonZeroU32,
}

impl InboundLimits {
    fn quota(self, scale: impl Fn(u32) -> u32) -> Quota {
        let scaled = |n: NonZeroU32| NonZeroU32::new(scale(n.get())).unwrap_or(NonZeroU32::MIN);
        Quota::per_second(scaled(self.rate)).allow_burst(scaled(self.burst))
    }
}

#[derive(Clone)]
struct ByPrincipal;

impl KeyExtractor for ByPrincipal {
    type Key = Arc<str>;

    fn extract<T>(&self, request: &http::Request<T>) -> Result<Arc<str>, GovernorError> {
        let peer = request.extensions().get::<Peer>();
        (peer.map(|peer| peer.client.principal.clone())).ok_or(GovernorError::UnableToExtractKey)
    }
}

pub(super) struct Admission {
    pub limit: InboundLimits,
    per_client: Arc<GovernorConfig<ByPrincipal, NoOpMiddleware>>,
    quiet: DefaultKeyedRateLimiter<Arc<str>>,
    busy: DefaultDirectRateLimiter,
    listener: DefaultDirectRateLimiter,
}

impl Admission {
    pub fn new(limit: InboundLimits) -> anyhow::Result<Arc<Self>> {
        let per_client = GovernorConfigBuilder::default()
            .key_extractor(ByPrincipal)
            .period(limit.quota(|n| n).replenish_interval())
            .burst_size(limit.burst.get())
            .finish()
            .context("--client-rate is too high")?;
        Ok(Arc::new(Self {
            limit,
            per_client: Arc::new(per_client),
            quiet: RateLimiter::keyed(limit.quota(|n| n / QUIET_DIVISOR)),
            busy: RateLimiter::direct(limit.quota(|n| n.saturating_mul(BUSY_CAP))),
            listener: RateLimiter::direct(limit.quota(|n| n.saturating_mul(LISTENER_CAP))),
        }))
    }

    /// The client's own limit comes first, so that what it refuses takes nothing from the others.
    pub fn guard(self: &Arc<Self>, routes: Routes) -> Grpc {
        let admission = self.clone();
        let capped = service_fn(move |request: http::Request<Body>| {
            let admitted = admission.check_listener(&request);
            let routes = routes.clone();
            async move {
                match admitted {
                    Ok(()) => routes.oneshot(request).await,
                    Err(refusal) => Ok(refusal.into_http()),
                }
            }
        });
        let InboundLimits { rate, burst, .. } = self.limit;
        let per_client = GovernorLayer::new(self.per_client.clone()).error_handler(move |error| {
            let status = match error {
                GovernorError::TooManyRequests { wait_time, .. } => refusal(
                    format!("the limit for one client is {rate} calls a second, {burst} at once"),
                    Duration::from_secs(wait_time).max(Duration::from_secs(1) / rate.get()),
                ),
                other => Status::internal(other.to_string()),
            };
            status.into_http()
        });
        Grpc::new(per_client.layer(capped))
    }

    /// Drops the state of clients whose allowance is full again.
    pub fn forget_idle_clients(&self) {
        for limiter in [self.per_client.limiter(), &self.quiet] {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }

    fn check_listener(&self, request: &http::Request<Body>) -> Result<(), Status> {
        let principal = ByPrincipal.extract(request);
        let quiet = principal.is_ok_and(|principal| self.quiet.check_key(&principal).is_ok());
        if (quiet || self.busy.check().is_ok()) && self.listener.check().is_ok() {
            return Ok(());
        }
        let cap = self.limit.rate.get().saturating_mul(LISTENER_CAP);
        let limit = format!("the limit for all clients of this listener is {cap} calls a second");
        Err(refusal(limit, Duration::ZERO))
    }
}

pub(super) fn refusal(limit: String, wait: Duration) -> Status {
    // Jitter, so that those refused together do not come back together.
    let wait = wait.max(SHORTEST_WAIT).mul_f64(1.0 + fastrand::f64());
    status_with_retry(Code::ResourceExhausted, format!("refused: {limit}"), wait)
}
