//! kube's clients, and why a request to the API server failed.

use std::{
    error::Error,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use bytes::Bytes;
use http::{Request, header};
use http_body_util::BodyExt;
use kube::{Client, Config, client::Body, core::Status};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// Whether a client repeats by itself what a busy server turns away.
#[derive(Clone, Copy, PartialEq)]
pub enum Retries {
    Off,
    On,
}

/// Makes clients, each with connections of its own.
pub struct Connector {
    connect: Box<dyn Fn(Retries) -> kube::Result<Client> + Send + Sync>,
    /// A client made in an earlier generation is replaced before its next use.
    generation: AtomicU64,
    /// kube runs a kubeconfig's exec plugin while it makes a client, and blocks until that ends.
    blocks: bool,
}

/// One client. Work that must never wait behind other work has its own.
pub(crate) struct ApiServer {
    connector: Arc<Connector>,
    retries: Retries,
    current: Arc<Mutex<Current>>,
}

struct Current {
    client: Client,
    generation: u64,
    being_replaced: bool,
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

impl Connector {
    pub fn new(
        connect: impl Fn(Retries) -> kube::Result<Client> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            connect: Box::new(connect),
            generation: AtomicU64::new(0),
            blocks: false,
        })
    }

    pub(crate) fn to(config: Config) -> Arc<Self> {
        Arc::new(Self {
            blocks: config.auth_info.exec.is_some(),
            generation: AtomicU64::new(0),
            connect: Box::new(move |retries| {
                let mut config = config.clone();
                config.default_retry = retries == Retries::On;
                config.try_into()
            }),
        })
    }
}

impl Current {
    fn replace(&mut self, made: kube::Result<Client>) {
        self.being_replaced = false;
        match made {
            Ok(fresh) => self.client = fresh,
            Err(error) => tracing::debug!(%error, "keeping the old client"),
        }
    }
}

impl ApiServer {
    pub fn new(connector: &Arc<Connector>, retries: Retries) -> anyhow::Result<Self> {
        let client =
            (connector.connect)(retries).context("cannot use the API server's credentials")?;
        Ok(Self {
            connector: connector.clone(),
            retries,
            current: Arc::new(Mutex::new(Current {
                client,
                generation: 0,
                being_replaced: false,
            })),
        })
    }

    pub(super) fn client(&self) -> Client {
        let mut current = self.current.lock();
        let generation = self.connector.generation.load(Relaxed);
        if current.generation != generation && !current.being_replaced {
            (current.generation, current.being_replaced) = (generation, true);
            let (connector, retries) = (self.connector.clone(), self.retries);
            let connect = move || (connector.connect)(retries);
            if self.connector.blocks {
                // The old client serves meanwhile, so that the Lease is still renewed.
                let later = self.current.clone();
                tokio::task::spawn_blocking(move || {
                    let made = connect();
                    later.lock().replace(made);
                });
            } else {
                current.replace(connect());
            }
        }
        current.client.clone()
    }

    /// A client for kube's watcher, which hides quiet answers and reopens a watch that has ended
    /// at once and in silence. This one calls `hear` for each request and each piece of an answer,
    /// and fails a watch that follows the last too soon.
    pub(super) fn for_a_watcher(&self, hear: impl Fn() + Clone + Send + Sync + 'static) -> Client {
        let (client, mut last_watch) = (self.client(), None::<Instant>);
        let service = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap_or_default();
            let too_soon = query.contains("watch=true")
                && (last_watch.replace(Instant::now()))
                    .is_some_and(|at| at.elapsed() < SHORTEST_WATCH);
            let (client, hear) = (client.clone(), hear.clone());
            async move {
                if too_soon {
                    let cause = "the watch ended as soon as it began";
                    return Err(kube::Error::Service(cause.into()));
                }
                hear();
                let response = client.send(request).await?;
                hear();
                Ok(response.map(|body| {
                    body.map_frame(move |frame| {
                        hear();
                        frame
                    })
                }))
            }
        });
        Client::new(service, "default")
    }

    /// Forgets the idle connections of every client. Whatever broke one has likely broken them
    /// all, and each would cost a deadline to find dead.
    pub(super) fn reconnect(&self) {
        self.connector.generation.fetch_add(1, Relaxed);
    }

    /// The body of the answer. kube's typed calls would drop a refusal's `Retry-After`.
    pub(super) async fn send(
        &self,
        request: Request<Vec<u8>>,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let (head, body) = within(deadline, async {
            let response = self.client().send(request.map(Into::into)).await?;
            let (head, body) = response.into_parts();
            Ok((head, body.collect().await?.to_bytes()))
        })
        .await?;
        if head.status.is_success() {
            return Ok(body);
        }
        let status = serde_json::from_slice::<Status>(&body);
        let wait = head.headers.get(header::RETRY_AFTER);
        let seconds = wait.and_then(|it| it.to_str().ok()?.parse().ok());
        let reason = head.status.canonical_reason().unwrap_or_default();
        Err(ApiError::Refused {
            code: head.status.as_u16(),
            message: status.map_or_else(|_| reason.to_owned(), |status| status.message),
            retry_after: seconds.map(Duration::from_secs),
        })
    }

    pub(super) async fn get(&self, path: &str, deadline: Duration) -> Result<Bytes, ApiError> {
        let request = Request::get(path).body(Vec::new());
        self.send(request.map_err(kube::Error::HttpError)?, deadline)
            .await
    }
}

pub(super) async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("no answer within {deadline:.0?}"));
    Ok(timeout(deadline, request).await.map_err(late)??)
}

impl ApiError {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused {
                code: status.code,
                message: status.message,
                retry_after: None,
            };
        }
        let mut cause: &(dyn Error + 'static) = &error;
        // `io::Error::source` skips the error that it wraps.
        while let Some(deeper) = (cause.downcast_ref().and_then(io::Error::get_ref))
            .map(|inner| inner as _)
            .or(cause.source())
        {
            cause = deeper;
        }
        // Other alerts, such as an internal error, come from servers that are still starting.
        use rustls::{AlertDescription::*, Error as Tls};
        match cause.downcast_ref() {
            Some(
                Tls::InvalidCertificate(_)
                | Tls::AlertReceived(
                    BadCertificate | CertificateExpired | CertificateRequired | UnknownCA,
                ),
            ) => Self::Certificate(cause.to_string()),
            _ => Self::Unreachable(cause.to_string()),
        }
    }
}

#[cfg(test)]
mod tests;
