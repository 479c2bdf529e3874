//! The listeners of a Network load balancer.

use super::{find_group, find_listener, find_nlb, owner, targets};
use crate::account::{Account, scrambled};
use crate::api::elb::{
    DEFAULT_TLS_POLICY, check_certificate, check_quota, empty, invalid, is_tls_policy,
    misconfigured, page, port, required, tags,
};
use crate::api::{ApiError, Reply};
use crate::store::Store;
use crate::xml::Xml;
use crate::{Listener, Nlb, Request};

const ACTION: &str = "DefaultActions.member.1";

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut nlb = find_nlb(account, required(request, "LoadBalancerArn")?, Store::known)?;
    let port = port(request, "Port")?;
    required(request, "Protocol")?;
    required(request, &format!("{ACTION}.Type"))?;
    let mut new = Listener {
        tags: tags::given(request)?,
        ..Listener::default()
    };
    apply(account, request, &nlb, &mut new)?;
    if let Some(old) = nlb.listeners.get(&port) {
        let settings = |it: &Listener| {
            let tls = (it.certificate.clone(), it.ssl_policy.clone());
            (it.protocol.clone(), it.target_group.clone(), tls)
        };
        return match settings(old) == settings(&new) {
            true => Ok(reply(account, &nlb, port)),
            false => Err(duplicate()),
        };
    }
    let id = scrambled(account.next_serial());
    new.arn = format!("{}/{id}", nlb.arn.replace(":loadbalancer/", ":listener/"));
    nlb.listeners.insert(port, new);
    let quota = account.settings.quotas.nlb_listeners;
    check_quota(nlb.listeners.len(), quota, "TooManyListeners", "listeners")?;
    save(account, nlb, port)
}

pub(super) fn modify(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let arn = required(request, "ListenerArn")?;
    let (mut nlb, old_port) = find_listener(account, arn, Store::known)?;
    let mut listener = nlb.listeners.remove(&old_port).unwrap_or_default();
    let old_group = listener.target_group.clone();
    apply(account, request, &nlb, &mut listener)?;
    let new_port = match request.param("Port") {
        Some(_) => port(request, "Port")?,
        None => old_port,
    };
    if nlb.listeners.insert(new_port, listener).is_some() {
        return Err(duplicate());
    }
    let released = !nlb.forwards_to(&old_group);
    let reply = save(account, nlb, new_port)?;
    account.hold(released.then_some(&old_group).into_iter());
    Ok(reply)
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let (mut nlb, port) = find_listener(account, required(request, "ListenerArn")?, Store::known)?;
    let listener = nlb.listeners.remove(&port);
    account.hold(listener.iter().map(|it| &it.target_group));
    account.write(nlb);
    Ok(empty())
}

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut found = Vec::new();
    for arn in request.members("ListenerArns") {
        let (nlb, port) = find_listener(account, arn, Store::shown)?;
        found.push(Described::new(account, &nlb, port));
    }
    if found.is_empty() {
        let nlb = find_nlb(account, required(request, "LoadBalancerArn")?, Store::shown)?;
        found.extend(
            nlb.listeners
                .keys()
                .map(|port| Described::new(account, &nlb, *port)),
        );
    }
    found.sort_by(|a, b| a.listener.arn.cmp(&b.listener.arn));
    let arn = |it: &Described| it.listener.arn.clone();
    page(account, request, "Listeners", found, arn, |xml, it| {
        it.write(xml)
    })
}

fn duplicate() -> ApiError {
    let message = "A listener already exists on this port for this load balancer";
    ApiError::bad("DuplicateListener", message)
}

/// Sets what the request gives. A listener that is no longer TLS loses what TLS needed.
fn apply(
    account: &Account,
    request: &Request,
    nlb: &Nlb,
    listener: &mut Listener,
) -> Result<(), ApiError> {
    if let Some(protocol) = request.param("Protocol") {
        listener.protocol = protocol.into();
    }
    let fitting: &[&str] = match listener.protocol.as_str() {
        "TCP" => &["TCP", "TCP_UDP"],
        "TLS" => &["TCP", "TLS"],
        "UDP" => &["UDP", "TCP_UDP"],
        "TCP_UDP" => &["TCP_UDP"],
        other => {
            return Err(invalid(format!(
                "Listener protocol '{other}' is not supported"
            )));
        }
    };
    apply_tls(request, listener)?;

    if let Some(kind) = request.param(&format!("{ACTION}.Type")) {
        if kind != "forward" {
            let message = format!("The action type '{kind}' is not valid");
            return Err(ApiError::bad("InvalidLoadBalancerAction", message));
        }
        let nested = format!("{ACTION}.ForwardConfig.TargetGroups.member.1.TargetGroupArn");
        let arn = match request.param(&nested) {
            Some(arn) => arn,
            None => required(request, &format!("{ACTION}.TargetGroupArn"))?,
        };
        listener.target_group = find_group(account, arn, Store::known)?.name;
    }
    let Some(group) = account.stores.target_groups.get(&listener.target_group) else {
        return Err(super::no_such_group(&listener.target_group));
    };
    if group.vpc_id != nlb.vpc_id {
        return Err(misconfigured(request, "The target group is in another VPC"));
    }
    if !fitting.contains(&group.protocol.as_str()) {
        let message = "The listener and the target group have incompatible protocols";
        return Err(ApiError::bad("IncompatibleProtocols", message));
    }
    if owner(account, &group.name).is_some_and(|other| other.name != nlb.name) {
        let message = "A target group cannot be associated with more than one load balancer";
        return Err(ApiError::bad("TargetGroupAssociationLimit", message));
    }
    Ok(())
}

