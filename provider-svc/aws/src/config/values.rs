//! Checks single values, wherever they come from. An error says what is wrong and what is right.

use std::fmt::{self, Display};

use regex::Regex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Role {
    pub(crate) arn: String,
    pub(crate) account: String,
    pub(crate) source_arn: Option<String>,
}

/// The services that the provider calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Ec2,
    Sts,
    Metadata,
    Elb,
    ElbV2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceOverride {
    pub(crate) service: Service,
    pub(crate) region: String,
    pub(crate) url: String,
    pub(crate) signing_region: String,
    pub(crate) signing_name: Option<String>,
}

impl Service {
    pub(super) const ALL: [Self; 5] =
        [Self::Ec2, Self::Sts, Self::Metadata, Self::Elb, Self::ElbV2];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "EC2",
            Self::Sts => "STS",
            Self::Metadata => "ec2imds",
            Self::Elb => "Elastic Load Balancing",
            Self::ElbV2 => "Elastic Load Balancing v2",
        }
    }
}

impl Display for ServiceOverride {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (service, region) = (self.service.name(), &self.region);
        let (url, signing) = (&self.url, &self.signing_region);
        write!(out, "{service} in {region} at {url}, signed for {signing}")?;
        match &self.signing_name {
            Some(name) => write!(out, " as {name}"),
            None => Ok(()),
        }
    }
}

pub(super) fn region(text: &str) -> Result<String, String> {
    let name = text.to_ascii_lowercase();
    match zone_region(&name) {
        Ok(region) if region != name => Err(format!("{text:?} is a zone; use {region}")),
        _ if is_word(&name) => Ok(name),
        _ => Err(format!("{text:?} is not a region; use one like us-east-1")),
    }
}

/// A zone's name up to the end of its first number: `us-west-2-lax-1b` is in `us-west-2`.
pub(super) fn zone_region(zone: &str) -> Result<String, String> {
    let region = pattern("^([a-zA-Z]+-)+[0-9]+")?.find(zone);
    let region = region.map(|found| found.as_str().to_ascii_lowercase());
    region.ok_or_else(|| format!("{zone:?} is not a zone; use one like us-east-1a"))
}

pub(super) fn cluster_id(text: &str) -> Result<String, String> {
    // A tag's key has 128 characters, and its prefix takes 22.
    if text.chars().count() > 106 || text.chars().any(char::is_control) {
        return Err(format!(
            "{text:?} cannot be the <id> of a tag kubernetes.io/cluster/<id>; use at most 106 \
             printable characters"
        ));
    }
    match text.strip_prefix("kubernetes.io/cluster/") {
        Some(id) => Err(format!("{text:?} is the tag's whole key; use {id:?}")),
        None => Ok(text.to_owned()),
    }
}

pub(super) fn vpc_id(text: &str) -> Result<String, String> {
    resource_id(text, "vpc-", "VPC")
}

pub(super) fn route_table_id(text: &str) -> Result<String, String> {
    resource_id(text, "rtb-", "route table")
}

fn resource_id(text: &str, prefix: &str, kind: &str) -> Result<String, String> {
    let id = text.to_ascii_lowercase();
    match id.strip_prefix(prefix) {
        Some(rest) if is_word(rest) => Ok(id),
        _ => Err(format!(
            "{text:?} is not a {kind} ID; use one like {prefix}0123456789abcdef0"
        )),
    }
}

/// The account of an ARN.
pub(super) fn arn_account(text: &str) -> Result<String, String> {
    let printable = text.bytes().all(|byte| byte.is_ascii_graphic());
    match text.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, _, _, account, resource] if printable && !resource.is_empty() => {
            Ok(account.to_owned())
        }
        _ => Err("not an ARN; use one like arn:aws:iam::123456789012:role/name".to_owned()),
    }
}

pub(super) fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default();
        format!("{text:?} is not a regular expression ({cause}); correct or remove it")
    })
}

fn is_word(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(allowed)
}
