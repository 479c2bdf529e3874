//! The one Node watch. It also owns the state of the connection to the API server.
//!
//! kube's watcher would stop at a Node that it cannot decode, and wait five minutes on a
//! connection that has gone silent.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::TryStreamExt;
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

use super::{
    Versioned,
    decode::{Outline, Page},
    store::Nodes,
};
use crate::{
    api_server::{ApiError, ApiServer, Encoded, Event},
    connection::{Connection, Failure},
    metrics::Metrics,
};

/// Small pages start the work sooner and take little memory.
const PAGE_SIZE: usize = 125;
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// The server ends each watch after this, so a longer silence means a dead connection.
const WATCH_SECONDS: u64 = 10;
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS + 5);
const PROBE_PERIOD: Duration = Duration::from_secs(3);
const PROBE_DEADLINE: Duration = Duration::from_secs(4);
const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct NodeWatch {
    pub api: ApiServer,
    pub connection: Arc<Connection>,
    pub nodes: Arc<Nodes>,
    pub metrics: Arc<Metrics>,
}

/// How far the watch has got.
#[derive(Default)]
struct Progress {
    /// `None` calls for a listing.
    version: Option<String>,
    /// Attempts since one last got an answer.
    failures: u32,
}

impl NodeWatch {
    pub async fn run(self) {
        let mut progress = Progress::default();
        loop {
            let mut pause = RETRY_PERIOD;
            if let Err(error) = self.probe().await {
                self.connection.failed(&self.diagnose(error).await);
            } else {
                let Err(error) = tokio::select! {
                    ended = self.follow(&mut progress) => ended,
                    ended = self.keep_probing() => ended,
                };
                debug!(?error, "the Node watch broke");
                self.metrics.watch_restarted("broken");
                progress.failures += 1;
                if let ApiError::Refused { retry_after, .. } = &error {
                    pause = retry_after.unwrap_or(pause).min(PAGE_DEADLINE);
                }
                // One broken connection is no outage.
                if progress.failures > 1 {
                    self.connection.failed(&self.diagnose(error).await);
                } else if matches!(error, ApiError::Unreachable(_)) {
                    pause /= 10;
                }
            }
            self.api.reconnect();
            sleep(pause).await;
        }
    }

    async fn probe(&self) -> Result<(), ApiError> {
        match self.api.get("/version", PROBE_DEADLINE).await {
            // Busy or strict, it is there.
            Err(ApiError::Refused {
                code: 403 | 404 | 429,
                ..
            }) => Ok(()),
            answer => answer.map(drop),
        }
    }

    async fn keep_probing(&self) -> Result<Infallible, ApiError> {
        loop {
            sleep(PROBE_PERIOD).await;
            self.probe().await?;
        }
    }

    async fn diagnose(&self, error: ApiError) -> Failure {
        // A server that is still loading its roles forbids everything.
        let rejected = matches!(error, ApiError::Certificate(_))
            || error.is(StatusCode::UNAUTHORIZED)
            || (error.is(StatusCode::FORBIDDEN) && self.is_forbidden_when_ready().await);
        if rejected {
            Failure::Rejected(error.to_string())
        } else {
            Failure::Unreachable(error.to_string())
        }
    }

    async fn is_forbidden_when_ready(&self) -> bool {
        let get = |path| self.api.get(path, PROBE_DEADLINE);
        let watch = "/api/v1/nodes?watch=true&timeoutSeconds=1&fieldSelector=metadata.name%3D-";
        let forbidden = |answer: Result<_, ApiError>| {
            answer.is_err_and(|error| error.is(StatusCode::FORBIDDEN))
        };
        get("/readyz").await.is_ok()
            && (forbidden(get("/api/v1/nodes?limit=1").await) || forbidden(get(watch).await))
    }

    async fn follow(&self, progress: &mut Progress) -> Result<Infallible, ApiError> {
        loop {
            let earliest_repeat = Instant::now() + RETRY_PERIOD;
            match self.list_and_watch(progress).await {
                Err(error) if is_expiry(&error) => {
                    info!("the Node watch has expired; listing again");
                    self.metrics.watch_restarted("expired");
                    progress.version = None;
                }
                ended => ended?,
            }
            sleep_until(earliest_repeat).await;
        }
    }

    async fn list_and_watch(&self, progress: &mut Progress) -> Result<(), ApiError> {
        let version = match &progress.version {
            Some(version) => version,
            None => progress.version.insert(self.list(progress.failures).await?),
        };
        let path = format!(
            "/api/v1/nodes?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            escaped(version)
        );
        let mut events = self.api.watch(&path, SILENCE_LIMIT).await?;
        self.connection.succeeded();
        loop {
            let next = timeout(SILENCE_LIMIT, events.try_next()).await;
            let Some(event) = next.map_err(|_| ApiError::broken("the watch went silent"))?? else {
                progress.failures = 0;
                return Ok(());
            };
            progress.version = Some(self.apply(&event)?);
            progress.failures = 0;
        }
    }

    /// Returns the version to watch from.
    async fn list(&self, failures: u32) -> Result<String, ApiError> {
        self.nodes.begin_listing();
        let mut token = String::new();
        loop {
            let path = format!("/api/v1/nodes?limit={PAGE_SIZE}&continue={token}");
            let body = self.api.get(&path, PAGE_DEADLINE).await?;
            let page = Page::decode(body).map_err(ApiError::broken)?;
            // Work starts with the first page, unless listings have been breaking off.
            if failures == 0 {
                self.connection.succeeded();
            }
            for item in &page.items {
                self.observe(item);
            }
            if page.metadata.r#continue.is_empty() {
                self.nodes.end_listing();
                return Ok(page.metadata.resource_version);
            }
            token = escaped(&page.metadata.r#continue);
        }
    }

    /// Returns the version that the event brings the watch to.
    fn apply(&self, Event { kind, object }: &Event) -> Result<String, ApiError> {
        if kind == "ERROR" {
            return Err(ApiError::of_event(object));
        }
        let Outline {
            name,
            resource_version,
        } = Outline::of(object).map_err(ApiError::broken)?;
        // The answer to our own write has usually brought this version already.
        let is_known = |version| self.nodes.has_learnt(&name, version);
        match kind.as_str() {
            "ADDED" | "MODIFIED" if !resource_version.parse().is_ok_and(is_known) => {
                self.observe(object);
            }
            "DELETED" => self.nodes.remove(&name),
            _ => {}
        }
        Ok(resource_version)
    }

    fn observe(&self, object: &Encoded) {
        match Versioned::decode(object) {
            Ok(seen) => self.nodes.observe(seen),
            Err(error) => {
                let node = Outline::of(object).unwrap_or_default().name;
                // Its heartbeats would repeat the line for ever.
                if (self.metrics.undecodable_nodes.inc() + 1).is_power_of_two() {
                    warn!(
                        node,
                        cause = error.to_string(),
                        "skipping a Node that cannot be read"
                    );
                }
                self.nodes.keep(&node);
            }
        }
    }
}

/// The server no longer has our version, or, after a restore, does not have it yet.
fn is_expiry(error: &ApiError) -> bool {
    error.is(StatusCode::GONE)
        || (error.is(StatusCode::GATEWAY_TIMEOUT)
            && error.to_string().contains("Too large resource version"))
}

fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests;
