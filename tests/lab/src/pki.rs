//! A certificate authority for tests.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

use crate::scratch_dir;

/// Its files, and those of the certificates that it signs, last until it is dropped.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    dir: TempDir,
    issued: AtomicUsize,
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![
            KeyUsagePurpose::DigitalSignature,
            KeyUsagePurpose::KeyCertSign,
        ];
        let key = KeyPair::generate()?;
        let dir = scratch_dir()?;
        fs::write(dir.path().join("ca.crt"), params.self_signed(&key)?.pem())?;
        Ok(Self {
            issuer: Issuer::new(params, key),
            dir,
            issued: AtomicUsize::new(0),
        })
    }

    /// Its own certificate's PEM file.
    pub fn cert(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// For `localhost` and `127.0.0.1`.
    pub fn server(&self) -> Result<Credentials> {
        self.issue(leaf("localhost", &["localhost", "127.0.0.1"], ServerAuth)?)
    }

    /// Serves TLS with the certificate of [`Self::server`].
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let files = self.server()?;
        let config = ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(files.cert)?],
                PrivateKeyDer::from_pem_file(files.key)?,
            )?;
        Ok(Arc::new(config).into())
    }

    /// With `name` as its common name, and no alternative name.
    pub fn client(&self, name: &str) -> Result<Credentials> {
        self.issue(leaf(name, &[], ClientAuth)?)
    }

    pub fn expired_client(&self, name: &str) -> Result<Credentials> {
        let mut params = leaf(name, &[], ClientAuth)?;
        params.not_after = date_time_ymd(2020, 1, 1);
        self.issue(params)
    }

    /// Signs any certificate, with a new key.
    pub fn issue(&self, params: CertificateParams) -> Result<Credentials> {
        let key = KeyPair::generate()?;
        let stem = self
            .dir
            .path()
            .join(self.issued.fetch_add(1, Ordering::Relaxed).to_string());
        let files = Credentials {
            cert: stem.with_extension("crt"),
            key: stem.with_extension("key"),
        };
        fs::write(&files.cert, params.signed_by(&key, &self.issuer)?.pem())?;
        fs::write(&files.key, key.serialize_pem())?;
        Ok(files)
    }
}

fn leaf(name: &str, hosts: &[&str], purpose: ExtendedKeyUsagePurpose) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|&h| h.to_owned())))?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    params.extended_key_usages.push(purpose);
    Ok(params)
}
