//! What stands between the provider and the simulator in a company's network.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bulkhead_lab::Authority;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub const USER_AND_PASSWORD: &str = "corp:open%40sesame";
/// Those two, decoded and then in Base64.
pub const BASIC: &str = "Y29ycDpvcGVuQHNlc2FtZQ==";

/// Listens on loopback until it is dropped.
pub struct Gateway {
    pub address: SocketAddr,
    /// A proxy's first request on each connection, as in `CONNECT 127.0.0.1:443`.
    asked: Arc<Mutex<Vec<String>>>,
    _listener: JoinSet<()>,
}

impl Gateway {
    /// `server` behind a certificate of `authority`.
    pub async fn tls(authority: &Authority, server: SocketAddr) -> Result<Self> {
        let acceptor = authority.acceptor()?;
        Self::start(Arc::default(), move |client| {
            let accepted = acceptor.accept(client);
            async move {
                let mut client = accepted.await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
                Ok(())
            }
        })
        .await
    }

    /// An HTTP proxy that wants the password, and leads to `server` whatever it is asked for.
    pub async fn proxy(server: SocketAddr) -> Result<Self> {
        let asked = Arc::<Mutex<_>>::default();
        Self::start(asked.clone(), move |client| {
            forward(client, server, asked.clone())
        })
        .await
    }

    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }

    async fn start<F>(
        asked: Arc<Mutex<Vec<String>>>,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, mut task) = (listener.local_addr()?, JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client));
            }
        });
        Ok(Self {
            address,
            asked,
            _listener: task,
        })
    }
}

async fn forward(
    client: TcpStream,
    server: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let (request, _) = head.split_once(" HTTP/").context("not HTTP")?;
    asked.lock().unwrap().push(request.to_owned());
    if !head.contains(BASIC) {
        let refusal = b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n";
        return Ok(client.write_all(refusal).await?);
    }
    let mut server = TcpStream::connect(server).await?;
    if request.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
