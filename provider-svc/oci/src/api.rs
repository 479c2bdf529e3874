//! The Core Services API over HTTP: one signed request for each of the budget's tokens.

use std::{error::Error, iter::successors};

use bulkhead_provider_core::cloud::{Action, CloudError, ErrorKind, Ticket, paging::all_pages};
use reqwest::{Client, Method, Request, Response, Url, header::IF_MATCH, redirect::Policy};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use crate::auth::Auth;

const VERSION: &str = "20160918";
const PAGE_SIZE: &str = "100";
const MAX_REPLY_SIZE: usize = 64 << 20;
/// OCI's one answer for what is missing and for what the caller may not see.
pub(crate) const HIDDEN: &str = "NotAuthorizedOrNotFound";
pub(crate) const STALE_ETAG: &str = "NoEtagMatch";

pub(crate) struct Api {
    pub(crate) http: Client,
    pub(crate) base: Url,
    pub(crate) auth: Auth,
}

#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub(crate) action: Action,
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    if_match: Option<String>,
}

pub(crate) struct Reply {
    body: Vec<u8>,
    etag: Option<String>,
    next_page: Option<String>,
}

impl<'a> Call<'a> {
    pub(crate) fn get(action: Action, path: &[&'a str]) -> Self {
        Self {
            action,
            method: Method::GET,
            path: path.to_vec(),
            query: Vec::new(),
            body: None,
            if_match: None,
        }
    }

    pub(crate) fn put(action: Action, path: &[&'a str], body: Value) -> Self {
        Self {
            method: Method::PUT,
            body: Some(body),
            ..Self::get(action, path)
        }
    }

    pub(crate) fn delete(action: Action, path: &[&'a str]) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(action, path)
        }
    }

    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        self.query.push((name, value.to_owned()));
        self
    }

    /// The write then happens only if nobody has changed the resource since `read`.
    pub(crate) fn guarded_by(mut self, read: &Reply) -> Result<Self, CloudError> {
        let missing = || CloudError::bad_reply("OCI gave no etag, so the write would be blind");
        self.if_match = Some(read.etag.clone().ok_or_else(missing)?);
        Ok(self)
    }

    /// Refuses a success that does not hold what was asked for, such as an error document.
    fn check(&self, reply: Reply) -> Result<Reply, CloudError> {
        #[derive(Deserialize)]
        struct Resource {
            id: Option<IgnoredAny>,
        }
        let body = reply.body.trim_ascii();
        let fits = match self.path[..] {
            _ if self.method == Method::DELETE => body.is_empty(),
            [_list] => body.starts_with(b"["),
            _ => reply.json::<Resource>()?.id.is_some(),
        };
        let message = "the reply's status is a success, but it does not hold what was asked for";
        fits.then_some(reply)
            .ok_or_else(|| CloudError::bad_reply(message))
    }

    fn request(&self, base: &Url) -> Result<Request, CloudError> {
        let mut url = base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push(VERSION).extend(&self.path);
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        let mut request = Request::new(self.method.clone(), url);
        *request.body_mut() = self.body.as_ref().map(|body| body.to_string().into());
        if let Some(etag) = &self.if_match {
            let etag = etag
                .parse()
                .map_err(|_| CloudError::bad_reply("a bad etag"))?;
            request.headers_mut().insert(IF_MATCH, etag);
        }
        Ok(request)
    }
}

impl Api {
    pub(crate) async fn send(&self, ticket: &Ticket, call: &Call<'_>) -> Result<Reply, CloudError> {
        self.send_if(ticket, call, || Ok(())).await
    }

    /// `still_wanted` is asked last thing before each attempt.
    pub(crate) async fn send_if(
        &self,
        ticket: &Ticket,
        call: &Call<'_>,
        still_wanted: impl Fn() -> Result<(), CloudError> + Sync,
    ) -> Result<Reply, CloudError> {
        let signer = self.auth.signer(&self.http, ticket).await?;
        let attempt = || async {
            let mut request = call.request(&self.base)?;
            signer.sign(&mut request)?;
            still_wanted()?;
            call.check(exchange(&self.http, request).await?)
        };
        let outcome = ticket.send(call.action, attempt).await;
        if (outcome.as_ref()).is_err_and(|error| error.code == "NotAuthenticated") {
            self.auth.note_refused(&signer);
        }
        outcome
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        ticket: &Ticket,
        action: Action,
        path: &[&str],
    ) -> Result<T, CloudError> {
        self.send(ticket, &Call::get(action, path)).await?.json()
    }

    /// One page of a list, and the token of the next.
    pub(crate) async fn page<T: DeserializeOwned>(
        &self,
        ticket: &Ticket,
        list: &Call<'_>,
        token: Option<String>,
    ) -> Result<(Vec<T>, Option<String>), CloudError> {
        let mut call = list.clone().with("limit", PAGE_SIZE);
        call.query.extend(token.map(|token| ("page", token)));
        let reply = self.send(ticket, &call).await?;
        Ok((reply.json()?, reply.next_page))
    }

    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        ticket: &Ticket,
        list: &Call<'_>,
    ) -> Result<Vec<T>, CloudError> {
        all_pages(|token| self.page(ticket, list, token)).await
    }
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

/// A client for the host of `url`. A redirect would carry a signature or a key elsewhere.
pub(crate) fn client_for(url: &Url) -> reqwest::ClientBuilder {
    let builder = Client::builder()
        .redirect(Policy::none())
        .retry(reqwest::retry::never())
        .user_agent(concat!("bulkhead/", env!("CARGO_PKG_VERSION")));
    // Plain HTTP must work on a machine that has no CA certificates.
    match url.scheme() {
        "http" => builder.tls_certs_only([]),
        _ => builder,
    }
}

pub(crate) async fn exchange(http: &Client, request: Request) -> Result<Reply, CloudError> {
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
        tracing::debug!(code = error.code, request_id, "OCI refused a request");
        return Err(error);
    }
    Ok(Reply {
        body,
        etag: header(&response, "etag"),
        next_page: header(&response, "opc-next-page"),
    })
}

/// Turns the 404 of something that must exist into what it then most likely is.
pub(crate) fn needs_policy(error: CloudError, grant: &str, subject: &str) -> CloudError {
    if error.code != HIDDEN {
        return error;
    }
    let message = format!("{subject} is missing or hidden; check its OCID, and allow {grant}");
    CloudError::new(ErrorKind::Denied, HIDDEN, message)
}

/// `None` for what is missing or hidden.
pub(crate) fn if_visible<T>(read: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match read {
        Err(error) if error.code == HIDDEN => Ok(None),
        read => read.map(Some),
    }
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
        401 | 403 => ErrorKind::Denied,
        408 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Rejected,
    };
    let code = match (status, code) {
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
    use crate::actions::GET_VNIC;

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
            (429, "", ErrorKind::Throttled, "Http429"),
            (412, r#"{"code":"Other"}"#, ErrorKind::Rejected, STALE_ETAG),
        ] {
            let error = refusal(status, body.as_bytes());
            assert_eq!((error.kind, error.code.as_str()), (kind, code));
        }
    }

    #[test]
    fn text_from_the_cloud_stays_inside_its_part_of_the_url() {
        let call = Call::get(GET_VNIC, &["vnics", "a/../b?c"]).with("page", "x&y=/+");
        let request = call.request(&"http://host/base".parse().unwrap()).unwrap();
        let expected = "http://host/base/20160918/vnics/a%2F..%2Fb%3Fc?page=x%26y%3D%2F%2B";
        assert_eq!(request.url().as_str(), expected);
    }
}
