//! `AWS_CA_BUNDLE`, which AWS's other SDKs read and the one for Rust does not.

use std::fs;

use aws_smithy_http_client::tls::{TlsContext, TrustStore};
use bulkhead_provider_core::cloud::config::{ConfigError, ConfigFile, Given};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

/// Trusts the system's authorities, and those in the file.
pub(super) fn tls_context(bundle: Option<&Given>) -> Result<TlsContext, ConfigError> {
    let Some(Given { value: path, .. }) = bundle else {
        return Ok(TlsContext::default());
    };
    let unusable = |why: String| {
        ConfigError(format!(
            "cannot use AWS_CA_BUNDLE={path}: {why}. Give the path of a file of PEM certificates"
        ))
    };
    let bytes = fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let pem = checked_pem(&bytes).map_err(unusable)?;
    let trusted = TrustStore::default().with_pem_certificate(pem);
    let context = TlsContext::builder().with_trust_store(trusted).build();
    context.map_err(|error| unusable(error.to_string()))
}

/// The SDK would panic at its first request on a certificate that it cannot read.
fn checked_pem(bytes: &[u8]) -> Result<String, String> {
    let pem = ConfigFile::decode(String::new(), bytes).text;
    let mut roots = RootCertStore::empty();
    for (number, certificate) in (1..).zip(CertificateDer::pem_slice_iter(pem.as_bytes())) {
        let added = certificate.ok().and_then(|it| roots.add(it).ok());
        added.ok_or_else(|| format!("its certificate number {number} is damaged"))?;
    }
    if roots.is_empty() {
        return Err("no line in it is -----BEGIN CERTIFICATE-----".to_owned());
    }
    Ok(pem)
}
