//! The span, metrics and log lines of calls and connections.

use std::{
    collections::HashSet,
    fmt::{self, Write},
    num::NonZeroU32,
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
};

use bulkhead_proto::CLIENT_ID_HEADER;
use bulkhead_service_kit::{grpc, metrics::seconds_histogram, trace};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::HeaderMap;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder},
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use tokio::time::Instant;
use tonic::{Code, Status};
use tracing::{Span, field::Empty, info_span};

use super::{clients::Client, peer::Peer};

const MAX_CLIENT_ID: usize = 64;
/// Clients name themselves, so only this many names become label values.
const MAX_CLIENT_LABELS: usize = 32;
const WARNINGS_A_MINUTE: NonZeroU32 = NonZeroU32::new(20).expect("not zero");
/// A caller chooses the path, and each span that waits for export has a copy.
const MAX_UNKNOWN_METHOD: usize = 128;
const METHODS: [&str; 19] = [
    "bulkhead.v1.IdentityService/CheckPermissions",
    "bulkhead.v1.IdentityService/GetIdentity",
    "bulkhead.v1.IdentityService/GetStatus",
    "bulkhead.v1.IdentityService/RenewAuthority",
    "bulkhead.v1.InstanceService/BatchGetInstances",
    "bulkhead.v1.InstanceService/GetInstance",
    "bulkhead.v1.InstanceService/ListInstances",
    "bulkhead.v1.InstanceService/TagInstances",
    "bulkhead.v1.InstanceService/TerminateInstances",
    "bulkhead.v1.InstanceService/WatchInstances",
    "bulkhead.v1.LoadBalancerService/DeleteLoadBalancer",
    "bulkhead.v1.LoadBalancerService/ListLoadBalancers",
    "bulkhead.v1.LoadBalancerService/PlanLoadBalancers",
    "bulkhead.v1.LoadBalancerService/SyncLoadBalancers",
    "bulkhead.v1.RouteService/EnableForwarding",
    "bulkhead.v1.RouteService/ListRoutes",
    "bulkhead.v1.RouteService/SyncRoutes",
    "grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];
/// The codes that are a server's fault by OpenTelemetry's conventions. A refusal is none.
const SERVER_ERRORS: [Code; 6] = [
    Code::Unknown,
    Code::DeadlineExceeded,
    Code::Unimplemented,
    Code::Internal,
    Code::Unavailable,
    Code::DataLoss,
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    class: &'static str,
    client: Arc<str>,
    method: &'static str,
    code: CodeName,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CodeName(Code);

impl EncodeLabelValue for CodeName {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        write!(encoder, "{:?}", self.0)
    }
}

type SecondsByMethod = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;

pub(super) struct Observer {
    requests: Family<RequestLabels, Counter>,
    durations: SecondsByMethod,
    refused_connections: Family<[(&'static str, &'static str); 1], Counter>,
    client_labels: Mutex<HashSet<Arc<str>>>,
    warnings: LazyLock<DefaultKeyedRateLimiter<&'static str>>,
}

/// A call under way. One that is dropped unanswered counts as cancelled.
pub(super) struct ObservedCall {
    observer: Arc<Observer>,
    pub peer: Peer,
    pub span: Span,
    code: Code,
    label: Arc<str>,
    method: &'static str,
    began: Instant,
}

impl Observer {
    pub fn register(registry: &mut Registry) -> Self {
        let observer = Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(seconds_histogram),
            refused_connections: Family::default(),
            client_labels: Mutex::default(),
            warnings: LazyLock::new(|| RateLimiter::keyed(Quota::per_minute(WARNINGS_A_MINUTE))),
        };
        registry.register(
            "grpc_requests",
            "Calls from clients, health checks apart",
            observer.requests.clone(),
        );
        registry.register(
            "grpc_request_duration_seconds",
            "Time to the answer, or to the start of a stream",
            observer.durations.clone(),
        );
        registry.register(
            "grpc_refused_connections",
            "Connections that were not served",
            observer.refused_connections.clone(),
        );
        observer
    }

    pub fn count_refused_connection(&self, reason: &'static str) {
        self.refused_connections
            .get_or_create(&[("reason", reason)])
            .inc();
    }

    /// Whether one more warning of this kind may be logged. Clients cause these, and must not be
    /// able to fill the log.
    pub fn may_warn(&self, kind: &'static str) -> bool {
        self.warnings.check_key(&kind).is_ok()
    }

    pub fn begin(
        self: &Arc<Self>,
        client: Arc<Client>,
        path: &str,
        headers: &HeaderMap,
    ) -> ObservedCall {
        let asked = path.strip_prefix('/').unwrap_or(path);
        let known = METHODS.into_iter().find(|name| *name == asked);
        let ours = known.and_then(|name| name.strip_prefix("bulkhead.")?.split_once('/'));
        let method = ours.map_or("other", |(_, method)| method);
        let unknown = || String::from_iter(asked.chars().take(MAX_UNKNOWN_METHOD));
        let client_id = client_id(headers);
        let label = {
            let mut names = client.names.lock();
            names.latest = client_id.clone();
            (names.label.get_or_insert_with(|| self.label(&client_id))).clone()
        };
        let span = info_span!(
            parent: None,
            "grpc.call",
            otel.name = known.unwrap_or("grpc"),
            otel.kind = "server",
            otel.status_code = Empty,
            rpc.system = "grpc",
            rpc.system.name = "grpc",
            rpc.method = known.unwrap_or("_OTHER"),
            rpc.method_original = known.is_none().then(unknown),
            rpc.grpc.status_code = Empty,
            rpc.response.status_code = Empty,
            rpc.status_code = Empty,
            "error.type" = Empty,
            client.id = &*client_id,
            client.principal = &*client.principal,
        );
        trace::set_remote_parent(&span, headers);
        ObservedCall {
            observer: self.clone(),
            peer: Peer { client, client_id },
            span,
            code: Code::Cancelled,
            label,
            method,
            began: Instant::now(),
        }
    }

    fn label(&self, client_id: &Arc<str>) -> Arc<str> {
        let mut labels = self.client_labels.lock();
        if labels.len() < MAX_CLIENT_LABELS {
            labels.insert(client_id.clone());
        }
        labels
            .get(client_id)
            .cloned()
            .unwrap_or_else(|| "other".into())
    }
}

