//! Both ELB APIs, and what they have in common: buckets, IAM, names, certificates and pages.

mod classic;
mod network;
mod placement;
mod tags;

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::{Duration, Instant};

use super::{Action, ApiError, Reply};
use crate::account::Account;
use crate::xml::Xml;
use crate::{CERTIFICATES, Paging, Request, State, iam};

const DEFAULT_TLS_POLICY: &str = "ELBSecurityPolicy-2016-08";
const CREATED_TIME: &str = "2026-01-01T00:00:00.000Z";
const LONGEST_PAGE: usize = 400;

pub(super) fn call(
    account: &mut Account,
    request: &Request,
    api: &str,
    name: &str,
) -> Result<Reply, ApiError> {
    let action: Option<Action> = match api {
        "elb" => classic::action(name),
        _ => network::action(name),
    };
    let action = action.ok_or_else(|| {
        ApiError::bad("InvalidAction", format!("Could not find operation {name}"))
    })?;
    if request.access_key().is_none() {
        let message = "Request is missing Authentication Token";
        return Err(ApiError::new(403, "MissingAuthenticationToken", message));
    }
    let buckets = [category(name), "account"].map(|bucket| format!("{api}:{bucket}"));
    if account.settings.throttling && !account.buckets.take_from_each(&buckets, Instant::now()) {
        return Err(ApiError::elb_throttled());
    }
    if account.denied.contains(&request.action) {
        return Err(iam::denial(&format!("elasticloadbalancing:{name}")));
    }
    iam::authorize(account, request)?;
    action(account, request)
}

fn category(action: &str) -> &'static str {
    match action {
        "CreateLoadBalancer"
        | "SetSubnets"
        | "AttachLoadBalancerToSubnets"
        | "DetachLoadBalancerFromSubnets" => "resource-intensive",
        _ if action.starts_with("Describe") => "non-mutating",
        _ if action.starts_with("Register") || action.starts_with("Deregister") => "registration",
        _ => "mutating",
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::bad("ValidationError", message)
}

/// The Classic API gives it another status.
fn misconfigured(request: &Request, message: impl Into<String>) -> ApiError {
    let is_classic = request.action.starts_with("elb:");
    let status = if is_classic { 409 } else { 400 };
    ApiError::new(status, "InvalidConfigurationRequest", message)
}

fn required<'a>(request: &'a Request, name: &str) -> Result<&'a str, ApiError> {
    (request.param(name)).ok_or_else(|| invalid(format!("{name} must be specified")))
}

fn required_members<'a>(request: &'a Request, name: &str) -> Result<Vec<&'a str>, ApiError> {
    not_empty(name, request.members(name))
}

fn not_empty<T>(name: &str, list: Vec<T>) -> Result<Vec<T>, ApiError> {
    if list.is_empty() {
        return Err(invalid(format!("{name} must not be empty")));
    }
    Ok(list)
}

fn within<T: FromStr + PartialOrd + std::fmt::Debug>(
    name: &str,
    text: &str,
    allowed: RangeInclusive<T>,
) -> Result<T, ApiError> {
    (text.parse().ok().filter(|number| allowed.contains(number)))
        .ok_or_else(|| invalid(format!("Value '{text}' at '{name}' is not in {allowed:?}")))
}

fn number(
    request: &Request,
    name: &str,
    allowed: RangeInclusive<u32>,
) -> Result<Option<u32>, ApiError> {
    (request.param(name).map(|text| within(name, text, allowed))).transpose()
}

fn port(request: &Request, name: &str) -> Result<u16, ApiError> {
    within(name, required(request, name)?, 1..=u16::MAX)
}

/// The name of a new load balancer or target group.
fn new_name<'a>(request: &'a Request, parameter: &str) -> Result<&'a str, ApiError> {
    let name = required(request, parameter)?;
    let fits = (1..=32).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        && name.trim_matches('-') == name;
    (fits.then_some(name)).ok_or_else(|| invalid(format!("The name '{name}' is not valid")))
}

fn is_internal(request: &Request) -> Result<bool, ApiError> {
    match request.param("Scheme") {
        None | Some("internet-facing") => Ok(false),
        Some("internal") => Ok(true),
        Some(other) => Err(ApiError::bad(
            "InvalidScheme",
            format!("Invalid scheme {other}"),
        )),
    }
}

fn scheme(internal: bool) -> &'static str {
    if internal {
        "internal"
    } else {
        "internet-facing"
    }
}

fn domain(region: &str) -> &'static str {
    match region.starts_with("cn-") {
        true => "amazonaws.com.cn",
        false => "amazonaws.com",
    }
}

fn check_certificate(arn: &str) -> Result<(), ApiError> {
    if !CERTIFICATES.contains(&arn) {
        let message = format!("Certificate '{arn}' not found");
        return Err(ApiError::bad("CertificateNotFound", message));
    }
    Ok(())
}

/// AWS's predefined policies are told by the start of their names.
fn is_tls_policy(name: &str) -> bool {
    let families = ["2015-05", "2016-08", "FS-", "TLS-1-", "TLS13-1-"];
    (name.strip_prefix("ELBSecurityPolicy-"))
        .is_some_and(|rest| families.iter().any(|family| rest.starts_with(family)))
}

fn check_quota(used: usize, quota: usize, code: &str, what: &str) -> Result<(), ApiError> {
    if used > quota {
        let message = format!("The maximum number of {what} ({quota}) has been reached");
        return Err(ApiError::bad(code, message));
    }
    Ok(())
}

fn can_register(account: &Account, id: &str, vpc_id: &str) -> bool {
    let instance = (account.fleet.shown(id, Instant::now())).and(account.fleet.get(id));
    instance.is_some_and(|it| it.state == State::Running && it.vpc_id == vpc_id)
}

/// When something that is deregistered now has drained, given the attribute's seconds.
fn drained_at(account: &Account, seconds: Option<&String>) -> Instant {
    let delay = Duration::from_secs(seconds.and_then(|it| it.parse().ok()).unwrap_or(0));
    Instant::now() + delay.min(account.settings.max_draining)
}

fn empty() -> Reply {
    Reply::new(0, |_| {})
}

/// One page of `items`, which are in the order of `key`, as the list `name`.
fn page<T: Send + 'static>(
    account: &Account,
    request: &Request,
    name: &'static str,
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> String,
    write: impl Fn(&mut Xml, T) + Send + 'static,
) -> Result<Reply, ApiError> {
    let asked = number(request, "PageSize", 1..=LONGEST_PAGE as u32)?;
    let asked = asked.map_or(LONGEST_PAGE, |size| size as usize);
    let length = match account.settings.paging {
        Paging::Full => asked,
        Paging::Short(most) | Paging::ShortAndEmpty(most) => asked.min(most.max(1)),
    };
    let marker = request.param("Marker").unwrap_or("after:");
    let after = (marker.strip_prefix("after:")).ok_or_else(|| invalid("Invalid marker"))?;
    let mut rest = items.into_iter().filter(|item| key(item).as_str() > after);
    let items = Vec::from_iter(rest.by_ref().take(length));
    let next = (rest.next().and(items.last())).map(|last| format!("after:{}", key(last)));
    Ok(Reply::new(items.len(), move |xml| {
        xml.members(name, items, write);
        xml.optional("NextMarker", next.as_ref());
    }))
}
