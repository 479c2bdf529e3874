//! The listeners of a Classic load balancer, and its policies.

use super::named;
use crate::account::Account;
use crate::api::elb::{
    DEFAULT_TLS_POLICY, check_certificate, check_quota, empty, invalid, is_tls_policy,
    misconfigured, port, required, required_members,
};
use crate::api::{ApiError, Reply};
use crate::{Classic, ClassicListener, Policy, Request, Tags};

const TLS_POLICY: &str = "SSLNegotiationPolicyType";
const PROXY_POLICY: &str = "ProxyProtocolPolicyType";
const REFERENCE: &str = "Reference-Security-Policy";

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    add(account, request, &mut classic)?;
    account.write(classic);
    Ok(empty())
}

/// Adds the request's `Listeners`. One that is there already, with the same settings, passes.
pub(super) fn add(
    account: &Account,
    request: &Request,
    classic: &mut Classic,
) -> Result<(), ApiError> {
    required(request, "Listeners.member.1.Protocol")?;
    for at in request.structures("Listeners.member") {
        let front = port(request, &format!("{at}.LoadBalancerPort"))?;
        let mut new = given_listener(request, &at)?;
        if let Some(old) = classic.listeners.get(&front) {
            new.policies = old.policies.clone();
            if *old != new {
                let message = format!("A listener already exists for port {front}");
                return Err(ApiError::bad("DuplicateListener", message));
            }
        } else if new.certificate.is_some() {
            new.policies.push(DEFAULT_TLS_POLICY.into());
            let policy = Policy {
                kind: TLS_POLICY.into(),
                attributes: Tags::from([(REFERENCE.into(), DEFAULT_TLS_POLICY.into())]),
            };
            classic.policies.insert(DEFAULT_TLS_POLICY.into(), policy);
        }
        classic.listeners.insert(front, new);
    }
    let (count, quota) = (
        classic.listeners.len(),
        account.settings.quotas.classic_listeners,
    );
    check_quota(count, quota, "TooManyListeners", "listeners")
}

fn given_listener(request: &Request, at: &str) -> Result<ClassicListener, ApiError> {
    let protocol = required(request, &format!("{at}.Protocol"))?.to_uppercase();
    let layer = match protocol.as_str() {
        "TCP" | "SSL" => ["TCP", "SSL"],
        "HTTP" | "HTTPS" => ["HTTP", "HTTPS"],
        _ => return Err(invalid(format!("Invalid protocol {protocol}"))),
    };
    let behind = request.param(&format!("{at}.InstanceProtocol"));
    let instance_protocol = behind.unwrap_or(layer[0]).to_uppercase();
    if !layer.contains(&instance_protocol.as_str()) {
        let message = format!("A {protocol} listener cannot forward to {instance_protocol}");
        return Err(invalid(message));
    }
    let certificate = request.param(&format!("{at}.SSLCertificateId"));
    match (protocol == layer[1], certificate) {
        (true, Some(arn)) => check_certificate(arn)?,
        (false, None) => {}
        _ => {
            return Err(invalid(
                "Secure listeners, and only they, take a certificate",
            ));
        }
    }
    Ok(ClassicListener {
        protocol,
        instance_protocol,
        instance_port: port(request, &format!("{at}.InstancePort"))?,
        certificate: certificate.map(String::from),
        policies: Vec::new(),
    })
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let ports = required_members(request, "LoadBalancerPorts")?;
    (classic.listeners).retain(|port, _| !ports.contains(&port.to_string().as_str()));
    account.write(classic);
    Ok(empty())
}

fn listener_at<'a>(
    request: &Request,
    classic: &'a mut Classic,
) -> Result<&'a mut ClassicListener, ApiError> {
    let port = port(request, "LoadBalancerPort")?;
    classic.listeners.get_mut(&port).ok_or_else(|| {
        ApiError::bad(
            "ListenerNotFound",
            format!("There is no listener on port {port}"),
        )
    })
}

pub(super) fn set_certificate(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let listener = listener_at(request, &mut classic)?;
    let arn = required(request, "SSLCertificateId")?;
    check_certificate(arn)?;
    if listener.certificate.replace(arn.into()).is_none() {
        return Err(misconfigured(request, "The listener is not a secure one"));
    }
    account.write(classic);
    Ok(empty())
}

pub(super) fn create_policy(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let name = required(request, "PolicyName")?;
    let kind = required(request, "PolicyTypeName")?;
    if ![TLS_POLICY, PROXY_POLICY].contains(&kind) {
        let message = format!("There is no policy type {kind}");
        return Err(ApiError::bad("PolicyTypeNotFound", message));
    }
    let given = request.pairs("PolicyAttributes.member", "AttributeName", "AttributeValue");
    let attributes = Tags::from_iter(given.into_iter().map(|(k, v)| (k.into(), v.into())));
    if let Some(reference) = attributes.get(REFERENCE).filter(|it| !is_tls_policy(it)) {
        let message = format!("The referenced security policy {reference} is not valid");
        return Err(misconfigured(request, message));
    }
    let policy = Policy {
        kind: kind.into(),
        attributes,
    };
    // The same policy again passes, and cloud-provider-aws relies on it.
    let old = classic.policies.insert(name.into(), policy.clone());
    if old.is_some_and(|old| old != policy) {
        let message = format!("A policy named {name} already exists");
        return Err(ApiError::bad("DuplicatePolicyName", message));
    }
    account.write(classic);
    Ok(empty())
}

pub(super) fn given_policies(
    request: &Request,
    classic: &Classic,
) -> Result<Vec<String>, ApiError> {
    let existing = |name: &str| match classic.policies.contains_key(name) {
        true => Ok(name.to_owned()),
        false => Err(ApiError::bad(
            "PolicyNotFound",
            format!("There is no policy {name}"),
        )),
    };
    request
        .members("PolicyNames")
        .into_iter()
        .map(existing)
        .collect()
}

pub(super) fn set_policies(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let names = given_policies(request, &classic)?;
    let has_tls = names
        .iter()
        .any(|it| classic.policies[it].kind == TLS_POLICY);
    let listener = listener_at(request, &mut classic)?;
    if has_tls && listener.certificate.is_none() {
        return Err(misconfigured(request, "The listener is not a secure one"));
    }
    listener.policies = names;
    account.write(classic);
    Ok(empty())
}

pub(super) fn set_backend_policies(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let names = given_policies(request, &classic)?;
    (classic.backend_policies).insert(port(request, "InstancePort")?, names);
    (classic.backend_policies).retain(|_, names| !names.is_empty());
    account.write(classic);
    Ok(empty())
}