impl ObservedCall {
    /// A call that fails before it streams has its status among the headers.
    pub fn answered(mut self, headers: &HeaderMap) {
        let status = headers.get(Status::GRPC_STATUS);
        self.code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        // A client without its watch goes stale, and may not say so itself.
        let Peer { client, client_id } = &self.peer;
        if (self.method, self.code) == ("WatchInstances", Code::ResourceExhausted)
            && self.observer.may_warn(client.class.label())
        {
            let status = Status::from_header_map(headers);
            tracing::warn!(
                principal = &*client.principal,
                client_id = &**client_id,
                reason = status.as_ref().map(Status::message),
                "refused a watch"
            );
        }
    }
}

impl Drop for ObservedCall {
    fn drop(&mut self) {
        let client = &self.peer.client;
        client.requests.fetch_add(1, Relaxed);
        if self.code == Code::ResourceExhausted {
            client.refused.fetch_add(1, Relaxed);
        }
        let is_error = SERVER_ERRORS.contains(&self.code);
        grpc::record_status(&self.span, self.code.into(), is_error);
        let labels = RequestLabels {
            class: client.class.label(),
            client: self.label.clone(),
            method: self.method,
            code: CodeName(self.code),
        };
        self.observer.requests.get_or_create(&labels).inc();
        (self
            .observer
            .durations
            .get_or_create(&[("method", self.method)]))
        .observe(self.began.elapsed().as_secs_f64());
    }
}

/// Keeps only what needs no escaping in a label or a log line.
fn client_id(headers: &HeaderMap) -> Arc<str> {
    let clean = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte) {
        true => char::from(byte),
        false => '_',
    };
    match headers.get(CLIENT_ID_HEADER).filter(|id| !id.is_empty()) {
        Some(id) => String::from_iter(id.as_bytes().iter().take(MAX_CLIENT_ID).map(clean)).into(),
        None => "unnamed".into(),
    }
}
