//! Instance principals: the instance's certificate is traded for a short-lived token.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    digest::{SHA256, digest},
    rsa::{KeyPair, KeySize},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};
use parking_lot::Mutex;
use reqwest::{Client, Method, Request, Url};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{Signer, key};
use crate::{actions::CREATE_TOKEN, http::exchange, metadata::Metadata};

const RENEW_BEFORE: Duration = Duration::from_secs(300);
/// After a renewal fails, the old token serves this long before the next try.
const RENEW_AGAIN_AFTER: Duration = Duration::from_secs(20);

pub(crate) struct InstancePrincipal {
    metadata: Metadata,
    token_url: Url,
    session: Mutex<Option<Session>>,
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Session {
    signer: Arc<Signer>,
    renew_at: Instant,
    expires_at: Instant,
}

impl InstancePrincipal {
    pub(crate) fn new(metadata: Metadata, token_url: Url) -> Self {
        Self {
            metadata,
            token_url,
            session: Mutex::default(),
            renewing: tokio::sync::Mutex::default(),
        }
    }

    /// One caller renews; the others wait only if the old token has expired.
    pub(super) async fn signer(
        &self,
        http: &Client,
        ticket: &Ticket,
    ) -> Result<Arc<Signer>, CloudError> {
        let valid = || (self.session.lock().clone()).filter(|it| it.expires_at > Instant::now());
        let _turn = match (self.renewing.try_lock(), valid()) {
            (Ok(turn), _) => turn,
            (Err(_), Some(session)) => return Ok(session.signer),
            (Err(_), None) => self.renewing.lock().await,
        };
        if let Some(session) = valid().filter(|session| session.renew_at > Instant::now()) {
            return Ok(session.signer);
        }
        let renewed = ticket.send(CREATE_TOKEN, || self.new_session(http)).await;
        let session = match (renewed, valid()) {
            (Ok(session), _) => session,
            (Err(error), Some(old)) => {
                let error = error.to_string();
                tracing::warn!(
                    error,
                    "cannot renew the instance's token; the old one still serves"
                );
                let renew_at = Instant::now() + RENEW_AGAIN_AFTER;
                Session { renew_at, ..old }
            }
            (Err(error), None) => return Err(error),
        };
        Ok(self.session.lock().insert(session).signer.clone())
    }

    pub(super) fn discard(&self, refused: &Arc<Signer>) {
        (self.session.lock()).take_if(|session| Arc::ptr_eq(&session.signer, refused));
    }

    async fn new_session(&self, http: &Client) -> Result<Session, CloudError> {
        // OCI rotates these, so they are read each time.
        let (certificate, certificate_key, intermediates) = tokio::try_join!(
            self.metadata.get("identity/cert.pem"),
            self.metadata.get("identity/key.pem"),
            self.metadata.get("identity/intermediate.pem"),
        )?;
        let certificate = pem::parse(certificate).map_err(|_| unusable("certificate"))?;
        let intermediates = pem::parse_many(intermediates).map_err(|_| unusable("certificate"))?;
        let certificate_key = key::read(&certificate_key, None).map_err(|_| unusable("key"))?;
        let tenancy = tenancy_of(certificate.contents()).ok_or_else(|| unusable("tenancy"))?;
        let fingerprint = key::hex_pairs(digest(&SHA256, certificate.contents()).as_ref());

        let session_key = tokio::task::spawn_blocking(|| KeyPair::generate(KeySize::Rsa2048)).await;
        let session_key = (session_key.ok().and_then(Result::ok)).ok_or_else(|| unusable("key"))?;
        let public_key = key::public_der(&session_key).ok_or_else(|| unusable("key"))?;
        let intermediates = intermediates
            .iter()
            .map(|it| STANDARD.encode(it.contents()));
        let body = json!({
            "certificate": STANDARD.encode(certificate.contents()),
            "publicKey": STANDARD.encode(public_key),
            "intermediateCertificates": Vec::from_iter(intermediates),
            "fingerprintAlgorithm": "SHA256",
        });
        let mut request = Request::new(Method::POST, self.token_url.clone());
        *request.body_mut() = Some(body.to_string().into());
        let key_id = format!("{tenancy}/fed-x509-sha256/{fingerprint}");
        (Signer::new(key_id, certificate_key).without_host()).sign(&mut request)?;

        #[derive(Deserialize)]
        struct Granted {
            token: String,
        }
        // Under its own code, a 404 from here cannot be taken for one about an instance.
        let refused = |error: CloudError| CloudError::new(error.kind, "NoToken", error.to_string());
        let Granted { token } = exchange(http, request).await.map_err(refused)?.json()?;
        let lifetime = lifetime(&token, SystemTime::now()).ok_or_else(|| {
            CloudError::bad_reply("the token has no expiry, or this clock is wrong")
        })?;
        Ok(Session {
            signer: Arc::new(Signer::new(format!("ST${token}"), session_key)),
            renew_at: Instant::now() + lifetime.saturating_sub(RENEW_BEFORE).max(lifetime / 2),
            expires_at: Instant::now() + lifetime,
        })
    }
}

fn unusable(what: &str) -> CloudError {
    let message = format!("the instance's identity has no usable {what}");
    CloudError::new(ErrorKind::Denied, "NoToken", message)
}

fn tenancy_of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let attributes = certificate.subject().iter_attributes();
    attributes
        .filter_map(|it| it.as_str().ok())
        .find_map(|value| {
            let tenancy =
                (value.strip_prefix("opc-tenant:")).or(value.strip_prefix("opc-identity:"));
            tenancy.map(str::to_owned)
        })
}

/// How long a JWT has left, up to a day.
fn lifetime(token: &str, now: SystemTime) -> Option<Duration> {
    let claims = token.split('.').nth(1)?.trim_end_matches('=');
    let claims: serde_json::Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    let expiry = UNIX_EPOCH.checked_add(Duration::from_secs(claims["exp"].as_u64()?))?;
    Some(
        expiry
            .duration_since(now)
            .ok()?
            .min(Duration::from_secs(86_400)),
    )
}
