//! Requests to the API server: each has a deadline, and none is retried here.

mod config;
mod encoding;
mod error;
mod events;
mod transport;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::BodyExt;
use kube::Config;
use parking_lot::Mutex;
use serde_json::Value;
use tower::{BoxError, ServiceExt};

pub(crate) use self::{
    config::load_config,
    encoding::{Encoded, JSON, PROTOBUF_OR_JSON},
    error::ApiError,
    events::{Event, Events},
    transport::{ResponseBody, Transport},
};

/// Makes the transports of every pool.
pub(crate) struct Connector {
    connect: Box<dyn Fn() -> anyhow::Result<Transport> + Send + Sync>,
    /// A transport made in an earlier generation is replaced before its next use.
    generation: AtomicU64,
}

/// One pool of connections. Work that must never wait behind other work has its own.
pub(crate) struct ApiServer {
    connector: Arc<Connector>,
    transport: Mutex<(Transport, u64)>,
    accept: HeaderValue,
}

pub(crate) fn json_bytes(value: &Value) -> Bytes {
    serde_json::to_vec(value)
        .expect("a Value is always valid JSON")
        .into()
}

impl Connector {
    pub fn new(
        connect: impl Fn() -> anyhow::Result<Transport> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            connect: Box::new(connect),
            generation: AtomicU64::new(0),
        })
    }

    pub fn to(config: Config) -> Arc<Self> {
        Self::new(move || transport::connect(&config))
    }
}

impl ApiServer {
    /// `accept` names the encodings in which answers may come.
    pub fn new(connector: &Arc<Connector>, accept: &'static str) -> anyhow::Result<Self> {
        let transport = (connector.connect)().context("cannot use the API server's credentials")?;
        Ok(Self {
            connector: connector.clone(),
            transport: Mutex::new((transport, 0)),
            accept: HeaderValue::from_static(accept),
        })
    }

    /// A typed client on this pool. It speaks JSON, whatever the pool accepts.
    pub fn client(&self) -> kube::Client {
        kube::Client::new(self.transport(), "default")
    }

    /// Forgets the idle connections of every pool. Whatever broke one has likely broken them
    /// all, and each would cost a deadline to find dead.
    pub fn reconnect(&self) {
        self.connector.generation.fetch_add(1, Relaxed);
    }

    pub async fn get(&self, path: &str, deadline: Duration) -> Result<Bytes, ApiError> {
        let request = Request::get(path).body(Bytes::new());
        self.exchange(request, deadline).await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: Bytes,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))
            .body(body);
        self.exchange(request, deadline).await
    }

    /// The deadline covers only the start of the response.
    pub async fn watch(&self, path: &str, deadline: Duration) -> Result<Events, ApiError> {
        let request = Request::get(path).body(Bytes::new());
        within(deadline, self.open(request)).await.map(events::of)
    }

    /// Boxed, since each future that wraps it would hold its kilobytes once more.
    fn exchange(
        &self,
        request: http::Result<Request<Bytes>>,
        deadline: Duration,
    ) -> impl Future<Output = Result<Bytes, ApiError>> {
        Box::pin(within(deadline, async {
            let body = self.open(request).await?.into_body();
            Ok(body.collect().await?.to_bytes())
        }))
    }

    async fn open(
        &self,
        request: http::Result<Request<Bytes>>,
    ) -> Result<Response<ResponseBody>, ApiError> {
        let mut request = request.map_err(BoxError::from)?.map(Into::into);
        (request.headers_mut()).insert(header::ACCEPT, self.accept.clone());
        let response = self.transport().oneshot(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap_or_default();
        Err(ApiError::of_response(&head, body.to_bytes()))
    }

    fn transport(&self) -> Transport {
        let (transport, made_in) = &mut *self.transport.lock();
        let generation = self.connector.generation.load(Relaxed);
        if std::mem::replace(made_in, generation) != generation {
            match (self.connector.connect)() {
                Ok(fresh) => *transport = fresh,
                Err(error) => tracing::debug!(?error, "keeping the old transport"),
            }
        }
        transport.clone()
    }
}

async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("no answer within {deadline:.0?}"));
    tokio::time::timeout(deadline, request)
        .await
        .map_err(late)?
}
