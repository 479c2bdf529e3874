//! The API server as one controller reaches it: a service for kube's client.

use std::{collections::BTreeMap, future::pending, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{Method, Request, Response, header::CONTENT_TYPE, request::Parts};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    clock,
    cluster::{NOT_FOUND, Refusal, list},
    process::Process,
    world::{Link, State, World},
};

type Lines = BoxStream<'static, io::Result<Frame<Bytes>>>;
type Query = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) struct ApiServer {
    pub world: Arc<World>,
    pub replica: usize,
    pub process: Arc<Process>,
}

struct Watch {
    server: ApiServer,
    /// `None` for Pods and VolumeAttachments, which never change.
    kind: Option<&'static str>,
    /// The last that it has shown.
    version: u64,
    ends_at: Duration,
}

impl ApiServer {
    pub fn client(&self) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().call(request));
        kube::Client::new(service, "default")
    }

    async fn call(
        self,
        request: Request<kube::client::Body>,
    ) -> io::Result<Response<StreamBody<Lines>>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(io::Error::other)?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        self.reach().await?;

        // Once it has left, it arrives, whatever becomes of its sender.
        let (passage, server) = (self.world.state().api_network.passage(), self.clone());
        let answer = tokio::spawn(async move {
            sleep(passage.there).await;
            server.receive(&head, body, passage.is_refused)
        });
        let (code, lines, delay) = answer.await?;
        sleep(passage.back + delay).await;
        self.reach().await?;
        if passage.is_unanswered {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let response = Response::builder().status(code);
        response
            .body(StreamBody::new(lines))
            .map_err(io::Error::other)
    }

    /// Ends once something can pass between the controller and the server.
    async fn reach(&self) -> io::Result<()> {
        self.process.awake().await;
        let link = self.world.state().replicas[self.replica].link;
        match link {
            Link::Up => Ok(()),
            Link::Refused => Err(io::ErrorKind::ConnectionRefused.into()),
            Link::Silent => pending().await,
        }
    }

    /// The status, the body, and how long they take to make.
    fn receive(&self, head: &Parts, body: Value, is_refused: bool) -> (u16, Lines, Duration) {
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query = Query::from_iter(query.into_owned());
        let serve = |state: &mut State| {
            let answer = match query.contains_key("watch") {
                _ if is_refused => Err((500, "InternalError")),
                true => Ok(self.watch(head, &query)),
                false => self.answer(state, head, &query, body).map(only),
            };
            let (code, lines) = match answer {
                Ok(lines) => (200, lines),
                Err(refusal) => (refusal.0, only(status(refusal))),
            };
            let Parts { method, uri, .. } = head;
            state.note(format_args!(
                "{}: {method} {uri}: {code}",
                self.process.name
            ));
            let delay = match query.contains_key("limit") {
                true => state.replicas[self.replica].list_delay,
                false => Duration::ZERO,
            };
            (code, lines, delay)
        };
        match head.method {
            Method::GET => serve(&mut self.world.state()),
            _ => self.world.step(serve),
        }
    }

    fn answer(
        &self,
        state: &mut State,
        head: &Parts,
        query: &Query,
        body: Value,
    ) -> Result<Value, Refusal> {
        let path = Vec::from_iter(head.uri.path().split('/').skip(1));
        let cluster = &mut state.cluster;
        let node = match (head.method.as_str(), &path[..]) {
            ("GET", ["api", "v1", "nodes", name]) => cluster.node(name),
            ("PATCH", ["api", "v1", "nodes", name, rest @ ..]) => {
                let strategic =
                    head.headers[CONTENT_TYPE] == "application/strategic-merge-patch+json";
                state.writes += 1;
                cluster.patch_node(name, body, *rest == ["status"], strategic)
            }
            ("DELETE", ["api", "v1", "nodes", name]) => {
                state.writes += 1;
                state.removals += 1;
                cluster.delete_node(name, &body)
            }
            ("GET", ["api", "v1", "nodes"]) => {
                let limit = query.get("limit").and_then(|limit| limit.parse().ok());
                let limit = limit.map_or(cluster.nodes.len(), |it: usize| {
                    it.min(self.world.page_size)
                });
                return cluster.list_nodes(query.get("continue").map(String::as_str), limit);
            }
            ("GET", ["api", "v1", "services"]) => {
                let services = Vec::from_iter(cluster.services.values().cloned());
                return Ok(list("Service", cluster.version, &services));
            }
            ("PATCH", [.., "services", name, "status"]) => {
                let old = cluster.services.get(*name).cloned().ok_or(NOT_FOUND)?;
                state.writes += 1;
                let patched = cluster.patch(old.clone(), body, true, false);
                patched.inspect(|_| state.service_rules.see_patch(&old, &mut state.checker))
            }
            ("GET", [.., "leases", _]) => return cluster.lease.clone().ok_or(NOT_FOUND),
            ("POST", [.., "leases"]) | ("PUT", [.., "leases", _]) => {
                return cluster
                    .write_lease(body)
                    .inspect(|_| state.leader = self.replica);
            }
            ("POST", [.., "events"]) => {
                let (reason, node) = (&body["reason"], &body["involvedObject"]["name"]);
                state.note(format_args!("Event {reason} for {node}"));
                return Ok(body);
            }
            ("GET", [.., "pods"]) => return Ok(list("Pod", cluster.version, &[])),
            ("GET", [.., "volumeattachments"]) => {
                return Ok(list("VolumeAttachment", cluster.version, &[]));
            }
            ("GET", ["livez" | "readyz"]) => return Ok("ok".into()),
            (method, _) => panic!("the simulated API server lacks {method} {}", head.uri),
        };
        node.map(Arc::unwrap_or_clone)
    }

    fn watch(&self, head: &Parts, query: &Query) -> Lines {
        let number = |key: &str| query[key].parse::<u64>().expect("a number");
        let watch = Watch {
            server: self.clone(),
            kind: match head.uri.path() {
                "/api/v1/nodes" => Some("Node"),
                "/api/v1/services" => Some("Service"),
                _ => None,
            },
            version: number("resourceVersion"),
            ends_at: clock::elapsed() + Duration::from_secs(number("timeoutSeconds")),
        };
        let events = stream::unfold(Some(watch), |watch| async move {
            let mut watch = watch?;
            let event = watch.next().await?;
            let goes_on = event.as_ref().is_ok_and(|event| event["type"] != "ERROR");
            Some((event.map(line), goes_on.then_some(watch)))
        });
        events.boxed()
    }
}

