//! What every call goes through: the deadline, failover, `RetryInfo` and the span.

use std::{
    fmt, io,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bulkhead_proto::{CLIENT_ID_HEADER, v1::InstanceFilter};
use bulkhead_service_kit::{backoff::Backoff, grpc};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, sleep, timeout_at},
};
use tonic::{
    Code, Extensions, Request, Response, Status, Streaming, metadata::MetadataMap,
    transport::Channel,
};
use tracing::{Instrument, field::Empty};

use crate::{
    ConfigError, Error, ProviderArgs,
    endpoint::{Endpoint, Transport},
    filter::{Echo, check_applied},
};

/// Not traced: a client that checks every few seconds would bury the traces that matter.
pub(crate) const HEALTH_CHECK: &str = "Health/Check";
pub(crate) const RENEW_AUTHORITY: &str = "RenewAuthority";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Added to `RetryInfo`, so that a delay of zero is no busy loop, and callers who were refused
/// together do not return together.
const EXTRA_PAUSE: Backoff = Backoff {
    first: Duration::from_millis(15),
    longest: Duration::from_millis(1500),
};
/// The provider is told a later deadline, so that ours ends the call: tonic reports its own
/// as a cancellation.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);
/// A call on a connection that was already closed fails at once. One that failed slowly met a
/// silent provider, which a new connection would only wait for again.
const PROMPT_FAILURE: Duration = Duration::from_secs(3);

/// A handle on one or more replicas of a provider. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    timeout: Duration,
}

struct Shared {
    endpoints: Vec<Endpoint>,
    /// The endpoint that the next call tries first.
    preferred: AtomicUsize,
    client_id: HeaderValue,
    /// The connection that answered last, and how often that has changed.
    epoch: Mutex<(Weak<Channel>, u64)>,
}

/// Makes one attempt at a call.
pub(crate) trait Rpc<M, T>: Fn(Channel, Request<M>) -> Self::Reply {
    type Reply: Future<Output = Result<Response<T>, Status>>;
}

impl<M, T, F, R> Rpc<M, T> for F
where
    F: Fn(Channel, Request<M>) -> R,
    R: Future<Output = Result<Response<T>, Status>>,
{
    type Reply = R;
}

impl Client {
    /// Checks the settings and connects to nothing yet. `client_id` names the caller in the
    /// provider's metrics and traces.
    pub fn new(args: &ProviderArgs, client_id: &str) -> Result<Self, ConfigError> {
        Self::of_endpoints(args.endpoints()?, client_id)
    }

    /// A client of one provider that `connect` reaches, such as over an in-memory stream. It is
    /// called again whenever the connection has broken. `name` stands for it in errors.
    pub fn with_connector<S, F>(
        name: &str,
        connect: impl Fn() -> F + Send + Sync + 'static,
        client_id: &str,
    ) -> Result<Self, ConfigError>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        F: Future<Output = io::Result<S>> + Send + 'static,
    {
        let endpoint = Endpoint::new(name, Transport::custom(connect));
        Self::of_endpoints(vec![endpoint], client_id)
    }

    fn of_endpoints(endpoints: Vec<Endpoint>, client_id: &str) -> Result<Self, ConfigError> {
        let shared = Shared {
            endpoints,
            preferred: AtomicUsize::new(0),
            epoch: Mutex::default(),
            client_id: HeaderValue::from_str(client_id)
                .map_err(|_| ConfigError(format!("client ID {client_id:?} is not plain text")))?,
        };
        Ok(Self {
            shared: Arc::new(shared),
            timeout: DEFAULT_TIMEOUT,
        })
    }

