//! The three ways in, and what each grants.

use std::{
    fmt, io,
    net::SocketAddr,
    num::NonZeroU32,
    path::PathBuf,
    str::FromStr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use bulkhead_service_kit::{flags::listen_address, tls::ServerTls};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::{
    net::{TcpListener, TcpStream, UnixStream},
    sync::Semaphore,
    time::{interval, sleep},
};
use tokio_util::task::TaskTracker;

use super::{connection::Endpoint, peer::Class, socket::LockedSocket};

/// How many connections past the limit may be open at once, in a handshake or being told about the limit.
const MAX_UNSERVED: usize = 1024;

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

pub struct Listener(Door);

enum Door {
    Unix(LockedSocket),
    Loopback(TcpListener),
    Tls(TcpListener, Arc<(ServerTls, TlsAccess)>),
}

enum Accepted {
    Unix(UnixStream),
    Loopback(TcpStream),
    Tls(TcpStream, Arc<(ServerTls, TlsAccess)>),
}

impl Listener {
    pub async fn bind(address: &ListenAddress, socket_mode: u32) -> anyhow::Result<Self> {
        let door = match address {
            ListenAddress::Unix(path) => {
                let socket = LockedSocket::bind(path, socket_mode).await;
                let socket = socket.inspect(|_| tracing::info!(%address, "listening"));
                socket.map(Door::Unix)
            }
            ListenAddress::Loopback(at) => bind_tcp(*at, "listening").await.map(Door::Loopback),
        };
        Ok(Self(door.with_context(|| format!("--listen {address}"))?))
    }

    pub async fn bind_tls(
        address: SocketAddr,
        tls: ServerTls,
        access: TlsAccess,
    ) -> anyhow::Result<Self> {
        let listener = (bind_tcp(address, "listening with mutual TLS").await)
            .with_context(|| format!("--tls-listen {address}"))?;
        Ok(Self(Door::Tls(listener, Arc::new((tls, access)))))
    }

    pub(super) async fn accept_all(self, endpoint: Arc<Endpoint>, tasks: TaskTracker) {
        let limit = endpoint.admission.limit.connections.get() as usize;
        let open = Arc::new(Semaphore::new(limit + MAX_UNSERVED));
        let served = Arc::new(Semaphore::new(limit));
        let mut housekeeping = interval(Duration::from_secs(5));
        loop {
            let accepted = tokio::select! {
                () = endpoint.stop.cancelled() => return,
                _ = housekeeping.tick() => {
                    endpoint.admission.forget_idle_clients();
                    continue;
                }
                accepted = self.accept() => accepted,
            };
            match (accepted, open.clone().try_acquire_owned()) {
                (Ok(accepted), Ok(permit)) => {
                    let serve = accepted.serve(endpoint.clone(), served.clone());
                    tasks.spawn(async move { (serve.await, permit) });
                }
                (Ok(_), Err(_)) => endpoint.count_refused("limit"),
                (Err(error), _) => {
                    warn_sparingly("cannot accept a connection", None, &error);
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn accept(&self) -> io::Result<Accepted> {
        let tcp = async |listener: &TcpListener| {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        Ok(match &self.0 {
            Door::Unix(socket) => Accepted::Unix(socket.listener.accept().await?.0),
            Door::Loopback(listener) => Accepted::Loopback(tcp(listener).await?),
            Door::Tls(listener, guard) => Accepted::Tls(tcp(listener).await?, guard.clone()),
        })
    }
}

impl Accepted {
    async fn serve(self, endpoint: Arc<Endpoint>, served: Arc<Semaphore>) {
        static CONNECTIONS: AtomicU64 = AtomicU64::new(1);
        let numbered =
            |class: Class| format!("{}#{}", class.label(), CONNECTIONS.fetch_add(1, Relaxed));
        let connections = endpoint.admission.limit.connections;
        let mut permit = None;
        // Taken only after a handshake, so that those without a certificate cannot use them up.
        let mut past_limit = || {
            permit = served.try_acquire().ok();
            let limit = || format!("the limit for one listener is {connections} connections");
            permit.is_none().then(limit)
        };
        match self {
            Self::Unix(stream) => {
                let name = numbered(Class::Socket);
                endpoint
                    .serve(stream, Class::Socket, name, past_limit())
                    .await;
            }
            Self::Loopback(stream) => {
                let name = numbered(Class::Loopback);
                endpoint
                    .serve(stream, Class::Loopback, name, past_limit())
                    .await;
            }
            Self::Tls(stream, guard) => {
                let (tls, access) = &*guard;
                let from = stream.peer_addr().ok();
                match endpoint.stop.run_until_cancelled(tls.accept(stream)).await {
                    Some(Ok((stream, identity))) => {
                        let class = access.class_of(&identity);
                        endpoint.serve(stream, class, identity, past_limit()).await;
                    }
                    // A load balancer's probe connects and leaves.
                    Some(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                    Some(Err(error)) => {
                        endpoint.count_refused("tls");
                        warn_sparingly("refused a connection", from, &error);
                    }
                    None => {}
                }
            }
        }
    }
}

async fn bind_tcp(address: SocketAddr, message: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, "{message}");
    Ok(listener)
}

/// Anyone who can reach the port can cause these, so they must not be able to fill the log.
fn warn_sparingly(message: &str, from: Option<SocketAddr>, error: &io::Error) {
    const LINES_A_MINUTE: NonZeroU32 = NonZeroU32::new(20).expect("not zero");
    static LINES: LazyLock<DefaultDirectRateLimiter> =
        LazyLock::new(|| RateLimiter::direct(Quota::per_minute(LINES_A_MINUTE)));
    if LINES.check().is_ok() {
        let from = from.map(|address| address.to_string());
        tracing::warn!(from, reason = error.to_string(), "{message}");
    }
}
