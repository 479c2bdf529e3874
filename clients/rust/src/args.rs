//! The flags that say where the provider is.

use std::path::PathBuf;

use bulkhead_service_kit::tls::{ClientTls, TlsError, TlsFiles};
use http::Uri;
use rustls::pki_types::ServerName;

use crate::endpoint::{Endpoint, Transport};

const DEFAULT_ENDPOINT: &str = "unix:/run/bulkhead/provider.sock";

/// Where the provider is, and the certificate to show it.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ProviderArgs {
    /// unix:PATH, http://HOST:PORT or https://HOST:PORT. Repeat it for failover
    #[cfg_attr(feature = "clap", arg(long, value_name = "ENDPOINT", default_value = DEFAULT_ENDPOINT))]
    pub provider_endpoint: Vec<String>,

    /// The client certificate for https endpoints, in PEM
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub provider_tls_cert: Option<PathBuf>,

    /// The key of that certificate
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub provider_tls_key: Option<PathBuf>,

    /// The CA of the provider's certificate
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub provider_tls_ca: Option<PathBuf>,

    /// The name to expect in the provider's certificate, if not the endpoint's host
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub provider_tls_server_name: Option<String>,
}

/// The settings cannot work. The text names the flag and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

impl From<TlsError> for ConfigError {
    fn from(error: TlsError) -> Self {
        Self(format!("cannot use the --provider-tls files: {error}"))
    }
}

impl ProviderArgs {
    /// At least one.
    pub(crate) fn endpoints(&self) -> Result<Vec<Endpoint>, ConfigError> {
        let tls = self.tls()?;
        let endpoint = |text: &str| match self.transport(text, tls.as_ref()) {
            Ok(transport) => Ok(Endpoint::new(text, transport)),
            Err(fix) => Err(ConfigError(format!("--provider-endpoint {text:?}: {fix}"))),
        };
        match self.provider_endpoint.as_slice() {
            [] => Ok(vec![endpoint(DEFAULT_ENDPOINT)?]),
            given => given.iter().map(|text| endpoint(text)).collect(),
        }
    }

    fn tls(&self) -> Result<Option<ClientTls>, ConfigError> {
        match (
            self.provider_tls_cert.clone(),
            self.provider_tls_key.clone(),
            self.provider_tls_ca.clone(),
        ) {
            (None, None, None) => Ok(None),
            (Some(cert), Some(key), Some(ca)) => {
                Ok(Some(ClientTls::load(TlsFiles { cert, key, ca })?))
            }
            _ => Err(ConfigError(
                "give all of --provider-tls-cert, --provider-tls-key and --provider-tls-ca".into(),
            )),
        }
    }

    fn transport(&self, text: &str, tls: Option<&ClientTls>) -> Result<Transport, &'static str> {
        const FORMS: &str = "expected unix:PATH, http://HOST:PORT or https://HOST:PORT";
        if let Some(path) = text.strip_prefix("unix:") {
            return match path.strip_prefix("//").unwrap_or(path) {
                "" => Err(FORMS),
                path => Ok(Transport::Unix(path.into())),
            };
        }
        let uri: Uri = text.parse().map_err(|_| FORMS)?;
        let authority = uri.authority().ok_or(FORMS)?;
        let has_path = uri.path_and_query().is_some_and(|path| path != "/");
        let (secure, usual_port) = match uri.scheme_str() {
            Some("http") if !has_path => (false, Some(80)),
            Some("https") if !has_path => (true, Some(443)),
            None => (tls.is_some(), None),
            Some(_) => return Err(FORMS),
        };
        let port = if authority.as_str() == authority.host() {
            usual_port
        } else {
            authority.port_u16()
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let address = (host, port.ok_or(FORMS)?);
        if address.0.is_empty() || authority.as_str().contains('@') {
            return Err(FORMS);
        }
        match tls {
            None if secure => {
                Err("https needs --provider-tls-cert, --provider-tls-key and --provider-tls-ca")
            }
            None => Ok(Transport::Plain(address)),
            Some(_) if !secure => Err("this would not use the --provider-tls files; write https"),
            Some(tls) => {
                let name = self.provider_tls_server_name.as_ref().unwrap_or(&address.0);
                let name = ServerName::try_from(name.clone())
                    .map_err(|_| "--provider-tls-server-name must be a DNS name or IP address")?;
                Ok(Transport::Tls(address, tls.clone(), name))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, &'static str> {
        Ok(match ProviderArgs::default().transport(text, None)? {
            Transport::Unix(path) => path.display().to_string(),
            Transport::Plain((host, port)) | Transport::Tls((host, port), ..) => {
                format!("{host} {port}")
            }
            Transport::Custom(_) => unreachable!("no endpoint is spelt so"),
        })
    }

    #[test]
    fn endpoints_are_read_in_their_usual_spellings() {
        for (text, expected) in [
            ("unix:/run/p.sock", "/run/p.sock"),
            ("unix:///run/p.sock", "/run/p.sock"),
            ("unix:p.sock", "p.sock"),
            ("http://127.0.0.1:81/", "127.0.0.1 81"),
            ("http://[::1]:81", "::1 81"),
            ("http://localhost", "localhost 80"),
            ("localhost:81", "localhost 81"),
        ] {
            assert_eq!(parse(text).unwrap(), expected);
        }
    }

    #[test]
    fn other_endpoints_are_refused_with_the_fix() {
        for text in [
            "",
            "unix:",
            "/run/p.sock",
            "localhost",
            "ftp://host:21",
            "http://host:99999",
            "http://host:1/path",
            "http://user@host:1",
        ] {
            assert!(parse(text).unwrap_err().contains("unix:PATH"), "{text}");
        }
        let without_files = parse("https://host:1").unwrap_err();
        assert!(without_files.contains("--provider-tls-cert"));
    }
}