    /// A handle whose calls give up after `timeout`, instead of 30 s. It covers connecting,
    /// failover and waits for `RetryInfo`; of a stream it covers only the opening.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            shared: self.shared.clone(),
            // The most that the grpc-timeout header and `Instant` can safely hold.
            timeout: timeout.min(Duration::from_secs(u32::MAX.into())),
        }
    }

    /// The endpoint that the next call tries first.
    pub fn endpoint(&self) -> &str {
        &self.shared.endpoints[self.shared.preferred.load(Relaxed)].name
    }

    /// Changes whenever an answer comes over another connection than the one before it. Answers
    /// between two equal readings came from one provider process.
    pub fn epoch(&self) -> u64 {
        self.shared.epoch.lock().1
    }

    pub(crate) async fn call<M: Clone, T>(
        &self,
        service: &'static str,
        method: &'static str,
        message: M,
        rpc: impl Rpc<M, T>,
    ) -> Result<T, Error> {
        let first = self.shared.preferred.load(Relaxed);
        let (address, port) = self.shared.endpoints[first].address();
        let span = match method {
            HEALTH_CHECK | RENEW_AUTHORITY => tracing::Span::none(),
            _ => tracing::info_span!(
                "grpc",
                otel.name = format_args!("{service}/{method}"),
                otel.kind = "client",
                otel.status_code = Empty,
                rpc.system = "grpc",
                rpc.system.name = "grpc",
                rpc.method = format_args!("{service}/{method}"),
                rpc.grpc.status_code = Empty,
                rpc.response.status_code = Empty,
                rpc.status_code = Empty,
                "error.type" = Empty,
                server.address = address,
                server.port = port.map(i64::from),
            ),
        };
        let deadline = Instant::now() + self.timeout;
        let attempts = Box::pin(self.until_admitted(&message, &rpc, deadline));
        let result = timeout_at(deadline, attempts.instrument(span.clone()))
            .await
            .unwrap_or_else(|_| {
                // A provider answers health checks at once, so the fault is the connection's.
                if method == HEALTH_CHECK {
                    self.shared.endpoints[first].hang_up();
                }
                self.pass_over(first);
                Err(Error::TimedOut(self.timeout))
            });
        let code = result.as_ref().map_or_else(Error::code, |_| Code::Ok);
        // Absent is one of the answers that a caller asks for.
        let is_error = !matches!(code, Code::Ok | Code::NotFound);
        grpc::record_status(&span, code.into(), is_error);
        result
    }

    /// Waits out refusals for load, for as long as the deadline allows.
    async fn until_admitted<M: Clone, T>(
        &self,
        message: &M,
        rpc: &impl Rpc<M, T>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let mut refusals = 0;
        loop {
            let refusal = match self.on_any_endpoint(message, rpc, deadline).await {
                Err(error) if error.code() == Code::ResourceExhausted => error,
                other => return other,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            refusals += 1;
            let pause = refusal
                .retry_after()
                .map(|asked| asked.saturating_add(EXTRA_PAUSE.after(refusals)));
            match pause {
                Some(pause) if pause < left => sleep(pause).await,
                _ => return Err(refusal),
            }
        }
    }

    /// Every call of the contract is safe to repeat, so one that was cut off moves on too.
    async fn on_any_endpoint<M: Clone, T>(
        &self,
        message: &M,
        rpc: &impl Rpc<M, T>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let endpoints = &self.shared.endpoints;
        let first = self.shared.preferred.load(Relaxed);
        let mut index = first;
        let mut failures: Option<Error> = None;
        loop {
            let error = match self.on(&endpoints[index], message, rpc, deadline).await {
                Err(error) if error.is_disconnected() => error,
                answer => {
                    // Repeating it elsewhere would double the load on a failing cloud, but
                    // the fault may be this replica's, so the next call goes to another.
                    if matches!(&answer, Err(error) if error.code() == Code::Unavailable) {
                        self.pass_over(index);
                    }
                    return answer;
                }
            };
            let all = match failures {
                Some(earlier) => earlier.and(error),
                None => error,
            };
            index = self.pass_over(index);
            if index == first {
                return Err(all);
            }
            failures = Some(all);
        }
    }

    async fn on<M: Clone, T>(
        &self,
        endpoint: &Endpoint,
        message: &M,
        rpc: &impl Rpc<M, T>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let (started, mut may_redial) = (Instant::now(), true);
        loop {
            let connection = endpoint.connection().await?;
            let channel = Channel::clone(&connection.channel);
            let reply = rpc(channel, self.request(message.clone(), deadline)).await;
            let error = match reply.map_err(|status| Error::of_call(&endpoint.name, status)) {
                Err(error) if error.is_disconnected() => error,
                answer => {
                    self.answered_over(&connection.channel);
                    return answer.map(Response::into_inner);
                }
            };
            endpoint.discard(&connection.channel).await;
            // A provider that restarted, or retired an old connection, is not unreachable.
            let was_closed = connection.reused && started.elapsed() < PROMPT_FAILURE;
            if !(was_closed && std::mem::take(&mut may_redial)) {
                return Err(endpoint.with_hint(error));
            }
        }
    }

    fn answered_over(&self, channel: &Arc<Channel>) {
        let mut epoch = self.shared.epoch.lock();
        if epoch.0.as_ptr() != Arc::as_ptr(channel) {
            *epoch = (Arc::downgrade(channel), epoch.1 + 1);
        }
    }

    fn request<M>(&self, message: M, deadline: Instant) -> Request<M> {
        let mut headers = HeaderMap::new();
        headers.insert(CLIENT_ID_HEADER, self.shared.client_id.clone());
        #[cfg(feature = "trace")]
        bulkhead_service_kit::trace::inject(&mut headers);
        let metadata = MetadataMap::from_headers(headers);
        let mut request = Request::from_parts(metadata, Extensions::new(), message);
        request.set_timeout(deadline.saturating_duration_since(Instant::now()) + DEADLINE_SLACK);
        request
    }

    /// Stops preferring an endpoint, and returns the one after it.
    fn pass_over(&self, index: usize) -> usize {
        let next = (index + 1) % self.shared.endpoints.len();
        let preferred = &self.shared.preferred;
        let _ = preferred.compare_exchange(index, next, Relaxed, Relaxed);
        next
    }

    pub(crate) fn events<T>(&self, stream: Streaming<T>) -> Events<T> {
        Events {
            client: self.clone(),
            endpoint: self.shared.preferred.load(Relaxed),
            stream,
            filter: None,
            refusal: None,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Client({})", self.endpoint())
    }
}

/// The messages of a streaming call. Dropping it cancels the call.
#[derive(Debug)]
pub struct Events<T> {
    client: Client,
    endpoint: usize,
    stream: Streaming<T>,
    /// What the first message must say was applied.
    filter: Option<(InstanceFilter, Echo<T>)>,
    /// Lasts, so that a caller who reads on is not given the unfiltered rest.
    refusal: Option<Error>,
}

impl<T> Events<T> {
    pub(crate) fn expecting(mut self, filter: Option<InstanceFilter>, echo: Echo<T>) -> Self {
        self.filter = filter.map(|filter| (filter, echo));
        self
    }

    /// The next message, or `None` once the provider has finished.
    pub async fn next(&mut self) -> Result<Option<T>, Error> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let message = self.receive().await?;
        if let Some(first) = &message
            && let Some((asked, echo)) = self.filter.take()
        {
            self.refusal = check_applied(Some(&asked), echo(first)).err();
        }
        self.refusal.clone().map_or(Ok(message), Err)
    }

    async fn receive(&mut self) -> Result<Option<T>, Error> {
        let message = self.stream.message().await;
        let name = &self.client.shared.endpoints[self.endpoint].name;
        let message = message.map_err(|status| Error::of_call(name, status));
        if message.as_ref().is_err_and(Error::is_disconnected) {
            self.client.pass_over(self.endpoint);
        }
        message
    }
}