fn apply_tls(request: &Request, listener: &mut Listener) -> Result<(), ApiError> {
    let certificate = request.param("Certificates.member.1.CertificateArn");
    let (policy, alpn) = (
        request.param("SslPolicy"),
        request.param("AlpnPolicy.member.1"),
    );
    if listener.protocol != "TLS" {
        if certificate.or(policy).or(alpn).is_some() {
            let protocol = &listener.protocol;
            return Err(invalid(format!(
                "TLS settings cannot be given for {protocol} listeners"
            )));
        }
        listener.extra_certificates.clear();
        (
            listener.certificate,
            listener.ssl_policy,
            listener.alpn_policy,
        ) = (None, None, None);
        return Ok(());
    }
    certificate.map(check_certificate).transpose()?;
    if let Some(name) = policy.filter(|name| !is_tls_policy(name)) {
        let message = format!("SSL policy '{name}' not found");
        return Err(ApiError::bad("SSLPolicyNotFound", message));
    }
    for (given, setting) in [
        (certificate, &mut listener.certificate),
        (policy, &mut listener.ssl_policy),
        (alpn, &mut listener.alpn_policy),
    ] {
        *setting = given.map(String::from).or(setting.take());
    }
    (listener.ssl_policy).get_or_insert(DEFAULT_TLS_POLICY.into());
    match listener.certificate {
        Some(_) => Ok(()),
        None => Err(invalid("A certificate must be specified for TLS listeners")),
    }
}

fn save(account: &mut Account, nlb: Nlb, port: u16) -> Result<Reply, ApiError> {
    targets::check_quotas(account, &nlb, None)?;
    let reply = reply(account, &nlb, port);
    account.write(nlb);
    Ok(reply)
}

fn reply(account: &Account, nlb: &Nlb, port: u16) -> Reply {
    let described = Described::new(account, nlb, port);
    Reply::new(1, move |xml| {
        xml.members("Listeners", [described], |xml, it| it.write(xml))
    })
}

struct Described {
    listener: Listener,
    port: u16,
    nlb_arn: String,
    group_arn: String,
}

impl Described {
    fn new(account: &Account, nlb: &Nlb, port: u16) -> Self {
        let listener = nlb.listeners[&port].clone();
        let (groups, name) = (&account.stores.target_groups, &listener.target_group);
        let group = groups.get(name).or(groups.shown(name));
        Self {
            group_arn: group.map(|it| it.arn.clone()).unwrap_or_default(),
            listener,
            port,
            nlb_arn: nlb.arn.clone(),
        }
    }

    /// Only the default certificate is shown.
    fn write(&self, xml: &mut Xml) {
        let listener = &self.listener;
        xml.text("ListenerArn", &listener.arn);
        xml.text("LoadBalancerArn", &self.nlb_arn);
        xml.value("Port", self.port);
        xml.text("Protocol", &listener.protocol);
        xml.optional("SslPolicy", listener.ssl_policy.as_ref());
        if let Some(arn) = &listener.certificate {
            xml.members("Certificates", [arn], |xml, arn| {
                xml.text("CertificateArn", arn)
            });
        }
        if let Some(policy) = &listener.alpn_policy {
            xml.texts("AlpnPolicy", [policy]);
        }
        xml.members("DefaultActions", [&self.group_arn], |xml, arn| {
            xml.text("Type", "forward");
            xml.text("TargetGroupArn", arn);
            xml.element("ForwardConfig", |xml| {
                xml.members("TargetGroups", [arn], |xml, arn| {
                    xml.text("TargetGroupArn", arn)
                });
            });
        });
    }
}
