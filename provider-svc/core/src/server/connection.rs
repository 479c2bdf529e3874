//! Serves one connection, and takes each of its calls through the same steps.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, body::Body, service::Routes};
use tower::ServiceExt;
use tracing::Instrument;

use super::{
    Server,
    admission::{Admission, Grpc, refusal},
    clients::{Client, Clients, MAX_CONNECTIONS_PER_CLIENT},
    observe::Observer,
    peer::Class,
};

/// HTTP/2 makes further calls on the connection wait at the client.
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// How long a connection past a limit is kept, to tell it so and to answer health checks.
const REFUSING_FOR: Duration = Duration::from_secs(1);

/// What the connections of one listener share.
pub(super) struct Endpoint {
    unguarded: Routes,
    guarded: Grpc,
    pub admission: Arc<Admission>,
    pub observer: Arc<Observer>,
    clients: Arc<Clients>,
    pub stop: CancellationToken,
}

impl Endpoint {
    pub fn new(
        routes: Routes,
        server: &Server,
        clients: Arc<Clients>,
        stop: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        let admission = Admission::new(server.limit)?;
        Ok(Arc::new(Self {
            guarded: admission.guard(routes.clone()),
            unguarded: routes,
            admission,
            observer: server.observer.clone(),
            clients,
            stop,
        }))
    }

    /// `past_limit` names the listener's limit that this connection is past, if it is.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        class: Class,
        principal: String,
        past_limit: Option<String>,
    ) {
        let client = self.clients.get(class, principal.into());
        let permit = client.connections.clone().try_acquire_owned();
        let past_limit: Option<Arc<str>> = past_limit.map(Arc::from).or_else(|| {
            let limit =
                format!("the limit for one client is {MAX_CONNECTIONS_PER_CLIENT} connections");
            permit.is_err().then(|| limit.into())
        });
        let refused = past_limit.is_some();
        let endpoint = self.clone();
        let service = hyper::service::service_fn(move |request| {
            (endpoint.clone()).call(request, client.clone(), past_limit.clone())
        });
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
                .keep_alive_interval(KEEP_ALIVE)
                .keep_alive_timeout(KEEP_ALIVE)
                .serve_connection(TokioIo::new(stream), service)
        );
        if refused {
            self.count_refused("limit");
            let _ = timeout(REFUSING_FOR, connection).await;
        } else if (self.stop.run_until_cancelled(connection.as_mut()).await).is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    pub fn count_refused(&self, reason: &'static str) {
        (self
            .observer
            .refused_connections
            .get_or_create(&[("reason", reason)]))
        .inc();
    }

    async fn call(
        self: Arc<Self>,
        request: http::Request<Incoming>,
        client: Arc<Client>,
        past_limit: Option<Arc<str>>,
    ) -> Result<http::Response<Body>, Infallible> {
        let mut request = request.map(Body::new);
        let path = request.uri().path();
        if path.starts_with("/grpc.health.v1.Health/") {
            return self.unguarded.clone().oneshot(request).await;
        }
        let mut call = self.observer.begin(client, path, request.headers());
        let client = &call.peer.client;
        let response = if let Some(limit) = past_limit {
            refusal(limit.to_string(), REFUSING_FOR).into_http()
        } else if client.class == Class::Stranger {
            Status::permission_denied(format!(
                "the certificate identity {:?} has no access; the provider's --reader and \
                 --writer name those that do",
                client.principal
            ))
            .into_http()
        } else {
            request.extensions_mut().insert(call.peer.clone());
            let guarded = self.guarded.clone().oneshot(request);
            guarded.instrument(call.span.clone()).await?
        };
        // A call that fails before it streams has its status among the headers.
        let status = response.headers().get("grpc-status");
        call.code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        Ok(response)
    }
}
