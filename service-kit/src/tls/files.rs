//! Reads the PEM files, and reads them again for each new connection.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One end's PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// Our certificate, then any intermediates.
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The CAs that the other end's certificate may come from.
    pub ca: PathBuf,
}

/// A file cannot be used. The text names it, and never quotes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

fn unusable(path: &Path, problem: impl Display) -> TlsError {
    TlsError {
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}

pub(super) struct Material {
    pub crypto: Arc<CryptoProvider>,
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
    pub roots: RootCertStore,
}

type Build<C> = fn(Material) -> Result<C, rustls::Error>;

#[derive(PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
    ca: Vec<u8>,
}

/// The configuration built from the last usable contents of the files.
pub(super) struct Reloading<C> {
    files: TlsFiles,
    build: Build<C>,
    state: Mutex<State<C>>,
}

struct State<C> {
    config: Arc<C>,
    last_read: Result<Contents, TlsError>,
}

impl<C> Reloading<C> {
    pub fn load(files: TlsFiles, build: Build<C>) -> Result<Self, TlsError> {
        let contents = files.read()?;
        let state = Mutex::new(State {
            config: files.configure(&contents, build)?,
            last_read: Ok(contents),
        });
        Ok(Self {
            files,
            build,
            state,
        })
    }

    /// Three small reads cost less than the handshake that follows, and unlike timestamps
    /// they notice every way of replacing a file.
    pub fn current(&self) -> Arc<C> {
        let mut state = self.state.lock();
        let read = self.files.read();
        if read != state.last_read {
            let contents = read.as_ref().map_err(TlsError::clone);
            match contents.and_then(|contents| self.files.configure(contents, self.build)) {
                Ok(config) => {
                    tracing::info!(cert = ?self.files.cert, "reloaded the TLS files");
                    state.config = config;
                }
                Err(error) => tracing::warn!(%error, "keeping the previous TLS files"),
            }
            state.last_read = read;
        }
        state.config.clone()
    }
}

impl TlsFiles {
    fn read(&self) -> Result<Contents, TlsError> {
        Ok(Contents {
            cert: read_pem(&self.cert)?,
            key: read_pem(&self.key)?,
            ca: read_pem(&self.ca)?,
        })
    }

    fn configure<C>(&self, contents: &Contents, build: Build<C>) -> Result<Arc<C>, TlsError> {
        let mut roots = RootCertStore::empty();
        for ca in certificates(&self.ca, &contents.ca)? {
            roots.add(ca).map_err(|error| unusable(&self.ca, error))?;
        }
        let material = Material {
            crypto: Arc::new(aws_lc_rs::default_provider()),
            chain: certificates(&self.cert, &contents.cert)?,
            key: private_key(&self.key, &contents.key)?,
            roots,
        };
        build(material).map(Arc::new).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                let cert = self.cert.display();
                unusable(&self.key, format!("is not the key of {cert}"))
            }
            rustls::Error::InvalidCertificate(fault) => unusable(&self.cert, fault),
            other => unusable(&self.key, other),
        })
    }
}

pub(crate) fn read_pem(path: &Path) -> Result<Vec<u8>, TlsError> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, error))?;
    Ok(bytes
        .strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(&bytes)
        .to_vec())
}

pub(crate) fn private_key(path: &Path, pem: &[u8]) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| unusable(path, "holds no whole, unencrypted PEM private key"))
}

pub(crate) fn certificates(
    path: &Path,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(path, "is cut short, or holds no PEM certificate"))
}
