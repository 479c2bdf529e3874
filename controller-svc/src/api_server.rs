//! Requests to the API server: each has a deadline, and none is retried here.

use std::{
    error::Error,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Uri, header};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use serde_json::Value;
use tower::{BoxError, ServiceBuilder};

pub(crate) const JSON: &str = "application/json";
const USER_AGENT: &str = concat!("bulkhead-controller/", env!("CARGO_PKG_VERSION"));

/// Makes the clients of every pool.
pub(crate) struct Connector {
    connect: Box<dyn Fn() -> anyhow::Result<kube::Client> + Send + Sync>,
    /// A client made in an earlier generation is replaced before its next use.
    generation: AtomicU64,
}

/// One pool of connections. Work that must never wait behind other work has its own.
pub(crate) struct ApiServer {
    connector: Arc<Connector>,
    client: Mutex<(kube::Client, u64)>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Certificate(String),
    #[error("the API server answered {code}: {message}")]
    Refused {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
}

pub(crate) fn json_bytes(value: &Value) -> Bytes {
    serde_json::to_vec(value)
        .expect("a Value is always valid JSON")
        .into()
}

/// The kubeconfig if one is given, else `KUBECONFIG`, `~/.kube/config` or the Pod's account.
pub(crate) async fn load_config(
    kubeconfig: Option<&Path>,
    master: Option<&Uri>,
) -> anyhow::Result<Config> {
    let mut config = match kubeconfig {
        Some(path) => read_kubeconfig(path)
            .await
            .with_context(|| format!("cannot use --kubeconfig {}", path.display()))?,
        None => match (Config::infer().await, master) {
            (Ok(config), _) => config,
            (Err(_), Some(master)) => Config::new(master.clone()),
            (Err(error), None) => anyhow::bail!(
                "no API server: pass --kubeconfig, or run in a Pod that has a ServiceAccount token ({error})"
            ),
        },
    };
    if let Some(master) = master {
        config.cluster_url = master.clone();
    }
    let agent = header::HeaderValue::from_static(USER_AGENT);
    config.headers.push((header::USER_AGENT, agent));
    Ok(config)
}

async fn read_kubeconfig(path: &Path) -> anyhow::Result<Config> {
    let file = Kubeconfig::read_from(path)?;
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}

impl Connector {
    pub fn new(
        connect: impl Fn() -> anyhow::Result<kube::Client> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            connect: Box::new(connect),
            generation: AtomicU64::new(0),
        })
    }

    pub fn to(config: Config) -> Arc<Self> {
        Self::new(move || connect(&config))
    }
}

impl ApiServer {
    pub fn new(connector: &Arc<Connector>) -> anyhow::Result<Self> {
        let client = (connector.connect)().context("cannot use the API server's credentials")?;
        Ok(Self {
            connector: connector.clone(),
            client: Mutex::new((client, 0)),
        })
    }

    pub fn client(&self) -> kube::Client {
        let (client, made_in) = &mut *self.client.lock();
        let generation = self.connector.generation.load(Relaxed);
        if std::mem::replace(made_in, generation) != generation {
            match (self.connector.connect)() {
                Ok(fresh) => *client = fresh,
                Err(error) => tracing::debug!(?error, "keeping the old client"),
            }
        }
        client.clone()
    }

    /// Forgets the idle connections of every pool. Whatever broke one has likely broken them
    /// all, and each would cost a deadline to find dead.
    pub fn reconnect(&self) {
        self.connector.generation.fetch_add(1, Relaxed);
    }

    pub async fn get(&self, path: &str, deadline: Duration) -> Result<Bytes, ApiError> {
        let request = Request::get(path).body(Body::empty());
        within(deadline, Box::pin(self.exchange(request))).await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Bytes,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type)
            .body(body.into());
        within(deadline, Box::pin(self.exchange(request))).await
    }

    /// The deadline covers only the start of the response.
    pub async fn stream(&self, path: &str, deadline: Duration) -> Result<Body, ApiError> {
        let request = Request::get(path).body(Body::empty());
        within(deadline, self.open(request)).await
    }

    /// Box it: each future that wraps it would hold its kilobytes once more.
    async fn exchange(&self, request: http::Result<Request<Body>>) -> Result<Bytes, ApiError> {
        Ok(self.open(request).await?.collect_bytes().await?)
    }

    async fn open(&self, request: http::Result<Request<Body>>) -> Result<Body, ApiError> {
        let request = request.map_err(kube::Error::HttpError)?;
        let response = self.client().send(request).await?;
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(refusal(response).await)
        }
    }
}

/// kube's own stack logs every failed request as an error, and leaves Nagle's algorithm on.
fn connect(config: &Config) -> anyhow::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let pool = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(45))
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, &config.default_namespace))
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

async fn refusal(response: Response<Body>) -> ApiError {
    let code = response.status();
    let retry_after = response.headers().get(header::RETRY_AFTER);
    let retry_after = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
    let body = response.into_body().collect_bytes().await;
    let status = serde_json::from_slice::<kube::core::Status>(&body.unwrap_or_default());
    let reason = code.canonical_reason().unwrap_or_default();
    ApiError::Refused {
        code: code.as_u16(),
        message: status.map_or_else(|_| reason.to_owned(), |status| status.message),
        retry_after: retry_after.map(Duration::from_secs),
    }
}

impl ApiError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status.as_u16())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let mut cause: &(dyn Error + 'static) = &error;
        loop {
            // `io::Error::source` skips the error that it wraps.
            let wrapped = cause.downcast_ref().and_then(io::Error::get_ref);
            match wrapped.map(|inner| inner as _).or(cause.source()) {
                Some(deeper) => cause = deeper,
                None => break,
            }
        }
        // Other alerts, such as an internal error, come from servers that are still starting.
        use rustls::{AlertDescription as Alert, Error as Tls};
        match cause.downcast_ref() {
            Some(
                Tls::InvalidCertificate(_)
                | Tls::AlertReceived(
                    Alert::BadCertificate
                    | Alert::CertificateExpired
                    | Alert::CertificateRequired
                    | Alert::UnknownCA,
                ),
            ) => Self::Certificate(cause.to_string()),
            _ => Self::Unreachable(cause.to_string()),
        }
    }
}
