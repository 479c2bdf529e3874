//! The Core Services API over HTTP: one signed request for each of the budget's tokens.

use std::time::Duration;

use bulkhead_provider_core::cloud::{Action, CloudError, ErrorKind, Ticket, paging::all_pages};
use reqwest::{Client, Method, Request, Url, header::IF_MATCH};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use crate::{
    actions::LIST_INSTANCES,
    auth::{Auth, Signer},
    http::{HIDDEN, NOT_AUTHENTICATED, Reply, exchange},
    page_size::{self, PageSize},
};

const VERSION: &str = "20160918";
/// How often a read-modify-write starts again because somebody else wrote first.
pub(crate) const RACES: usize = 4;
/// How often Oracle's SDK sends a request whose token is refused, and how long it waits between.
const TOKEN_TRIES: usize = 3;
const TOKEN_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Api {
    pub(crate) http: Client,
    pub(crate) base: Url,
    pub(crate) auth: Auth,
    pub(crate) instance_pages: PageSize,
}

#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub(crate) action: Action,
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    if_match: Option<String>,
    is_page: bool,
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
            is_page: false,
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

    /// `still_wanted` is asked last thing before each attempt. A token that OCI refuses is
    /// replaced, and the new one gets a second try, in case it was not yet known everywhere.
    pub(crate) async fn send_if(
        &self,
        ticket: &Ticket,
        call: &Call<'_>,
        still_wanted: impl Fn() -> Result<(), CloudError> + Sync,
    ) -> Result<Reply, CloudError> {
        let (mut tries, mut earlier) = (0, None);
        loop {
            let signer = match self.auth.signer(&self.http, ticket).await {
                Err(error) if error.kind.is_unsent() => return Err(error.after(earlier)),
                signer => signer?,
            };
            let attempt = || self.attempt(call, &signer, &still_wanted);
            let refusal = match ticket.send(call.action, attempt).await {
                Err(error) if error.code == NOT_AUTHENTICATED && self.auth.uses_tokens() => error,
                Err(error) if error.kind.is_unsent() => return Err(error.after(earlier)),
                outcome => return outcome,
            };
            tries += 1;
            match tries {
                1 => self.auth.note_refused(&signer),
                TOKEN_TRIES => return Err(refusal),
                _ => tokio::time::sleep(TOKEN_PAUSE).await,
            }
            earlier = Some(refusal);
        }
    }

    async fn attempt(
        &self,
        call: &Call<'_>,
        signer: &Signer,
        still_wanted: impl Fn() -> Result<(), CloudError>,
    ) -> Result<Reply, CloudError> {
        let mut request = call.request(&self.base)?;
        let timed = (call.action == LIST_INSTANCES).then(|| self.instance_pages.begin());
        if call.is_page {
            let size = timed.as_ref().map_or(page_size::LARGEST, |page| page.size);
            (request.url_mut().query_pairs_mut()).append_pair("limit", &size.to_string());
        }
        signer.sign(&mut request)?;
        still_wanted()?;
        call.check(exchange(&self.http, request).await?)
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
        let mut call = Call {
            is_page: true,
            ..list.clone()
        };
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

pub(crate) fn instances_in(compartment: &str) -> Call<'static> {
    Call::get(LIST_INSTANCES, &["instances"]).with("compartmentId", compartment)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actions::GET_VNIC;

    #[test]
    fn text_from_the_cloud_stays_inside_its_part_of_the_url() {
        let call = Call::get(GET_VNIC, &["vnics", "a/../b?c"]).with("page", "x&y=/+");
        let request = call.request(&"http://host/base".parse().unwrap()).unwrap();
        let expected = "http://host/base/20160918/vnics/a%2F..%2Fb%3Fc?page=x%26y%3D%2F%2B";
        assert_eq!(request.url().as_str(), expected);
    }
}
