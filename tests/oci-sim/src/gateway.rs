//! A company's way out: an HTTP proxy that ends TLS with certificates of its own CA. Whatever
//! host is asked for, the simulator answers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;

use crate::Oci;

/// Listens on loopback until it is dropped.
pub struct Gateway {
    pub address: SocketAddr,
    /// The CA's certificate, in PEM.
    pub authority: String,
    shared: Arc<Shared>,
    _listener: JoinSet<()>,
}

struct Shared {
    simulator: SocketAddr,
    issuer: Issuer<'static, KeyPair>,
    heads: Mutex<Vec<String>>,
}

impl Gateway {
    pub async fn to(oci: &Oci) -> Result<Self> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.distinguished_name).push(DnType::CommonName, "gateway");
        let authority = params.self_signed(&key)?.pem();
        let shared = Arc::new(Shared {
            simulator: oci.address(),
            issuer: Issuer::new(params, key),
            heads: Mutex::default(),
        });
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = socket.local_addr()?;
        let (mut listener, serving) = (JoinSet::new(), shared.clone());
        listener.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(tunnel(serving.clone(), client));
            }
        });
        Ok(Self {
            address,
            authority,
            shared,
            _listener: listener,
        })
    }

    /// The request line and headers of everything that it was asked.
    pub fn heads(&self) -> Vec<String> {
        self.shared.heads.lock().clone()
    }
}

/// Any request but CONNECT is recorded and dropped.
async fn tunnel(shared: Arc<Shared>, client: TcpStream) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    shared.heads.lock().push(head.clone());
    let target = head.strip_prefix("CONNECT ").context("not a tunnel")?;
    let (host, _) = target.split_once(':').context("no port")?;

    let key = KeyPair::generate()?;
    let leaf = CertificateParams::new([host.to_owned()])?.signed_by(&key, &shared.issuer)?;
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![leaf.into()], key.into())?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut client = TlsAcceptor::from(Arc::new(config)).accept(client).await?;
    let mut simulator = TcpStream::connect(shared.simulator).await?;
    copy_bidirectional(&mut client, &mut simulator).await?;
    Ok(())
}
