//! Loopback ports that nobody else can take between choosing and using them.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::TcpSocket;

/// A free port, held by a socket that is bound and never listens.
///
/// Linux gives such a port to no other `bind(0)` and to no outgoing connection, yet lets a server
/// that sets `SO_REUSEADDR` listen on it, as Go, Python and Rust servers do. So the port stays
/// ours across restarts, and refuses connections while nothing serves it.
pub struct Port {
    address: SocketAddr,
    _holder: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        Ok(Self {
            address,
            _holder: cfg!(target_os = "linux").then_some(socket),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// `127.0.0.1:<port>`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
