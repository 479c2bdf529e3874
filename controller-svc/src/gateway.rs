//! The one way out for every write. It applies the dry run, the leadership fence, the rate limit
//! and deadlines, and obeys the API server's 429s.

mod dry_run;
mod events;
mod fence;
mod nodes;
mod patch;
mod pods;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use bytes::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Method, StatusCode};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tracing::{Instrument, debug_span};

pub(crate) use self::{
    dry_run::{Impact, Report},
    fence::Fence,
    patch::describe,
};
use crate::{
    api_server::{ApiError, ApiServer},
    flags::Flags,
    framework::Context,
    service::Service,
};

/// Each costs a connection, and more than this only wait inside the API server.
const WRITES_IN_FLIGHT: usize = 64;
const WRITE_DEADLINE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
const ATTEMPTS_WHEN_THROTTLED: u32 = 5;

pub(crate) struct Gateway {
    api: Arc<ApiServer>,
    fence: Fence,
    /// Set in a dry run.
    report: Option<Arc<Report>>,
    slots: Semaphore,
    /// Closed when the process is stopping.
    under_way: TaskTracker,
    events: events::Recorder,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("the object has changed since it was read")]
    Conflict,
    #[error("the object no longer exists")]
    Gone,
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("this process no longer leads")]
    NotLeader,
}

/// One controller's `--kube-api-qps`.
pub(crate) struct Pace(Option<DefaultDirectRateLimiter>);

/// A request to the API server.
struct Write {
    kind: Kind,
    method: Method,
    path: String,
    content_type: &'static str,
    body: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NodePatch,
    NodeStatusPatch,
    NodeDelete,
    PodEviction,
    PodDelete,
    Event,
    Cloud,
}

impl Gateway {
    pub fn new(service: &Service, fence: Fence) -> Self {
        Self {
            api: service.writes.clone(),
            fence,
            report: service.report.clone(),
            slots: Semaphore::new(WRITES_IN_FLIGHT),
            under_way: TaskTracker::new(),
            events: events::Recorder::new(),
        }
    }

    pub fn api(&self) -> &ApiServer {
        &self.api
    }

    /// Refuses new writes, and ends when those under way and the queued Events have been made.
    pub async fn drain(&self) {
        self.under_way.close();
        self.under_way.wait().await;
    }

    /// Runs `write` only while this process leads, and drops it the moment it no longer does.
    async fn fenced<T>(&self, kind: Kind, write: impl Future<Output = T>) -> Result<T, WriteError> {
        let _under_way = self.under_way.token();
        let stopping = self.under_way.is_closed() && kind != Kind::Event;
        match stopping {
            true => None,
            false => self.fence.guard(write).await,
        }
        .ok_or(WriteError::NotLeader)
    }
}

impl Context {
    pub fn is_dry_run(&self) -> bool {
        self.gateway.report.is_some()
    }

    /// In a dry run, records a change that would be made. Node and Pod writes record themselves.
    pub fn report(&self, impact: Impact, target: impl AsRef<str>, change: impl Into<String>) {
        if let Some(report) = &self.gateway.report {
            report.add(self.controller, impact, target.as_ref(), change.into());
        }
    }

    /// Makes a write through the provider. `write` must pass its argument on as `dry_run`.
    pub async fn write_cloud<T, F>(&self, write: impl FnOnce(bool) -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let write = write(self.is_dry_run());
        let result = self.gateway.fenced(Kind::Cloud, write).await?;
        if !self.is_dry_run() {
            self.count(
                Kind::Cloud,
                if result.is_ok() { "success" } else { "error" },
            );
        }
        Ok(result?)
    }

    /// `prepare` runs when the request is about to leave, so that it can use the latest version.
    async fn send(
        &self,
        mut prepare: impl FnMut() -> Result<Write, WriteError>,
    ) -> Result<Bytes, WriteError> {
        debug_assert!(!self.is_dry_run(), "a dry run reports instead of sending");
        let mut attempts = 0;
        loop {
            self.pace.wait().await;
            let _slot = self.gateway.slots.acquire().await;
            let write = prepare()?;
            let span = debug_span!(
                "write",
                otel.name = write.kind.label(),
                otel.kind = "client"
            );
            let exchange = self.exchange(&write).instrument(span);
            let result = self.gateway.fenced(write.kind, exchange).await?;
            self.count(write.kind, outcome(&result));
            attempts += 1;
            match result {
                // To an eviction, a 429 says that a disruption budget forbids it.
                Err(ApiError::Refused {
                    code: 429,
                    retry_after,
                    ..
                }) if write.kind != Kind::PodEviction && attempts < ATTEMPTS_WHEN_THROTTLED => {
                    // Holding the slot slows every other write too.
                    let pause = retry_after.unwrap_or(Duration::from_secs(1));
                    tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
                }
                result => return Ok(result?),
            }
        }
    }

    async fn exchange(&self, write: &Write) -> Result<Bytes, ApiError> {
        let (api, method) = (self.gateway.api(), write.method.clone());
        let (path, body) = (&write.path, write.body.clone());
        let result = tokio::select! {
            biased;
            () = self.api_server.until_down() => Err(ApiError::Unreachable("no connection".into())),
            result = api.send(method, path, write.content_type, body, WRITE_DEADLINE) => result,
        };
        if let Err(ApiError::Unreachable(_)) = result {
            api.reconnect();
        }
        result
    }

    fn count(&self, kind: Kind, result: &'static str) {
        self.metrics.wrote(self.controller, kind.label(), result);
    }
}

fn outcome(result: &Result<Bytes, ApiError>) -> &'static str {
    match result {
        Ok(_) => "success",
        Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => {
            "conflict"
        }
        Err(error) if error.is(StatusCode::TOO_MANY_REQUESTS) => "throttled",
        Err(_) => "error",
    }
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::NodePatch => "node_patch",
            Self::NodeStatusPatch => "node_status_patch",
            Self::NodeDelete => "node_delete",
            Self::PodEviction => "pod_eviction",
            Self::PodDelete => "pod_delete",
            Self::Event => "event",
            Self::Cloud => "cloud",
        }
    }
}

impl Pace {
    pub fn new(flags: &Flags) -> Self {
        let period = Duration::try_from_secs_f64(flags.kube_api_qps.recip()).ok();
        let burst = NonZeroU32::new(flags.kube_api_burst).unwrap_or(NonZeroU32::MIN);
        let quota = period.and_then(Quota::with_period);
        Self(quota.map(|quota| RateLimiter::direct(quota.allow_burst(burst))))
    }

    async fn wait(&self) {
        if let Some(limiter) = &self.0 {
            limiter.until_ready().await;
        }
    }
}

impl From<ApiError> for WriteError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Refused { code: 404, .. } => Self::Gone,
            ApiError::Refused { code: 409, .. } => Self::Conflict,
            ApiError::Refused { code, message, .. } => Self::Refused { code, message },
            ApiError::Unreachable(cause) | ApiError::Certificate(cause) => Self::Unreachable(cause),
        }
    }
}
