//! An admission webhook for Nodes that hangs, or undoes what a controller did.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::{Authority, Cluster, TestNode, UNINITIALIZED_TAINT, eventually};

/// A webhook covers the Nodes whose label of this key has its group as the value.
pub const WEBHOOK_LABEL: &str = "lab.example/webhook";
/// The lab pretends to create a Node of this name, to see whether the API server calls yet.
const PROBE: &str = "lab-webhook-probe";

#[derive(Clone, Copy, Debug)]
pub enum Admission {
    /// Never answers. After `seconds`, 30 at most, the API server refuses the write.
    HangThenFail { seconds: u8 },
    /// Never answers. After `seconds`, 30 at most, the API server lets the write through.
    HangThenIgnore { seconds: u8 },
    /// As `HangThenFail` with 30 s, for deletions only.
    HangOnDeletion,
    /// Puts the uninitialized taint back.
    RestoreTaint,
    /// Also sets an annotation to a new value, so that each write makes a new version.
    RestoreTaintAndStamp,
}

/// Sees every update and deletion of its group's Nodes and their status, except the
/// administrator's. Several webhooks of one group are called one after the other.
///
/// If it is dropped without `remove`, the API server goes on calling it in vain.
pub struct Webhook {
    name: String,
    group: String,
    state: Arc<State>,
    _server: JoinSet<()>,
}

struct State {
    admission: Admission,
    probes: AtomicUsize,
    calls: AtomicUsize,
    ended: AtomicUsize,
}

impl Webhook {
    /// In force when this returns. `name` needs three parts, as in `slow.lab.example`.
    pub async fn start(
        cluster: &Cluster,
        name: &str,
        group: &str,
        admission: Admission,
    ) -> Result<Self> {
        let authority = Authority::new(name)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}/", listener.local_addr()?);
        let (probes, calls, ended) = Default::default();
        let state = Arc::new(State {
            admission,
            probes,
            calls,
            ended,
        });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, authority.acceptor()?, state.clone()));

        let (policy, seconds) = match admission {
            Admission::HangThenFail { seconds } => ("Fail", seconds),
            Admission::HangThenIgnore { seconds } => ("Ignore", seconds),
            _ => ("Fail", 30),
        };
        let operations: &[&str] = match admission {
            Admission::HangOnDeletion => &["CREATE", "DELETE"],
            _ => &["CREATE", "UPDATE", "DELETE"],
        };
        let covered = format!(
            "request.operation == 'CREATE' ? request.name == '{PROBE}' \
             : request.userInfo.username != '{}'",
            cluster.admin().user
        );
        let ca = BASE64_STANDARD.encode(std::fs::read(authority.cert())?);
        let configuration = serde_json::from_value(json!({
            "metadata": { "name": name },
            "webhooks": [{
                "name": name,
                "clientConfig": { "url": url, "caBundle": ca },
                "rules": [{
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": operations,
                    "resources": ["nodes", "nodes/status"],
                }],
                "objectSelector": { "matchLabels": { WEBHOOK_LABEL: group } },
                "matchConditions": [{ "name": "covered", "expression": covered }],
                "failurePolicy": policy,
                "timeoutSeconds": seconds,
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }],
        }))?;
        configurations(cluster)
            .create(&Default::default(), &configuration)
            .await?;
        let webhook = Self {
            name: name.into(),
            group: group.into(),
            state,
            _server: server,
        };
        webhook.wait_until_called(cluster, true).await?;
        Ok(webhook)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many writes the API server has asked it about.
    pub fn calls(&self) -> usize {
        self.state.calls.load(Ordering::Relaxed)
    }

    /// How many of the `calls` it has answered, or the API server has given up.
    pub fn ended(&self) -> usize {
        self.state.ended.load(Ordering::Relaxed)
    }

    /// Takes it out of force, and breaks the calls that still hang.
    pub async fn remove(self, cluster: &Cluster) -> Result<()> {
        configurations(cluster)
            .delete(&self.name, &Default::default())
            .await?;
        self.wait_until_called(cluster, false).await
    }

    async fn wait_until_called(&self, cluster: &Cluster, wanted: bool) -> Result<()> {
        let probe = TestNode::named(PROBE)
            .label(WEBHOOK_LABEL, &self.group)
            .into();
        let dry_run = PostParams {
            dry_run: true,
            ..Default::default()
        };
        let probes = || self.state.probes.load(Ordering::Relaxed);
        let what = format!("the API server to notice the change to {}", self.name);
        eventually(&what, async || {
            let before = probes();
            cluster.nodes().create(&dry_run, &probe).await?;
            ensure!((probes() > before) == wanted, "it has not");
            Ok(())
        })
        .await
    }
}

fn configurations(cluster: &Cluster) -> Api<MutatingWebhookConfiguration> {
    Api::all(cluster.client())
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, state) = (tls.clone(), state.clone());
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            let stream = TokioIo::new(tls.accept(stream).await?);
            let service = service_fn(move |request| review(request, state.clone()));
            http1::Builder::new()
                .serve_connection(stream, service)
                .await?;
            anyhow::Ok(())
        });
        while connections.try_join_next().is_some() {}
    }
}

/// Counts a call's end, also when the API server hangs up.
struct Call<'a>(&'a State);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Ordering::Relaxed);
    }
}

async fn review(request: Request<Incoming>, state: Arc<State>) -> Result<Response<String>> {
    let body = request.into_body().collect().await?.to_bytes();
    let review: Value = serde_json::from_slice(&body)?;
    let request = &review["request"];
    let mut response = json!({ "uid": request["uid"], "allowed": true });
    if request["name"] == PROBE {
        state.probes.fetch_add(1, Ordering::Relaxed);
    } else {
        let serial = state.calls.fetch_add(1, Ordering::Relaxed);
        let _call = Call(&state);
        let stamp = match state.admission {
            Admission::RestoreTaint => None,
            Admission::RestoreTaintAndStamp => Some(serial),
            _ => std::future::pending().await,
        };
        if request["operation"] == "UPDATE" {
            let patch = json!(restoring_patch(&request["object"], stamp));
            response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
            response["patchType"] = "JSONPatch".into();
        }
    }
    let answer = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    });
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(answer.to_string())?)
}

fn restoring_patch(node: &Value, stamp: Option<usize>) -> Vec<Value> {
    let set = |path: &str, value: Value| json!({ "op": "add", "path": path, "value": value });
    let taints = node["spec"]["taints"].as_array();
    let mut taints = taints.cloned().unwrap_or_default();
    if !taints.iter().any(|t| t["key"] == UNINITIALIZED_TAINT) {
        taints.push(json!({ "key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule" }));
    }
    let mut patch = vec![set("/spec/taints", taints.into())];
    if let Some(stamp) = stamp {
        let mut annotations = node["metadata"]["annotations"].clone();
        annotations["lab.example/stamp"] = stamp.to_string().into();
        patch.push(set("/metadata/annotations", annotations));
    }
    patch
}
