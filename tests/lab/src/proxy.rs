//! A network between a client and a server that a test can break.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    Pass,
    /// Open connections are closed, and new ones refused.
    Refuse,
    /// Nothing moves. Connections go on where they were once the mode is `Pass` again.
    Hang,
    /// Connections, open and new, stay silent for ever and are never closed, as when a NAT
    /// forgets them. Only those made after the mode is `Pass` again work.
    Blackhole,
}

#[derive(Clone)]
enum Upstream {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Listens on loopback TCP until it is dropped.
pub struct Proxy {
    port: Port,
    upstream: Upstream,
    mode: watch::Sender<ProxyMode>,
    accepted: Arc<AtomicUsize>,
    /// Empty while it refuses.
    listener: tokio::sync::Mutex<JoinSet<()>>,
}

impl Proxy {
    pub async fn to(server: SocketAddr) -> Result<Self> {
        Self::start(Upstream::Tcp(server)).await
    }

    pub async fn to_socket(path: impl Into<PathBuf>) -> Result<Self> {
        Self::start(Upstream::Unix(path.into())).await
    }

    async fn start(upstream: Upstream) -> Result<Self> {
        let mode = watch::Sender::new(ProxyMode::Refuse);
        let (accepted, listener) = Default::default();
        let proxy = Self {
            port: Port::reserve()?,
            upstream,
            mode,
            accepted,
            listener,
        };
        proxy.set(ProxyMode::Pass).await?;
        Ok(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    pub async fn set(&self, mode: ProxyMode) -> Result<()> {
        let mut listener = self.listener.lock().await;
        self.mode.send_replace(mode);
        if mode == ProxyMode::Refuse {
            listener.shutdown().await;
        } else if listener.is_empty() {
            let socket = TcpListener::bind(self.address()).await?;
            let (upstream, accepted) = (self.upstream.clone(), self.accepted.clone());
            listener.spawn(accept(socket, upstream, self.mode.subscribe(), accepted));
        }
        // Lets each connection see this mode before the next one is set.
        tokio::task::yield_now().await;
        Ok(())
    }
}

async fn accept(
    listener: TcpListener,
    upstream: Upstream,
    mode: watch::Receiver<ProxyMode>,
    accepted: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        accepted.fetch_add(1, Ordering::Relaxed);
        let (upstream, mode) = (upstream.clone(), mode.clone());
        connections.spawn(async move {
            client.set_nodelay(true)?;
            match upstream {
                Upstream::Tcp(address) => {
                    let server = TcpStream::connect(address).await?;
                    server.set_nodelay(true)?;
                    relay(client, server, mode).await;
                }
                Upstream::Unix(path) => relay(client, UnixStream::connect(path).await?, mode).await,
            }
            std::io::Result::Ok(())
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    mut mode: watch::Receiver<ProxyMode>,
) {
    let mut copy = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
    loop {
        let current = *mode.borrow_and_update();
        if current == ProxyMode::Blackhole {
            return std::future::pending().await;
        }
        tokio::select! {
            biased;
            changed = mode.changed() => if changed.is_err() { return },
            _ = &mut copy, if current == ProxyMode::Pass => return,
        }
    }
}
