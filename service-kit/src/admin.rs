//! `/metrics`, `/healthz` and `/readyz`.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, response::IntoResponse, routing::get, serve::Listener};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinHandle},
};

use crate::text::one_line;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Each may hold a request and one copy of the metrics.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Named conditions, all of which must hold for `/readyz` to succeed.
#[derive(Clone, Debug, Default)]
pub struct Readiness {
    /// Each check's reason for not being ready.
    checks: Arc<Mutex<BTreeMap<String, Option<String>>>>,
}

/// One condition of a [`Readiness`].
#[derive(Clone, Debug)]
pub struct Check {
    name: String,
    readiness: Readiness,
}

impl Readiness {
    /// Adds a condition, which starts as not ready.
    pub fn check(&self, name: impl Into<String>) -> Check {
        let check = Check {
            name: name.into(),
            readiness: self.clone(),
        };
        check.not_ready("starting");
        check
    }

    fn report(&self) -> (StatusCode, String) {
        let checks = self.checks.lock();
        let failing: String = checks
            .iter()
            .filter_map(|(name, reason)| Some(format!("{name}: {}\n", one_line(reason.as_ref()?))))
            .collect();
        if failing.is_empty() {
            (StatusCode::OK, "ok\n".into())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, failing)
        }
    }
}

impl Check {
    pub fn ready(&self) {
        self.set(None);
    }

    /// The reason is shown in the body of `/readyz`.
    pub fn not_ready(&self, reason: impl std::fmt::Display) {
        self.set(Some(reason.to_string()));
    }

    fn set(&self, reason: Option<String>) {
        let mut checks = self.readiness.checks.lock();
        checks.insert(self.name.clone(), reason);
    }
}

/// Serves the endpoints in a task that ends only if it panics. The caller should then exit.
pub async fn spawn(
    address: SocketAddr,
    registry: Registry,
    readiness: Readiness,
) -> anyhow::Result<JoinHandle<()>> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on --admin-listen {address}"))?;
    let address = listener.local_addr()?;
    tracing::info!(%address, "serving admin endpoints");
    Ok(tokio::spawn(serve(listener, router(registry, readiness))))
}

fn router(registry: Registry, readiness: Readiness) -> Router {
    let registry = Arc::new(registry);
    Router::new()
        .route("/metrics", get(async move || metrics(&registry)))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness.report()))
}

/// The port is open to the host's network, so idle connections must neither use up the
/// process's descriptors nor lock out the kubelet's probes: the oldest makes room.
async fn serve(mut listener: TcpListener, router: Router) {
    let mut open: Vec<AbortHandle> = Vec::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.remove(0).abort();
        }
        let service = TowerToHyperService::new(router.clone());
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        open.push(tokio::spawn(tokio::time::timeout(REQUEST_TIMEOUT, connection)).abort_handle());
    }
}

fn metrics(registry: &Registry) -> axum::response::Response {
    match crate::metrics::encode(registry) {
        Ok(body) => ([(CONTENT_TYPE, OPENMETRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    async fn start(readiness: Readiness) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(
            listener,
            router(crate::metrics::registry(), readiness),
        ));
        address
    }

    async fn fetch(address: SocketAddr, path: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nhost: x\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    #[tokio::test]
    async fn readiness_names_what_is_awaited() {
        let readiness = Readiness::default();
        let (socket, cloud) = (readiness.check("socket"), readiness.check("cloud"));
        let address = start(readiness).await;
        socket.not_ready("locked");
        let response = fetch(address, "/readyz").await;
        assert!(response.starts_with("HTTP/1.1 503"), "{response}");
        assert!(response.ends_with("cloud: starting\nsocket: locked\n"));
        assert!(fetch(address, "/healthz").await.starts_with("HTTP/1.1 200"));
        socket.ready();
        cloud.ready();
        assert!(fetch(address, "/readyz").await.starts_with("HTTP/1.1 200"));
    }

    #[tokio::test]
    async fn a_request_that_fills_its_buffer_is_refused() {
        let mut stream = TcpStream::connect(start(Readiness::default()).await)
            .await
            .unwrap();
        let endless = format!("{:a<MAX_REQUEST_BYTES$}", "GET /healthz HTTP/1.1\r\nx: ");
        stream.write_all(endless.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 431");
    }

    #[tokio::test]
    async fn idle_connections_make_room_for_a_scrape() {
        let address = start(Readiness::default()).await;
        let mut idle = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let metrics = fetch(address, "/metrics").await;
        assert!(metrics.contains("bulkhead_build_info{version="));
        let closed = tokio::time::timeout(REQUEST_TIMEOUT / 2, idle[0].read_u8()).await;
        assert!(closed.unwrap().is_err());
    }
}
