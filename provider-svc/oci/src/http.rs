//! One exchange with an OCI endpoint, and what its refusals mean.

use std::{error::Error, iter::successors};

use bulkhead_provider_core::cloud::{CloudError, ErrorKind};
use reqwest::{Client, Method, Request, Response, Url, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};

const MAX_REPLY_SIZE: usize = 64 << 20;
/// OCI's one answer for what is missing and for what the caller may not see.
pub(crate) const HIDDEN: &str = "NotAuthorizedOrNotFound";
pub(crate) const STALE_ETAG: &str = "NoEtagMatch";
pub(crate) const NOT_AUTHENTICATED: &str = "NotAuthenticated";
/// The conflicts that pass: those that Oracle's SDK retries, and an instance's "try again later".
const PASSING_CONFLICTS: &[&str] = &["IncorrectState", "LockConflict", "Conflict"];

pub(crate) struct Reply {
    pub(crate) body: Vec<u8>,
    pub(crate) etag: Option<String>,
    pub(crate) next_page: Option<String>,
}

impl Reply {
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, CloudError> {
        // The parser's own message may quote the reply, which may hold a token or user data.
        serde_json::from_slice(&self.body).map_err(|error| {
            let (kind, column) = (error.classify(), error.column());
            CloudError::bad_reply(format!(
                "the reply is not OCI's ({kind:?} error at {column})"
            ))
        })
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.body
    }
}

/// A client for the hosts of `urls`. A redirect would carry a signature or a key elsewhere.
pub(crate) fn client_for(urls: &[Url]) -> reqwest::ClientBuilder {
    let builder = Client::builder()
        .redirect(Policy::none())
        .retry(reqwest::retry::never())
        .user_agent(concat!("bulkhead/", env!("CARGO_PKG_VERSION")));
    // Plain HTTP must work on a machine that has no CA certificates.
    match urls.iter().all(|url| url.scheme() == "http") {
        true => builder.tls_certs_only([]),
        false => builder,
    }
}

pub(crate) async fn exchange(http: &Client, request: Request) -> Result<Reply, CloudError> {
    let (method, path) = (request.method().clone(), request.url().path().to_owned());
    let mut response = http.execute(request).await.map_err(unreachable)?;
    let too_large = || CloudError::reply_too_large(MAX_REPLY_SIZE);
    if response.content_length() > Some(MAX_REPLY_SIZE as u64) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > MAX_REPLY_SIZE {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    if !response.status().is_success() {
        let error = refusal(response.status().as_u16(), &body);
        let request_id = header(&response, "opc-request-id");
        // Oracle's support asks for the ID. In the error, it would make every repeat look new.
        let (code, request) = (error.code.as_str(), format!("{method} {path}"));
        if code == STALE_ETAG || (code == HIDDEN && method == Method::GET) {
            tracing::debug!(code, request, request_id, "OCI refused a request");
        } else {
            tracing::info!(code, request, request_id, "OCI refused a request");
        }
        return Err(error);
    }
    Ok(Reply {
        body,
        etag: header(&response, "etag"),
        next_page: header(&response, "opc-next-page"),
    })
}

fn header(response: &Response, name: &str) -> Option<String> {
    let value = response.headers().get(name)?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}

fn unreachable(error: reqwest::Error) -> CloudError {
    let error = error.without_url();
    let causes = successors(Some(&error as &dyn Error), |&error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    CloudError::new(ErrorKind::Unavailable, "Unreachable", causes.join(": "))
}

fn refusal(status: u16, body: &[u8]) -> CloudError {
    #[derive(Default, Deserialize)]
    struct Body {
        code: Option<String>,
        message: Option<String>,
    }
    let Body { code, message } = serde_json::from_slice(body).unwrap_or_default();
    let kind = match status {
        429 => ErrorKind::Throttled,
        409 if PASSING_CONFLICTS.contains(&code.as_deref().unwrap_or_default()) => ErrorKind::Busy,
        401 | 403 => ErrorKind::Denied,
        408 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Rejected,
    };
    let code = match (status, code) {
        (401, _) => NOT_AUTHENTICATED.to_owned(),
        (412, _) => STALE_ETAG.to_owned(),
        (_, Some(code)) if code != HIDDEN || status == 404 => code,
        _ => format!("Http{status}"),
    };
    let line =
        |text: &str| -> String { text.chars().filter(|c| !c.is_control()).take(500).collect() };
    let message = message.as_deref().unwrap_or("the reply gave no reason");
    CloudError::new(kind, line(&code), line(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ocis_own_404_means_missing_or_hidden() {
        let hidden = format!(r#"{{"code":"{HIDDEN}"}}"#);
        for (status, body, kind, code) in [
            (404, hidden.as_str(), ErrorKind::Rejected, HIDDEN),
            (
                404,
                r#"{"code":"NotFound"}"#,
                ErrorKind::Rejected,
                "NotFound",
            ),
            (404, "<html>", ErrorKind::Rejected, "Http404"),
            (503, &hidden, ErrorKind::Unavailable, "Http503"),
            (401, "<html>", ErrorKind::Denied, NOT_AUTHENTICATED),
            (
                409,
                r#"{"code":"LockConflict"}"#,
                ErrorKind::Busy,
                "LockConflict",
            ),
            (409, r#"{"code":"Other"}"#, ErrorKind::Rejected, "Other"),
            (429, "", ErrorKind::Throttled, "Http429"),
            (412, r#"{"code":"Other"}"#, ErrorKind::Rejected, STALE_ETAG),
        ] {
            let error = refusal(status, body.as_bytes());
            assert_eq!((error.kind, error.code.as_str()), (kind, code));
        }
    }
}
