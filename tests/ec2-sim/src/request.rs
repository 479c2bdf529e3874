//! One entry of the request log, and the reading of its form parameters.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::http::HeaderMap;

/// A session token from STS is this, and the key that asked for it.
pub(crate) const TOKEN_OF: &str = "assumed-token-of-";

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
    /// ELB's begin with `elb:` or `elbv2:`, since the two APIs share names.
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
        let api = match params.get("Version").map(String::as_str) {
            Some("2012-06-01") => "elb:",
            Some("2015-12-01") => "elbv2:",
            _ => "",
        };
        Self {
            action: format!("{api}{}", params.get("Action").map_or("", String::as_str)),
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

    /// One of ELB's lists: `<name>.member.1` and so on.
    pub fn members(&self, name: &str) -> Vec<&str> {
        self.list(&format!("{name}.member"))
    }

    /// `<name>.1`, `<name>.2` and so on, as long as there are parameters below them.
    pub(crate) fn structures(&self, name: &str) -> Vec<String> {
        let has_fields = |at: &String| {
            let prefix = format!("{at}.");
            let next = self.params.range(prefix.clone()..).next();
            next.is_some_and(|(name, _)| name.starts_with(&prefix))
        };
        let candidates = (1..).map(|n| format!("{name}.{n}"));
        candidates.take_while(has_fields).collect()
    }

    /// Two fields of each `<name>.N`. The second is empty if it is left out.
    pub(crate) fn pairs(&self, name: &str, key: &str, value: &str) -> Vec<(&str, &str)> {
        let field = |n: usize, field: &str| self.param(&format!("{name}.{n}.{field}"));
        (1..)
            .map_while(|n| Some((field(n, key)?, field(n, value).unwrap_or_default())))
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

    /// The key that signed it or, under a role, the key that assumed the role.
    pub fn caller(&self) -> Option<&str> {
        let token = self.header("x-amz-security-token");
        (token.and_then(|token| token.strip_prefix(TOKEN_OF))).or(self.access_key())
    }

    pub fn is_dry_run(&self) -> bool {
        self.param("DryRun") == Some("true")
    }

    /// Whether it asks EC2 or ELB to change something.
    pub fn is_write(&self) -> bool {
        if let Some((_, action)) = self.action.split_once(':') {
            return !action.starts_with("Describe");
        }
        let verbs = [
            "Authorize",
            "Create",
            "Delete",
            "Modify",
            "Replace",
            "Revoke",
            "Terminate",
        ];
        verbs.iter().any(|verb| self.action.starts_with(verb)) && !self.is_dry_run()
    }

    pub fn error_code(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Error(code) => Some(code),
            _ => None,
        }
    }

    pub fn was_throttled(&self) -> bool {
        matches!(
            self.error_code(),
            Some("RequestLimitExceeded" | "Throttling")
        )
    }
}
