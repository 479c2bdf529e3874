//! Reads a Service's annotations as upstream does, and gathers what is wrong with them.

use std::ops::RangeInclusive;

use bulkhead_proto::v1::{LoadBalancerProblem, LoadBalancerSpec};
use bulkhead_provider_core::cloud::balancing::{ProblemKind, problem};

use super::model::{Kind, Pairs};

pub(super) const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

macro_rules! annotations {
    ($($only:expr => { $($id:ident = $name:literal,)* })*) => {
        $($(pub(super) const $id: &str =
            concat!("service.beta.kubernetes.io/aws-load-balancer-", $name);)*)*
        /// Each annotation, and the kind that it is limited to.
        const ALL: &[(&str, Option<Kind>)] = &[$($(($id, $only),)*)*];
    };
}

annotations! {
    None => {
        TYPE = "type",
        INTERNAL = "internal",
        SUBNETS = "subnets",
        NODE_LABELS = "target-node-labels",
        TAGS = "additional-resource-tags",
        GROUPS = "security-groups",
        CERTIFICATE = "ssl-cert",
        TLS_PORTS = "ssl-ports",
        TLS_POLICY = "ssl-negotiation-policy",
        BACKEND_PROTOCOL = "backend-protocol",
        CROSS_ZONE = "cross-zone-load-balancing-enabled",
        LOG = "access-log-enabled",
        LOG_BUCKET = "access-log-s3-bucket-name",
        LOG_PREFIX = "access-log-s3-bucket-prefix",
        HEALTH_PROTOCOL = "healthcheck-protocol",
        HEALTH_PORT = "healthcheck-port",
        HEALTH_PATH = "healthcheck-path",
        HEALTH_INTERVAL = "healthcheck-interval",
        HEALTHY = "healthcheck-healthy-threshold",
        UNHEALTHY = "healthcheck-unhealthy-threshold",
    }
    Some(Kind::Classic) => {
        EXTRA_GROUPS = "extra-security-groups",
        PROXY_PROTOCOL = "proxy-protocol",
        LOG_INTERVAL = "access-log-emit-interval",
        DRAINING = "connection-draining-enabled",
        DRAINING_TIMEOUT = "connection-draining-timeout",
        IDLE_TIMEOUT = "connection-idle-timeout",
        HEALTH_TIMEOUT = "healthcheck-timeout",
    }
    Some(Kind::Network) => {
        ALLOCATIONS = "eip-allocations",
        PRIVATE_ADDRESSES = "private-ipv4-addresses",
        TARGET_ATTRIBUTES = "target-group-attributes",
    }
}

/// How much of a user's text a message repeats.
const QUOTED_LENGTH: usize = 120;
const MOST_UNKNOWN_REPORTED: usize = 20;

pub(super) struct Annotations<'a> {
    pub spec: &'a LoadBalancerSpec,
    pub kind: Kind,
    pub errors: Vec<LoadBalancerProblem>,
    pub warnings: Vec<LoadBalancerProblem>,
}

pub(super) fn is_served(spec: &LoadBalancerSpec) -> bool {
    let kind = spec.annotations.get(TYPE);
    !kind.is_some_and(|kind| kind == "external" || kind == "nlb-ip")
}

pub(super) fn kind(spec: &LoadBalancerSpec) -> Kind {
    match spec.annotations.get(TYPE).map(String::as_str) {
        Some("nlb") => Kind::Network,
        _ => Kind::Classic,
    }
}

pub(super) fn list(spec: &LoadBalancerSpec, key: &str) -> Vec<String> {
    let items = spec
        .annotations
        .get(key)
        .map_or("", String::as_str)
        .split(',');
    let items = items.map(str::trim).filter(|item| !item.is_empty());
    items.map(str::to_owned).collect()
}

/// A bare key has an empty value, and text after a second `=` is lost.
pub(super) fn pairs(spec: &LoadBalancerSpec, key: &str) -> Pairs {
    let pair = |item: String| {
        let mut parts = item.split('=').map(str::to_owned);
        let key = parts.next().filter(|key| !key.is_empty())?;
        Some((key, parts.next().unwrap_or_default()))
    };
    list(spec, key).into_iter().filter_map(pair).collect()
}

pub(super) fn quote(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(QUOTED_LENGTH)))
}

impl<'a> Annotations<'a> {
    pub fn new(spec: &'a LoadBalancerSpec) -> Self {
        Self {
            spec,
            kind: kind(spec),
            errors: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn refuse(&mut self, field: &str, why: impl AsRef<str>) {
        let message = format!("{field}: {}", why.as_ref());
        (self.errors).push(problem(ProblemKind::Invalid, field, message));
    }

    pub fn warn(&mut self, field: &str, why: impl AsRef<str>) {
        let message = format!("{field}: {}", why.as_ref());
        (self.warnings).push(problem(ProblemKind::Immutable, field, message));
    }

    pub fn has(&self, key: &str) -> bool {
        self.spec.annotations.contains_key(key)
    }

    /// `None` if it is absent, empty, or for the other kind.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        let only = ALL.iter().find(|(name, _)| *name == key)?.1;
        let text = self.spec.annotations.get(key).map(String::as_str);
        text.filter(|text| !text.is_empty() && only.is_none_or(|only| only == self.kind))
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        (self.text(key)).map_or(Vec::new(), |_| list(self.spec, key))
    }

    pub fn flag(&mut self, key: &str) -> bool {
        match self.text(key).map(str::trim) {
            Some("1" | "t" | "T" | "true" | "True" | "TRUE") => return true,
            None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => {}
            Some(other) => self.refuse(key, format!("{} is not true or false", quote(other))),
        }
        false
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<i32>) -> Option<i32> {
        let text = self.text(key)?;
        let number = text.trim().parse().ok().filter(|it| range.contains(it));
        if number.is_none() {
            let (text, (least, most)) = (quote(text), range.into_inner());
            self.refuse(
                key,
                format!("{text} is not a whole number from {least} to {most}"),
            );
        }
        number
    }

    /// Warns of those that are unknown or for the other kind.
    pub fn report_unused(&mut self) {
        let (spec, kind) = (self.spec, self.kind);
        for (key, only) in ALL {
            if only.is_none_or(|only| only == kind) || !self.has(key) {
                continue;
            }
            match *key {
                EXTRA_GROUPS | TARGET_ATTRIBUTES => {
                    self.refuse(key, format!("a {kind} cannot have it; remove it"));
                }
                _ => self.warn(key, format!("has no effect on a {kind}; remove it")),
            }
        }
        let keys = spec
            .annotations
            .keys()
            .filter(|key| key.starts_with(PREFIX));
        let mut unknown = Vec::from_iter(keys.filter(|key| ALL.iter().all(|it| it.0 != *key)));
        unknown.sort();
        for key in unknown.into_iter().take(MOST_UNKNOWN_REPORTED) {
            let why = "has no effect. It is misspelt, or only the AWS Load Balancer Controller \
                       knows it";
            self.warn(key, why);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ALL;

    #[test]
    fn the_manual_lists_all_thirty() {
        let manual = include_str!("../../../../docs/aws-load-balancers.md");
        assert_eq!(ALL.len(), 30);
        for (key, _) in ALL {
            let name = &key[super::PREFIX.len()..];
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
