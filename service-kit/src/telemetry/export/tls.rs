//! TLS towards the collector. The exporter reads none of its variables itself.

use std::{thread, time::Duration};

use anyhow::{Context, anyhow, bail};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::settings::TlsPaths;
use crate::tls::{certificates, private_key, read_pem};

/// The contents of the files, in PEM.
pub(super) struct CollectorTls {
    /// Without one, the system's CAs are trusted.
    ca: Option<Vec<u8>>,
    cert_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl CollectorTls {
    /// Parses each file too: tonic would take one that holds nothing, and then trust nobody.
    pub fn load(paths: &TlsPaths) -> anyhow::Result<Self> {
        let chain = |path| read_pem(path).and_then(|pem| certificates(path, &pem).map(|_| pem));
        let cert_and_key = match (paths.cert.as_deref(), paths.key.as_deref()) {
            (None, None) => None,
            (Some(cert), Some(key)) => {
                let pem = read_pem(key)?;
                private_key(key, &pem)?;
                Some((chain(cert)?, pem))
            }
            _ => bail!(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
            ),
        };
        let ca = paths.ca.as_deref().map(chain).transpose()?;
        Ok(Self { ca, cert_and_key })
    }

    pub fn for_grpc(self) -> ClientTlsConfig {
        let tls = match self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_enabled_roots(),
        };
        match self.cert_and_key {
            Some((cert, key)) => tls.identity(Identity::from_pem(cert, key)),
            None => tls,
        }
    }

    pub fn for_http(self, timeout: Duration) -> anyhow::Result<reqwest::blocking::Client> {
        let mut client = reqwest::blocking::Client::builder().timeout(timeout);
        if let Some(ca) = self.ca {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&ca)?);
        }
        if let Some((cert, key)) = self.cert_and_key {
            client = client.identity(reqwest::Identity::from_pem(&[cert, key].join(&b'\n'))?);
        }
        // A blocking client cannot be built on a thread of the runtime.
        let built = thread::spawn(move || client.build()).join();
        (built.map_err(|_| anyhow!("the HTTP client panicked"))?).context("cannot set up HTTPS")
    }
}
