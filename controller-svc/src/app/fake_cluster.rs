//! A scripted API server in memory, for what a real one cannot be made to do and for the paused clock.

use std::sync::Arc;

use bulkhead_client::Client;
use bulkhead_decisions::{flags::Flags, model::Cloud};
use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::Instant};

use super::service::{Peers, Service};
use crate::cluster::Connector;

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, std::io::Error>>>;

pub(super) enum Reply {
    Json(Value),
    /// A 429 with this `Retry-After`.
    Throttled(u64),
    /// The response begins with these lines, and never ends.
    Open(Vec<Value>),
}

pub(super) struct FakeCluster {
    pub service: Service,
    requests: Arc<Mutex<Vec<(Instant, String)>>>,
    _tasks: JoinSet<()>,
}

impl FakeCluster {
    /// `reply` gets the method and path of each request but the probe. No provider answers.
    pub async fn start(flags: &str, reply: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let answer = Arc::new(move |request: String, body: &str| {
            if request == "GET /livez" {
                return respond(Reply::Json(json!({})));
            }
            log.lock()
                .push((Instant::now(), format!("{request} {body}")));
            respond(reply(&request))
        });
        let connect = Connector::new(move |_| {
            let answer = answer.clone();
            let server = tower::service_fn(move |request: Request<kube::client::Body>| {
                let (answer, (head, body)) = (answer.clone(), request.into_parts());
                async move {
                    let body = body.collect_bytes().await.unwrap();
                    let request = format!("{} {}", head.method, head.uri);
                    answer(request, str::from_utf8(&body).unwrap())
                }
            });
            Ok(kube::Client::new(server, "default"))
        });
        let flags = format!("--provider-endpoint=unix:/nonexistent/provider.sock {flags}");
        let flags = Flags::of(&flags).unwrap();
        let provider = Client::new(&flags.provider, "test").unwrap();
        let peers = Peers {
            api_server: connect,
            provider,
            clock: Timestamp::now,
        };
        let (service, _tasks) = Service::start(flags, peers).await.unwrap();
        service.nodes.set_cloud(Cloud::for_tests());
        Self {
            service,
            requests,
            _tasks,
        }
    }

    /// For each request whose path or body holds `text`, the whole seconds since the first of them.
    pub fn seconds_of(&self, text: &str) -> Vec<u64> {
        let requests = self.requests.lock();
        let matching = requests
            .iter()
            .filter(|(_, request)| request.contains(text));
        let times: Vec<_> = matching.map(|(at, _)| *at).collect();
        times.iter().map(|at| (*at - times[0]).as_secs()).collect()
    }
}

fn respond(reply: Reply) -> http::Result<Response<Body>> {
    let frame = |line: Value| Ok(Frame::data(format!("{line}\n").into()));
    let lines = |lines: Vec<Value>| stream::iter(lines).map(frame);
    let response = Response::builder();
    let (response, frames) = match reply {
        Reply::Json(value) => (response, lines(vec![value]).boxed()),
        Reply::Open(first) => (response, lines(first).chain(stream::pending()).boxed()),
        Reply::Throttled(seconds) => {
            let response = response.status(429).header("retry-after", seconds);
            (response, stream::empty().boxed())
        }
    };
    response.body(StreamBody::new(frames))
}

pub(super) fn node_json(name: &str, version: u64) -> Value {
    json!({"metadata": {
        "name": name,
        "uid": name,
        "resourceVersion": version.to_string(),
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }})
}

pub(super) fn page(items: Vec<Value>, version: u64) -> Reply {
    Reply::Json(json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}))
}
