//! The one Node watch. It also owns the state of the connection to the API server.
//!
//! kube's watcher would stop at a Node that it cannot decode, and wait five minutes on a
//! connection that has gone silent.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::TryStreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    io::AsyncBufReadExt,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::io::StreamReader;
use tracing::{debug, info, warn};

use super::{Versioned, decode::Object, store::Nodes};
use crate::{
    api_server::{ApiError, ApiServer},
    connection::{Connection, Failure},
    metrics::Metrics,
};

/// Small pages start the work sooner and keep little JSON in memory.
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

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a, T> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: T,
}

/// What is left to read of a bookmark, an error, or a Node that cannot be decoded.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    metadata: Metadata,
    code: u16,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    r#continue: String,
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
        let body = self.api.stream(&path, SILENCE_LIMIT).await?;
        self.connection.succeeded();
        let mut lines = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        let mut line = String::new();
        loop {
            line.clear();
            let read = timeout(SILENCE_LIMIT, lines.read_line(&mut line)).await;
            let read = read.map_err(|_| ApiError::Unreachable("the watch went silent".into()));
            let ended = read?.map_err(broken)? == 0;
            if !ended {
                progress.version = Some(self.apply(&line)?);
            }
            progress.failures = 0;
            if ended {
                return Ok(());
            }
        }
    }

    /// Returns the version to watch from.
    async fn list(&self, failures: u32) -> Result<String, ApiError> {
        self.nodes.begin_listing();
        let mut token = String::new();
        loop {
            let path = format!("/api/v1/nodes?limit={PAGE_SIZE}&continue={token}");
            let body = self.api.get(&path, PAGE_DEADLINE).await?;
            let page: Page = serde_json::from_slice(&body).map_err(broken)?;
            // Work starts with the first page, unless listings have been breaking off.
            if failures == 0 {
                self.connection.succeeded();
            }
            for item in page.items.unwrap_or_default() {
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
    fn apply(&self, line: &str) -> Result<String, ApiError> {
        if let Some(version) = self.apply_ordinary(line) {
            return Ok(version);
        }
        let event: Event<&RawValue> = serde_json::from_str(line).map_err(broken)?;
        if matches!(event.kind, "ADDED" | "MODIFIED") {
            return Ok(self.observe(event.object));
        }
        let outline: Outline = serde_json::from_str(event.object.get()).map_err(broken)?;
        match event.kind {
            "ERROR" => {
                return Err(ApiError::Refused {
                    code: outline.code,
                    message: outline.message,
                    retry_after: None,
                });
            }
            "DELETED" => self.nodes.remove(&outline.metadata.name),
            _ => {}
        }
        Ok(outline.metadata.resource_version)
    }

    /// Nearly every event is a readable Node's change, which takes only one pass over the JSON.
    fn apply_ordinary(&self, line: &str) -> Option<String> {
        let Event::<Object> {
            kind: "MODIFIED",
            object,
        } = serde_json::from_str(line).ok()?
        else {
            return None;
        };
        let version = object.version().to_owned();
        // The answer to our own write has usually brought this version already.
        if !self.nodes.has_learnt(object.name(), version.parse().ok()?) {
            self.nodes.observe(Versioned::of(object).ok()?);
        }
        Some(version)
    }

    fn observe(&self, object: &RawValue) -> String {
        match Versioned::decode(object.get()) {
            Ok(seen) => {
                let version = seen.version.to_string();
                self.nodes.observe(seen);
                version
            }
            Err(error) => {
                let outline: Outline = serde_json::from_str(object.get()).unwrap_or_default();
                let node = outline.metadata.name;
                // Its heartbeats would repeat the line for ever.
                if (self.metrics.undecodable_nodes.inc() + 1).is_power_of_two() {
                    warn!(
                        node,
                        cause = error.to_string(),
                        "skipping a Node that cannot be read"
                    );
                }
                self.nodes.keep(&node);
                outline.metadata.resource_version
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

fn broken(error: impl ToString) -> ApiError {
    ApiError::Unreachable(error.to_string())
}

fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests;
