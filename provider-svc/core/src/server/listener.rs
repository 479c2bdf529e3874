//! The ways in, and what each grants.

use std::{
    collections::VecDeque, fmt, io, net::SocketAddr, path::PathBuf, str::FromStr, sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bulkhead_service_kit::{flags::listen_address, tls::ServerTls};
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream},
    net::{TcpListener, TcpStream},
    sync::mpsc::UnboundedReceiver,
    time::{interval, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{class::Class, connection::Connections, socket::LockedSocket};

/// Past this many TLS handshakes at once the oldest makes room, so that peers who never finish
/// theirs cannot lock out a writer.
const MAX_HANDSHAKES: usize = 256;
const HOUSEKEEPING: Duration = Duration::from_secs(1);

/// A value of `--listen`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    Unix(PathBuf),
    Loopback(SocketAddr),
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            return match path {
                "" => Err("the socket's path is missing; give unix:PATH".into()),
                path => Ok(Self::Unix(path.into())),
            };
        }
        match listen_address(text).map_err(|error| format!("{error}, or give unix:PATH"))? {
            address if address.ip().to_canonical().is_loopback() => Ok(Self::Loopback(address)),
            _ => Err(
                "plain TCP is served on loopback only; for other addresses use mutual TLS, \
                      with --tls-listen"
                    .into(),
            ),
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
            Self::Loopback(address) => address.fmt(formatter),
        }
    }
}

/// The certificate identities that may call.
#[derive(Clone, Debug)]
pub struct TlsAccess {
    pub writers: Vec<String>,
    /// `*` stands for every certificate of the CA.
    pub readers: Vec<String>,
}

impl TlsAccess {
    fn class_of(&self, identity: &str) -> Class {
        if self.writers.iter().any(|writer| writer == identity) {
            Class::Writer
        } else if self.readers.iter().any(|r| r == identity || r == "*") {
            Class::Reader
        } else {
            Class::Stranger
        }
    }
}

pub struct Listener(Transport);

enum Transport {
    Unix(LockedSocket),
    Loopback(TcpListener),
    Tls(TlsListener),
    InMemory(UnboundedReceiver<DuplexStream>),
}

struct TlsListener {
    listener: TcpListener,
    tls: ServerTls,
    access: Arc<TlsAccess>,
    /// Oldest first. Each is cancelled when its handshake ends, or to end it.
    handshakes: VecDeque<CancellationToken>,
}

impl Listener {
    pub async fn bind(address: &ListenAddress, socket_mode: u32) -> anyhow::Result<Self> {
        let transport = match address {
            ListenAddress::Unix(path) => {
                let socket = LockedSocket::bind(path, socket_mode).await;
                let socket = socket.inspect(|_| tracing::info!(%address, "listening"));
                socket.map(Transport::Unix)
            }
            ListenAddress::Loopback(at) => {
                bind_tcp(*at, "listening").await.map(Transport::Loopback)
            }
        };
        Ok(Self(
            transport.with_context(|| format!("--listen {address}"))?,
        ))
    }

    pub async fn bind_tls(
        address: SocketAddr,
        tls: ServerTls,
        access: TlsAccess,
    ) -> anyhow::Result<Self> {
        let listener = (bind_tcp(address, "listening with mutual TLS").await)
            .with_context(|| format!("--tls-listen {address}"))?;
        Ok(Self(Transport::Tls(TlsListener {
            listener,
            tls,
            access: Arc::new(access),
            handshakes: VecDeque::new(),
        })))
    }

    /// Serves each stream that arrives as a client of the Unix socket. For simulations: it has no
    /// rate limit, because those run on the real clock.
    pub fn in_memory(streams: UnboundedReceiver<DuplexStream>) -> Self {
        Self(Transport::InMemory(streams))
    }

    pub(super) fn has_rate_limits(&self) -> bool {
        !matches!(self.0, Transport::InMemory(_))
    }

    /// Ends when the server stops, or when clients can no longer reach this listener.
    pub(super) async fn accept_all(mut self, connections: Arc<Connections>, tasks: TaskTracker) {
        let mut housekeeping = interval(HOUSEKEEPING);
        loop {
            tokio::select! {
                biased;
                () = connections.stop.cancelled() => return,
                _ = housekeeping.tick() => {
                    for limits in connections.calls.rates.iter().flatten() {
                        limits.forget_idle_clients();
                    }
                    if let Transport::Unix(socket) = &mut self.0
                        && let Err(error) = socket.restore().await
                    {
                        return tracing::error!("{error:#}");
                    }
                }
                accepted = self.accept(&connections, &tasks) => if let Err(error) = accepted {
                    warn(&connections, "cannot accept a connection", None, &error);
                    sleep(Duration::from_millis(100)).await;
                },
            }
        }
    }

    async fn accept(
        &mut self,
        connections: &Arc<Connections>,
        tasks: &TaskTracker,
    ) -> io::Result<()> {
        let connections = connections.clone();
        match &mut self.0 {
            Transport::Unix(socket) => {
                let (stream, _) = socket.listener.accept().await?;
                tasks.spawn(serve_unnamed(connections, stream, Class::Socket));
            }
            Transport::Loopback(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                tasks.spawn(serve_unnamed(connections, stream, Class::Loopback));
            }
            Transport::Tls(tls) => {
                let (stream, _) = tls.listener.accept().await?;
                tasks.spawn(tls.serve(connections, stream));
            }
            Transport::InMemory(streams) => match streams.recv().await {
                Some(stream) => {
                    drop(tasks.spawn(serve_unnamed(connections, stream, Class::Socket)))
                }
                None => std::future::pending().await,
            },
        }
        Ok(())
    }
}

/// A connection without a certificate is a client of its own.
async fn serve_unnamed(
    connections: Arc<Connections>,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    class: Class,
) {
    let name = connections.clients.next_name(class);
    connections.serve(stream, class, name).await;
}

impl TlsListener {
    fn serve(
        &mut self,
        connections: Arc<Connections>,
        stream: TcpStream,
    ) -> impl Future<Output = ()> + use<> {
        self.handshakes
            .retain(|handshake| !handshake.is_cancelled());
        if self.handshakes.len() >= MAX_HANDSHAKES
            && let Some(oldest) = self.handshakes.pop_front()
        {
            oldest.cancel();
            connections.calls.observer.count_refused_connection("limit");
        }
        let handshake = connections.stop.child_token();
        self.handshakes.push_back(handshake.clone());
        let (tls, access) = (self.tls.clone(), self.access.clone());
        async move {
            let from = stream.peer_addr().ok();
            let outcome = handshake.run_until_cancelled(tls.accept(stream)).await;
            handshake.cancel();
            match outcome {
                Some(Ok((stream, identity))) => {
                    let class = access.class_of(&identity);
                    connections.serve(stream, class, identity).await;
                }
                // A load balancer's probe connects and leaves.
                Some(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Some(Err(error)) => {
                    connections.calls.observer.count_refused_connection("tls");
                    warn(&connections, "refused a connection", from, &error);
                }
                None => {}
            }
        }
    }
}

async fn bind_tcp(address: SocketAddr, message: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, "{message}");
    Ok(listener)
}

fn warn(
    connections: &Connections,
    message: &'static str,
    from: Option<SocketAddr>,
    error: &io::Error,
) {
    if connections.calls.observer.may_warn(message) {
        let from = from.map(|address| address.to_string());
        tracing::warn!(from, reason = error.to_string(), "{message}");
    }
}