impl Watch {
    async fn next(&mut self) -> Option<io::Result<Value>> {
        loop {
            if let Err(broken) = self.server.reach().await {
                return Some(Err(broken));
            }
            let now = clock::elapsed();
            let wake_at = match self.take_due(now) {
                Ok(event) => return Some(Ok(event)),
                Err(_) if self.ends_at <= now => return None,
                Err(due_at) => due_at.min(self.ends_at),
            };
            let _ = timeout(wake_at - now, self.server.world.next_step()).await;
        }
    }

    /// The next event, or else the time at which it will be due.
    fn take_due(&mut self, now: Duration) -> Result<Value, Duration> {
        let kind = self.kind.ok_or(Duration::MAX)?;
        let state = self.server.world.state();
        let (replica, changes) = (&state.replicas[self.server.replica], &state.cluster.changes);
        if self.version < replica.oldest_version {
            return Ok(json!({"type": "ERROR", "object": status((410, "Expired"))}));
        }
        let next = changes.partition_point(|it| it.version <= self.version);
        let change = changes[next..].iter().find(|it| it.object["kind"] == kind);
        let change = change.ok_or(Duration::MAX)?;
        if change.at + replica.watch_lag > now {
            return Err(change.at + replica.watch_lag);
        }
        self.version = change.version;
        Ok(json!({"type": change.kind, "object": change.object}))
    }
}

fn status((code, reason): Refusal) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": reason,
    })
}

fn line(value: Value) -> Frame<Bytes> {
    Frame::data(format!("{value}\n").into())
}

fn only(value: Value) -> Lines {
    stream::iter([Ok(line(value))]).boxed()
}
