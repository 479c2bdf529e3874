//! One provider's address, and the connection to it that all calls share.
//!
//! tonic's lazy channel would dial once for each queued call, one after another, and hide
//! why a handshake failed. So the dialling is done here, and a channel lives for one connection.

use std::{io, path::PathBuf, pin::Pin, sync::Arc, time::Duration};

use bulkhead_service_kit::tls::ClientTls;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    sync::Mutex,
    time::{Instant, timeout},
};
use tonic::transport::Channel;

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause before a ping, and then the wait for its answer.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub(crate) enum Transport {
    Unix(PathBuf),
    Plain((String, u16)),
    Tls((String, u16), ClientTls, ServerName<'static>),
    Custom(Box<dyn Fn() -> Opening + Send + Sync>),
}

type Opening = Pin<Box<dyn Future<Output = io::Result<Channel>> + Send>>;

impl Transport {
    pub fn custom<S, F>(connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        F: Future<Output = io::Result<S>> + Send + 'static,
    {
        Self::Custom(Box::new(move || {
            let stream = promptly(connect());
            Box::pin(async { speak_http2(stream.await?).await })
        }))
    }
}

pub(crate) struct Endpoint {
    pub name: String,
    transport: Transport,
    latest: Mutex<Option<Dialled>>,
}

struct Dialled {
    at: Instant,
    outcome: Result<Arc<Channel>, Error>,
}

pub(crate) struct Connection {
    pub channel: Arc<Channel>,
    /// It was opened before this call, so it may have been closed since.
    pub reused: bool,
}

impl Endpoint {
    pub fn new(name: &str, transport: Transport) -> Self {
        Self {
            name: name.to_owned(),
            transport,
            latest: Mutex::default(),
        }
    }

    /// The host and port as they were given, or the socket's path.
    pub fn address(&self) -> (&str, Option<u16>) {
        match &self.transport {
            Transport::Plain((host, port)) | Transport::Tls((host, port), ..) => {
                (host, Some(*port))
            }
            Transport::Unix(path) => (path.to_str().unwrap_or(&self.name), None),
            Transport::Custom(_) => (&self.name, None),
        }
    }

    /// Callers who wait while another dials share its outcome.
    pub async fn connection(&self) -> Result<Connection, Error> {
        let asked_at = Instant::now();
        let mut latest = self.latest.lock().await;
        let dialled = match latest.take() {
            Some(dialled) if dialled.outcome.is_ok() || dialled.at > asked_at => dialled,
            _ => Dialled {
                // Boxed, or every call would carry the kilobytes of a handshake.
                outcome: Box::pin(self.dial()).await.map(Arc::new),
                at: Instant::now(),
            },
        };
        let dialled = latest.insert(dialled);
        Ok(Connection {
            channel: dialled.outcome.clone()?,
            reused: dialled.at < asked_at,
        })
    }

    /// Forgets a broken channel, unless it has been replaced already.
    pub async fn discard(&self, broken: &Arc<Channel>) {
        self.latest.lock().await.take_if(
            |dialled| matches!(&dialled.outcome, Ok(channel) if Arc::ptr_eq(channel, broken)),
        );
    }

    /// Makes the next call dial again, unless one is dialling now. Calls under way go on.
    pub fn hang_up(&self) {
        if let Ok(mut latest) = self.latest.try_lock() {
            *latest = None;
        }
    }

    /// A TLS listener hangs up on plain HTTP/2 without saying why.
    pub fn with_hint(&self, broken: Error) -> Error {
        match (&self.transport, broken) {
            (Transport::Plain(_), Error::Unreachable(text)) => {
                Error::Unreachable(format!("{text} (if it serves TLS, use https)"))
            }
            (_, other) => other,
        }
    }

    async fn dial(&self) -> Result<Channel, Error> {
        self.open().await.map_err(|error| {
            let text = format!("{}: {error}", self.name);
            match (&self.transport, error.kind()) {
                (Transport::Tls(..), io::ErrorKind::PermissionDenied)
                    if error.raw_os_error().is_none() =>
                {
                    Error::Certificate(text)
                }
                _ => Error::Unreachable(text),
            }
        })
    }

    async fn open(&self) -> io::Result<Channel> {
        match &self.transport {
            Transport::Unix(path) => speak_http2(promptly(UnixStream::connect(path)).await?).await,
            Transport::Plain(address) => speak_http2(connect_tcp(address).await?).await,
            Transport::Tls(address, tls, name) => {
                let stream = connect_tcp(address).await?;
                speak_http2(tls.connect(name.clone(), stream).await?).await
            }
            Transport::Custom(open) => open().await,
        }
    }
}

async fn promptly<T>(connect: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::other(format!("no connection within {CONNECT_TIMEOUT:?}"));
    timeout(CONNECT_TIMEOUT, connect).await.map_err(late)?
}

async fn connect_tcp(address: &(String, u16)) -> io::Result<TcpStream> {
    let stream = promptly(TcpStream::connect(address)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn speak_http2<S>(stream: S) -> io::Result<Channel>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut stream = Some(TokioIo::new(stream));
    let only_once = tower::service_fn(move |_| {
        std::future::ready(
            stream
                .take()
                .ok_or_else(|| io::Error::other("it was closed")),
        )
    });
    tonic::transport::Endpoint::from_static("http://provider")
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE)
        .keep_alive_while_idle(true)
        .connect_with_connector(only_once)
        .await
        .map_err(io::Error::other)
}
