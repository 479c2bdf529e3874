//! The one way out for every write, to Kubernetes or to the cloud. A controller holds no client,
//! so it cannot pass by the dry run or the `rules`.

mod authority;
mod cloud;
mod dry_run;
mod error;
mod events;
mod load_balancers;
mod nodes;
mod patch;
mod pods;
mod repeats;
mod request;
mod rules;
mod services;
mod slots;

use std::{sync::Arc, time::Duration};

use bulkhead_decisions::model::Node;
use bulkhead_service_kit::telemetry::AUDIT;
use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

pub(crate) use self::{
    authority::Authority,
    dry_run::{Details, Look, Proposal, Record, Report, Warning},
    error::WriteError,
};
use self::{events::Recorder, repeats::Repeats, slots::Slots};
use super::{
    api::ApiServer,
    nodes::{Listing, Nodes},
    services::Services,
};
use crate::{metrics::Metrics, pace::Pace};

/// Of single Nodes, after a conflict or before a termination. No webhook holds these up.
const READS_IN_FLIGHT: usize = 16;
const PROBE_DEADLINE: Duration = Duration::from_secs(1);

/// What the writers of one term share.
pub(crate) struct WritePath {
    api: Arc<ApiServer>,
    nodes: Arc<Nodes>,
    services: Option<Arc<Services>>,
    authority: Arc<Authority>,
    metrics: Arc<Metrics>,
    /// Set in a dry run.
    report: Option<Arc<Report>>,
    slots: Slots,
    reads: Semaphore,
    repeats: Repeats,
    events: Recorder,
    /// Closed when the term is ending.
    under_way: TaskTracker,
}

/// One controller's way to write.
#[derive(Clone)]
pub(crate) struct Writer {
    path: Arc<WritePath>,
    controller: &'static str,
    pace: Arc<Pace>,
    /// What its job's decisions rest on. Without one it can make only Events.
    listing: Option<Listing>,
    /// The same, for what is done for Services.
    service_listing: Option<u64>,
    /// For the report of a dry run, where the change itself does not tell.
    reason: Option<Arc<str>>,
}

impl WritePath {
    pub fn new(
        api: Arc<ApiServer>,
        nodes: Arc<Nodes>,
        services: Option<Arc<Services>>,
        authority: Arc<Authority>,
        metrics: Arc<Metrics>,
        report: Option<Arc<Report>>,
    ) -> Arc<Self> {
        let prober = api.clone();
        let probe = move || {
            let api = prober.clone();
            async move { drop(api.get("/livez", PROBE_DEADLINE).await) }.boxed()
        };
        Arc::new(Self {
            api,
            nodes,
            services,
            authority,
            metrics,
            report,
            slots: Slots::new(probe),
            reads: Semaphore::new(READS_IN_FLIGHT),
            repeats: Repeats::default(),
            events: Recorder::new(),
            under_way: TaskTracker::new(),
        })
    }

    pub fn writer(self: &Arc<Self>, controller: &'static str, pace: Pace) -> Writer {
        Writer {
            path: self.clone(),
            controller,
            pace: Arc::new(pace),
            listing: None,
            service_listing: None,
            reason: None,
        }
    }

    fn service_listing(&self) -> Option<u64> {
        self.services.as_ref()?.current.get()
    }

    pub fn forget(&self, deleted: &Node) {
        self.repeats.forget(&deleted.uid);
    }

    /// Refuses new writes, and gives those under way and the queued Events this long to end.
    pub async fn finish(&self, within: Duration) {
        self.under_way.close();
        let _ = tokio::time::timeout(within, self.under_way.wait()).await;
    }
}

impl Writer {
    /// A writer for a job that begins now. It can write only while the view stays current.
    pub fn for_job(&self) -> Self {
        Self {
            listing: self.path.nodes.current(),
            service_listing: self.path.service_listing(),
            ..self.clone()
        }
    }

    /// Counts a write that was sent.
    fn count<T>(&self, kind: &'static str, result: &Result<T, WriteError>) {
        let result = result
            .as_ref()
            .map_or_else(WriteError::label, |_| Some("success"));
        if let Some(result) = result {
            self.path.metrics.wrote(self.controller, kind, result);
        }
    }

    /// The log line that stands before each destructive write.
    fn audit(&self, action: &str, target: &str, why: &str) {
        tracing::info!(target: AUDIT, action, target, why, "audit");
    }
}
