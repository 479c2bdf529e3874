//! One entry of the request log, and the reading of its form parameters.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::http::HeaderMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Held by a fault.
    Pending,
    /// Succeeded, with this many instances, tables or zones in the reply.
    Ok(usize),
    /// Failed, with this error code.
    Error(String),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub action: String,
    pub params: BTreeMap<String, String>,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    /// When it arrived.
    pub at: Instant,
    pub outcome: Outcome,
}

impl Request {
    pub(crate) fn parse(headers: &HeaderMap, body: &[u8]) -> Self {
        let params: BTreeMap<_, _> = form_urlencoded::parse(body).into_owned().collect();
        let headers = headers.iter().map(|(name, value)| {
            (
                name.to_string(),
                String::from_utf8_lossy(value.as_bytes()).into_owned(),
            )
        });
        Self {
            action: params.get("Action").cloned().unwrap_or_default(),
            params,
            headers: headers.collect(),
            at: Instant::now(),
            outcome: Outcome::Pending,
        }
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// The values of `<name>.1`, `<name>.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&str> {
        (1..)
            .map_while(|n| self.param(&format!("{name}.{n}")))
            .collect()
    }

    /// Each filter's name and values, as sent.
    pub fn filters(&self) -> Vec<(&str, Vec<&str>)> {
        let filter = |n| {
            let name = self.param(&format!("Filter.{n}.Name"))?;
            Some((name, self.list(&format!("Filter.{n}.Value"))))
        };
        (1..).map_while(filter).collect()
    }

    /// The values of the filters called `name`.
    pub fn filter(&self, name: &str) -> Vec<&str> {
        let named = self
            .filters()
            .into_iter()
            .filter(|(other, _)| *other == name);
        named.flat_map(|(_, values)| values).collect()
    }

    /// Whether any parameter holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.params.values().any(|value| value.contains(text))
    }

    /// The key that signed it, which tells an account's callers apart.
    pub fn access_key(&self) -> Option<&str> {
        let (_, credential) = self.header("authorization")?.split_once("Credential=")?;
        credential.split('/').next()
    }

    pub fn is_dry_run(&self) -> bool {
        self.param("DryRun") == Some("true")
    }

    /// Whether it asks EC2 to change something.
    pub fn is_write(&self) -> bool {
        let verbs = ["Create", "Delete", "Modify", "Replace", "Terminate"];
        verbs.iter().any(|verb| self.action.starts_with(verb)) && !self.is_dry_run()
    }

    pub fn error_code(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Error(code) => Some(code),
            _ => None,
        }
    }

    pub fn was_throttled(&self) -> bool {
        self.error_code() == Some("RequestLimitExceeded")
    }
}
