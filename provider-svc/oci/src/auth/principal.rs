//! Instance principals: the instance's certificate is traded for a short-lived token.

use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};
use reqwest::{Client, Method, Request, Url};
use serde_json::json;

use super::{
    Signer, key,
    session::{NO_TOKEN, Session, Sessions},
};
use crate::{actions::CREATE_TOKEN, metadata::Metadata};

pub(crate) struct InstancePrincipal {
    metadata: Metadata,
    token_url: Url,
    pub(super) sessions: Sessions,
    pub(super) tenancy: OnceLock<String>,
}

impl InstancePrincipal {
    pub(crate) fn new(metadata: Metadata, token_url: Url) -> Self {
        Self {
            metadata,
            token_url,
            sessions: Sessions::default(),
            tenancy: OnceLock::new(),
        }
    }

    pub(super) async fn signer(
        &self,
        http: &Client,
        ticket: &Ticket,
    ) -> Result<Arc<Signer>, CloudError> {
        let renew = ticket.send(CREATE_TOKEN, || self.new_session(http));
        self.sessions.signer(renew).await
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
        self.tenancy.get_or_init(|| tenancy.clone());
        let fingerprint = key::hex_pairs(digest(&SHA256, certificate.contents()).as_ref());

        let request = |public_key: String| {
            let intermediates = (intermediates.iter()).map(|it| STANDARD.encode(it.contents()));
            let body = json!({
                "certificate": STANDARD.encode(certificate.contents()),
                "publicKey": public_key,
                "intermediateCertificates": Vec::from_iter(intermediates),
                "fingerprintAlgorithm": "SHA256",
            });
            let mut request = Request::new(Method::POST, self.token_url.clone());
            *request.body_mut() = Some(body.to_string().into());
            let key_id = format!("{tenancy}/fed-x509-sha256/{fingerprint}");
            (Signer::new(key_id, certificate_key).without_host()).sign(&mut request)?;
            Ok(request)
        };
        Session::open(http, request).await
    }
}

fn unusable(what: &str) -> CloudError {
    let message = format!("the instance's identity has no usable {what}");
    CloudError::new(ErrorKind::Denied, NO_TOKEN, message)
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
