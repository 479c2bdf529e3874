//! Clients outside the VPC. Their addresses are the router's own, so no packet leaves it for them.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpSocket, TcpStream, UnixListener};
use tokio::time::timeout;

use crate::vpc::ip;

/// Both are reserved for documentation.
pub(crate) const RANGES: [&str; 2] = ["203.0.113.0/24", "198.51.100.0/24"];
pub(crate) const DEFAULT_CLIENT: &str = "203.0.113.9";
/// Under the second after which the kernel repeats a SYN. The repeat might go to another target,
/// and hide that the first was lost.
const CONNECT_LIMIT: Duration = Duration::from_millis(900);

pub(crate) struct Internet {
    dir: PathBuf,
    sockets: usize,
}

impl Internet {
    pub(crate) fn new(dir: &Path) -> Result<Self> {
        for range in RANGES {
            ip(&[], &format!("route add local {range} dev lo"))?;
        }
        Ok(Self {
            dir: dir.into(),
            sockets: 0,
        })
    }

    /// Returns a Unix socket whose connections go on from `client` to `server`. One that cannot be
    /// made there is closed.
    pub(crate) fn open(&mut self, client: &str, server: SocketAddrV4) -> Result<PathBuf> {
        let mut ranges = RANGES.iter().flat_map(|range| range.parse::<Ipv4Net>());
        let from = client.parse().unwrap_or(Ipv4Addr::UNSPECIFIED);
        ensure!(
            ranges.any(|range| range.contains(&from)),
            "`{client}` is not an address in {}",
            RANGES.join(" or ")
        );
        self.sockets += 1;
        let path = self.dir.join(format!("client{}.sock", self.sockets));
        let listener = UnixListener::bind(&path)?;
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut far = timeout(CONNECT_LIMIT, connect(from, server)).await??;
                    anyhow::Ok(copy_bidirectional(&mut near, &mut far).await?)
                });
            }
        });
        Ok(path)
    }
}

/// `from` is one of the router's addresses.
pub(crate) async fn connect(from: Ipv4Addr, to: SocketAddrV4) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((from, 0).into())?;
    Ok(socket.connect(to.into()).await?)
}
