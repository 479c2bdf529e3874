//! A short-lived token and its key, and when to renew them.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::rsa::{KeyPair, KeySize};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind};
use parking_lot::Mutex;
use reqwest::{Client, Request};
use serde::Deserialize;
use tokio::time::Instant;

use super::{Signer, key};
use crate::http::exchange;

/// The code of every failure to get a token.
pub(super) const NO_TOKEN: &str = "NoToken";
const RENEW_BEFORE: Duration = Duration::from_secs(300);
/// After a renewal fails, the old token serves this long before the next try.
const RENEW_AGAIN_AFTER: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Sessions {
    current: Mutex<Option<Session>>,
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Session {
    signer: Arc<Signer>,
    renew_at: Instant,
    expires_at: Instant,
}

impl Sessions {
    /// One caller runs `renew` when that is due; the others wait only if the old token has expired.
    pub(super) async fn signer(
        &self,
        renew: impl Future<Output = Result<Session, CloudError>>,
    ) -> Result<Arc<Signer>, CloudError> {
        let valid = || (self.current.lock().clone()).filter(|it| it.expires_at > Instant::now());
        let _turn = match (self.renewing.try_lock(), valid()) {
            (Ok(turn), _) => turn,
            (Err(_), Some(session)) => return Ok(session.signer),
            (Err(_), None) => self.renewing.lock().await,
        };
        if let Some(session) = valid().filter(|session| session.renew_at > Instant::now()) {
            return Ok(session.signer);
        }
        let session = match (renew.await, valid()) {
            (Ok(session), _) => session,
            (Err(error), Some(old)) => {
                let error = error.to_string();
                tracing::warn!(error, "cannot renew the token; the old one still serves");
                let renew_at = Instant::now() + RENEW_AGAIN_AFTER;
                Session { renew_at, ..old }
            }
            (Err(error), None) => return Err(error),
        };
        Ok(self.current.lock().insert(session).signer.clone())
    }

    pub(super) fn discard(&self, refused: &Arc<Signer>) {
        (self.current.lock()).take_if(|session| Arc::ptr_eq(&session.signer, refused));
    }
}

impl Session {
    /// Makes a key, and trades its public half for a token. `request` gets that half in base64.
    pub(super) async fn open(
        http: &Client,
        request: impl FnOnce(String) -> Result<Request, CloudError>,
    ) -> Result<Self, CloudError> {
        let no_key = || CloudError::new(ErrorKind::Denied, NO_TOKEN, "cannot make a session key");
        let key = tokio::task::spawn_blocking(|| KeyPair::generate(KeySize::Rsa2048)).await;
        let key = (key.ok().and_then(Result::ok)).ok_or_else(no_key)?;
        let request = request(STANDARD.encode(key::public_der(&key).ok_or_else(no_key)?))?;

        #[derive(Deserialize)]
        struct Granted {
            token: String,
        }
        // Under its own code, a 404 from here cannot be taken for one about an instance.
        let refused = |error: CloudError| CloudError::new(error.kind, NO_TOKEN, error.to_string());
        let Granted { token } = exchange(http, request).await.map_err(refused)?.json()?;
        let lifetime = lifetime(&token, SystemTime::now()).ok_or_else(|| {
            CloudError::bad_reply("the token has no expiry, or this clock is wrong")
        })?;
        Ok(Self {
            signer: Arc::new(Signer::new(format!("ST${token}"), key)),
            renew_at: Instant::now() + lifetime.saturating_sub(RENEW_BEFORE).max(lifetime / 2),
            expires_at: Instant::now() + lifetime,
        })
    }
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
