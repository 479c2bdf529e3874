//! Mutual TLS whose certificate, key and CA can be replaced while the process runs.

mod files;
mod refusal;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, ServerConfig,
    pki_types::{CertificateDer, ServerName},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use files::{Material, Reloading};
pub use files::{TlsError, TlsFiles};
#[cfg(feature = "service")]
pub(crate) use files::{certificates, private_key, read_pem};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long either end waits for the other to learn of a refusal.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(1);
const ALPN_H2: &[u8] = b"h2";

/// Accepts connections from holders of a certificate of the CA.
#[derive(Clone)]
pub struct ServerTls(Arc<Reloading<ServerConfig>>);

impl ServerTls {
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        Ok(Self(Arc::new(Reloading::load(files, server_config)?)))
    }

    /// Shakes hands, and returns the identity in the client's certificate: its URI SAN, else
    /// its common name, else its DNS SAN. An error's text gives the reason for the refusal.
    pub async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(server::TlsStream<TcpStream>, String)> {
        stream.set_nodelay(true)?;
        let handshake = TlsAcceptor::from(self.0.current()).accept(stream);
        let stream = match within_deadline(handshake.into_fallible()).await? {
            Ok(stream) => stream,
            Err((error, stream)) => {
                let _ = timeout(VERDICT_TIMEOUT, linger(stream)).await;
                return Err(refusal::explain(error, "client"));
            }
        };
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        let identity = certificate.and_then(identity).ok_or_else(|| {
            refusal::refused("the client's certificate has no URI SAN, common name or DNS SAN")
        })?;
        Ok((stream, identity))
    }
}

/// Connects with a certificate to servers of the CA.
#[derive(Clone)]
pub struct ClientTls(Arc<Reloading<ClientConfig>>);

impl ClientTls {
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        Ok(Self(Arc::new(Reloading::load(files, client_config)?)))
    }

    /// Shakes hands. If either end refuses the other's certificate, the error is of kind
    /// `PermissionDenied` and its text gives the reason.
    pub async fn connect(
        &self,
        server_name: ServerName<'static>,
        stream: TcpStream,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let explain = |error| refusal::explain(error, "server");
        let handshake = TlsConnector::from(self.0.current()).connect(server_name, stream);
        let mut stream = within_deadline(handshake).await?.map_err(explain)?;
        // In TLS 1.3 the server judges our certificate after our side of the handshake is done.
        // Its first bytes are the verdict: an alert, or HTTP/2's settings.
        if let Ok(Err(error)) = timeout(VERDICT_TIMEOUT, stream.fill_buf()).await {
            return Err(explain(error));
        }
        Ok(stream)
    }
}

async fn within_deadline<T>(handshake: impl Future<Output = T>) -> io::Result<T> {
    timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| {
        let message = format!("no TLS handshake within {HANDSHAKE_TIMEOUT:?}");
        io::Error::new(io::ErrorKind::TimedOut, message)
    })
}

/// Closing with bytes unread resets the connection, which can discard the alert just sent.
async fn linger(mut stream: TcpStream) -> io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(&mut stream.take(64 * 1024), &mut tokio::io::sink()).await
}

fn server_config(material: Material) -> Result<ServerConfig, rustls::Error> {
    let crypto = material.crypto;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(material.roots.into(), crypto.clone())
            .build()
            .map_err(|error| rustls::Error::General(error.to_string()))?;
    let mut config = ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(material.chain, material.key)?;
    config.alpn_protocols = vec![ALPN_H2.to_vec()];
    // A resumed session would let a certificate in after it has expired.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn client_config(material: Material) -> Result<ClientConfig, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(material.crypto)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(material.roots)
        .with_client_auth_cert(material.chain, material.key)?;
    config.alpn_protocols = vec![ALPN_H2.to_vec()];
    Ok(config)
}

fn identity(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let alternatives = certificate.subject_alternative_name().ok()?;
    let names = || alternatives.iter().flat_map(|san| &san.value.general_names);
    let uri = names().find_map(|name| match name {
        GeneralName::URI(uri) => Some(*uri),
        _ => None,
    });
    let dns = names().find_map(|name| match name {
        GeneralName::DNSName(dns) => Some(*dns),
        _ => None,
    });
    let common_name = certificate.subject().iter_common_name().next();
    [uri, common_name.and_then(|name| name.as_str().ok()), dns]
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty())
        .map(str::to_owned)
}
