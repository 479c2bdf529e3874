//! Runs kube's watcher on the Nodes, and decides when the view stops being current. It also owns
//! the state of the connection to the API server.
//!
//! The watcher would resume by itself, but what it resumes from may be long past, or of a database
//! that has been restored since. So after any break it is made anew, and lists.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use bulkhead_decisions::model::Versioned;
use bulkhead_service_kit::{admin::Check, backoff::Backoff};
use futures::StreamExt;
use kube::{
    Api,
    api::ListParams,
    runtime::watcher::{Event, watcher},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::{
    api::{ApiError, ApiServer, within},
    arriving::{self, Arriving, PAGE_DEADLINE, SETTLED, SILENCE_LIMIT, api_error},
    nodes::{Listing, Nodes},
    trimmed::map_event,
};
use crate::{
    connection::{Connection, Failure},
    metrics::Metrics,
};

const PROBE_PERIOD: Duration = Duration::from_secs(3);
const PROBE_DEADLINE: Duration = Duration::from_secs(4);
const VERSION_CHECK_PERIOD: Duration = Duration::from_secs(10);
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(2),
};

pub(crate) struct NodeWatch {
    /// With retries, so that one page which a busy server turns away does not cost the listing.
    pub api: ApiServer,
    pub probes: ApiServer,
    pub connection: Arc<Connection>,
    pub nodes: Arc<Nodes>,
    pub metrics: Arc<Metrics>,
    pub readiness: Check,
}

/// What is known of one run of the watcher.
struct Run {
    listing: Listing,
    /// Runs that have failed in a row before it.
    failures: u32,
    heard_at: Arc<Mutex<Instant>>,
    /// The highest version that it has seen.
    newest: Mutex<u64>,
}

impl NodeWatch {
    pub async fn run(self) {
        let (mut failures, mut server_was_ready) = (0, false);
        self.readiness.not_ready("not listed yet");
        loop {
            let run = Run {
                listing: self.nodes.lose_currency(),
                failures,
                heard_at: Arc::new(Mutex::new(Instant::now())),
                newest: Mutex::default(),
            };
            let Err(error) = tokio::select! {
                biased;
                () = self.nodes.outdated.notified() => continue,
                ended = self.notice_silence(&run) => ended,
                ended = self.follow(&run) => ended,
                ended = self.keep_probing(&run) => ended,
                ended = self.notice_restore(&run) => ended,
            };
            let was_current = self.nodes.current().is_some();
            self.nodes.lose_currency();
            self.readiness.not_ready("the watch broke");
            let has_lasted =
                was_current && self.connection.is_up() && run.listing.began.elapsed() > SETTLED;
            failures = if has_lasted { 1 } else { failures + 1 };
            debug!(%error, "the Node watch broke");
            if error.is(410) {
                info!("the Node watch has expired; listing again");
                self.metrics.watch_restarted("expired");
            } else if was_current {
                info!("the Node watch broke; listing again");
                self.metrics.watch_restarted("broken");
            }
            // A server that is still loading its roles forbids everything.
            let rejected = error.is(401) || (error.is(403) && server_was_ready);
            server_was_ready =
                error.is(403) && self.probes.get("/readyz", PROBE_DEADLINE).await.is_ok();
            let cause = error.to_string();
            if rejected || matches!(error, ApiError::Certificate(_)) {
                self.connection.failed(&Failure::Rejected(cause));
            } else if !has_lasted {
                // One broken connection is no outage.
                self.connection.failed(&Failure::Unreachable(cause));
            }
            self.api.reconnect();
            sleep(RETRIES.after(failures)).await;
        }
    }

    async fn follow(&self, run: &Run) -> Result<Infallible, ApiError> {
        let heard_at = run.heard_at.clone();
        let hear = move || *heard_at.lock() = Instant::now();
        let api = Api::<Arriving<Versioned>>::all(self.api.for_a_watcher(hear));
        let mut events = pin!(watcher(api, arriving::config()));
        while let Some(event) = events.next().await {
            let note = |Arriving(_, seen)| self.note(run, seen);
            let event = map_event(event.map_err(api_error)?, note);
            let has_listed = matches!(event, Event::InitDone);
            if run.failures == 0 && !matches!(event, Event::Init) {
                self.connection.succeeded();
            }
            if self.nodes.apply(event, run.listing) && run.failures > 0 {
                self.metrics.watch_restarted("expired");
            }
            if has_listed {
                self.readiness.ready();
            }
        }
        Err(ApiError::Unreachable("the watcher ended".into()))
    }

    fn note(&self, run: &Run, seen: Versioned) -> Versioned {
        let mut newest = run.newest.lock();
        *newest = seen.version.max(*newest);
        // Its heartbeats would repeat the line for ever.
        if seen.node.unreadable && (self.metrics.undecodable_nodes.inc() + 1).is_power_of_two() {
            warn!(
                node = &*seen.node.name,
                "leaving alone a Node that cannot be read"
            );
        }
        seen
    }

    async fn notice_silence(&self, run: &Run) -> Result<Infallible, ApiError> {
        loop {
            let limit = self
                .nodes
                .current()
                .map_or(PAGE_DEADLINE, |_| SILENCE_LIMIT);
            let silence = run.heard_at.lock().elapsed();
            if silence >= limit {
                return Err(ApiError::Unreachable("the watch went silent".into()));
            }
            sleep(SILENCE_LIMIT.saturating_sub(silence).max(SETTLED / 10)).await;
        }
    }

    /// `/livez` is exempt from the server's queues, and busy or strict, any answer shows it there.
    async fn keep_probing(&self, run: &Run) -> Result<Infallible, ApiError> {
        let (mut missed, mut was_current) = (run.failures > 0, false);
        loop {
            let is_up = self.connection.is_up();
            let next = Instant::now() + if is_up { PROBE_PERIOD } else { SETTLED / 2 };
            match self.probes.get("/livez", PROBE_DEADLINE).await {
                Ok(_) | Err(ApiError::Refused { .. }) => missed = false,
                Err(error) if missed || !self.connection.is_up() => return Err(error),
                Err(_) => missed = true,
            }
            // After failures, a listing proves nothing until its watch has been granted too.
            let is_current = self.nodes.current().is_some();
            if std::mem::replace(&mut was_current, is_current) && is_current {
                self.connection.succeeded();
            }
            sleep_until(next).await;
        }
    }

    /// A server whose database was restored grants a watch from a version that it has yet to
    /// reach, and sends nothing. Only a listing's version shows that.
    async fn notice_restore(&self, run: &Run) -> Result<Infallible, ApiError> {
        loop {
            sleep(VERSION_CHECK_PERIOD).await;
            let api = Api::<Arriving<Versioned>>::all(self.probes.client());
            let (seen, first) = (*run.newest.lock(), ListParams::default().limit(1));
            let page = within(PAGE_DEADLINE, api.list_metadata(&first)).await.ok();
            match page.and_then(|page| page.metadata.resource_version?.parse::<u64>().ok()) {
                Some(version) if version < seen => {
                    let message = "its versions have gone back".to_owned();
                    return Err(ApiError::Refused {
                        code: 410,
                        message,
                        retry_after: None,
                    });
                }
                version => *run.newest.lock() = seen.max(version.unwrap_or_default()),
            }
        }
    }
}
