//! OCI's request signature, version 1.

use std::time::SystemTime;

use aws_lc_rs::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    rsa::KeyPair,
    signature::RSA_PKCS1_SHA256,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind};
use reqwest::{
    Request,
    header::{CONTENT_TYPE, HeaderValue},
};
use url::Position;

const TARGET: &str = "(request-target)";

pub(crate) struct Signer {
    /// With a token in it, this is a secret.
    key_id: String,
    key: KeyPair,
    signs_host: bool,
}

impl Signer {
    pub(crate) fn new(key_id: String, key: KeyPair) -> Self {
        Self {
            key_id,
            key,
            signs_host: true,
        }
    }

    /// For the token service, which wants no `host` signed.
    pub(super) fn without_host(mut self) -> Self {
        self.signs_host = false;
        self
    }

    /// For an API key only, whose ID is `TENANCY/USER/FINGERPRINT`.
    pub(super) fn tenancy(&self) -> Option<String> {
        Some(self.key_id.split_once('/')?.0.to_owned())
    }

    pub(crate) fn sign(&self, request: &mut Request) -> Result<(), CloudError> {
        let failed = || CloudError::new(ErrorKind::Denied, "CannotSign", "the key is unusable");
        let signed = self.signed_headers(request, SystemTime::now());
        let lines: Vec<_> = (signed.iter())
            .map(|(name, value)| format!("{name}: {value}"))
            .collect();
        let mut signature = vec![0; self.key.public_modulus_len()];
        let (text, random) = (lines.join("\n"), SystemRandom::new());
        (self
            .key
            .sign(&RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature))
        .map_err(|_| failed())?;
        let names: Vec<_> = signed.iter().map(|(name, _)| *name).collect();
        let authorization = format!(
            r#"Signature version="1",headers="{}",keyId="{}",algorithm="rsa-sha256",signature="{}""#,
            names.join(" "),
            self.key_id,
            STANDARD.encode(signature)
        );
        let headers = signed.into_iter().filter(|(name, _)| *name != TARGET);
        for (name, value) in headers.chain([("authorization", authorization)]) {
            let mut value = HeaderValue::try_from(value).map_err(|_| failed())?;
            value.set_sensitive(name == "authorization");
            request.headers_mut().insert(name, value);
        }
        Ok(())
    }

    fn signed_headers(&self, request: &Request, now: SystemTime) -> Vec<(&'static str, String)> {
        let (url, method) = (request.url(), request.method().as_str().to_lowercase());
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let mut signed = vec![
            ("date", httpdate::fmt_http_date(now)),
            (TARGET, format!("{method} {target}")),
        ];
        if self.signs_host {
            signed.push((
                "host",
                url[Position::BeforeHost..Position::AfterPort].to_owned(),
            ));
        }
        if matches!(method.as_str(), "post" | "put" | "patch") {
            let body = request.body().and_then(|body| body.as_bytes());
            let body = body.unwrap_or_default();
            let kind = (request.headers().get(CONTENT_TYPE)).and_then(|kind| kind.to_str().ok());
            signed.extend([
                ("content-length", body.len().to_string()),
                (
                    "content-type",
                    kind.unwrap_or("application/json").to_owned(),
                ),
                ("x-content-sha256", STANDARD.encode(digest(&SHA256, body))),
            ]);
        }
        signed
    }
}
