//! Target groups and their health checks.

use std::collections::HashMap;

use super::{attributes, find_group, find_nlb, new_arn, no_such_group, owner};
use crate::account::Account;
use crate::api::elb::{
    check_quota, empty, invalid, misconfigured, new_name, number, page, port, required, tags,
    within,
};
use crate::api::{ApiError, Reply};
use crate::store::Store;
use crate::xml::Xml;
use crate::{HealthCheck, Request, TargetGroup};

const MAX_NAMED: usize = 20;

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let name = new_name(request, "Name")?;
    let (protocol, port) = (required(request, "Protocol")?, port(request, "Port")?);
    if !["TCP", "TLS", "UDP", "TCP_UDP"].contains(&protocol) {
        return Err(invalid(format!("Protocol '{protocol}' is not supported")));
    }
    if request
        .param("TargetType")
        .is_some_and(|it| it != "instance")
    {
        return Err(invalid("The simulator has only the target type 'instance'"));
    }
    let vpc_id = required(request, "VpcId")?;
    let interval = number(request, "HealthCheckIntervalSeconds", 5..=300)?.unwrap_or(30);
    let is_http = request.param("HealthCheckProtocol") == Some("HTTP");
    let mut health_check = HealthCheck {
        protocol: "TCP".into(),
        port: None,
        path: None,
        interval,
        timeout: interval.min(if is_http { 6 } else { 10 }),
        healthy: 5,
        unhealthy: 2,
        success_codes: None,
    };
    apply_health(request, &mut health_check)?;
    let tags = tags::given(request)?;

    if let Some(old) = account.stores.target_groups.get(name) {
        if (&*old.protocol, old.port, &*old.vpc_id, &old.health_check)
            == (protocol, port, vpc_id, &health_check)
        {
            return Ok(reply(account, TargetGroup::clone(old)));
        }
        let message = format!("A target group named '{name}' exists, with different settings");
        return Err(ApiError::bad("DuplicateTargetGroupName", message));
    }
    let count = account.stores.target_groups.all().count() + 1;
    let quota = account.settings.quotas.target_groups;
    check_quota(count, quota, "TooManyTargetGroups", "target groups")?;
    let serial = account.next_serial();
    let group = TargetGroup {
        name: name.into(),
        arn: new_arn(account, &format!("targetgroup/{name}"), serial),
        vpc_id: vpc_id.into(),
        protocol: protocol.into(),
        port,
        health_check,
        targets: Default::default(),
        attributes: attributes::of_new_group(protocol),
        tags,
        drains: Default::default(),
    };
    account.write(group.clone());
    Ok(reply(account, group))
}

pub(super) fn modify(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut group = find_group(account, required(request, "TargetGroupArn")?, Store::known)?;
    apply_health(request, &mut group.health_check)?;
    account.write(group.clone());
    Ok(reply(account, group))
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let group = match find_group(account, required(request, "TargetGroupArn")?, Store::get) {
        Err(error) if error.code == "TargetGroupNotFound" => return Ok(empty()),
        found => found?,
    };
    if owner(account, &group.name).is_some() || account.is_held(&group.name) {
        let arn = group.arn;
        let message = format!("Target group '{arn}' is currently in use by a listener or a rule");
        return Err(ApiError::bad("ResourceInUse", message));
    }
    account.erase::<TargetGroup>(&group.name);
    Ok(empty())
}

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let stores = &account.stores;
    let mut names = Vec::from_iter(request.members("Names").into_iter().map(String::from));
    if let Some(name) = names
        .iter()
        .find(|it| stores.target_groups.shown(it).is_none())
    {
        return Err(no_such_group(name));
    }
    for arn in request.members("TargetGroupArns") {
        names.push(find_group(account, arn, Store::shown)?.name);
    }
    if names.len() > MAX_NAMED {
        return Err(invalid(format!("At most {MAX_NAMED} can be named")));
    }
    let of = request.param("LoadBalancerArn");
    let of = (of.map(|arn| find_nlb(account, arn, Store::shown))).transpose()?;
    let mut owners = HashMap::new();
    for nlb in stores.nlbs.all_shown() {
        owners.extend(
            nlb.listeners
                .values()
                .map(|it| (&it.target_group, &nlb.arn)),
        );
    }
    let matching = (stores.target_groups.all_shown())
        .filter(|it| names.is_empty() || names.contains(&it.name))
        .filter(|it| of.as_ref().is_none_or(|nlb| nlb.forwards_to(&it.name)))
        .map(|it| (it.clone(), owners.get(&it.name).copied().cloned()));
    page(
        account,
        request,
        "TargetGroups",
        matching,
        |(group, _)| group.name.clone(),
        |xml, (group, owner)| write(xml, &group, owner.as_ref()),
    )
}

/// Sets what the request gives. A check that becomes TCP loses its path and success codes.
fn apply_health(request: &Request, check: &mut HealthCheck) -> Result<(), ApiError> {
    if let Some(protocol) = request.param("HealthCheckProtocol") {
        check.protocol = protocol.into();
    }
    match request.param("HealthCheckPort") {
        Some("traffic-port") => check.port = None,
        Some(port) => check.port = Some(within("HealthCheckPort", port, 1..=u16::MAX)?),
        None => {}
    }
    for (name, allowed, setting) in [
        ("HealthCheckIntervalSeconds", 5..=300, &mut check.interval),
        ("HealthCheckTimeoutSeconds", 2..=120, &mut check.timeout),
        ("HealthyThresholdCount", 2..=10, &mut check.healthy),
        ("UnhealthyThresholdCount", 2..=10, &mut check.unhealthy),
    ] {
        *setting = number(request, name, allowed)?.unwrap_or(*setting);
    }
    if check.timeout > check.interval {
        return Err(invalid(
            "The health check's timeout must not exceed its interval",
        ));
    }
    let (path, codes) = (
        request.param("HealthCheckPath"),
        request.param("Matcher.HttpCode"),
    );
    match check.protocol.as_str() {
        "TCP" if path.or(codes).is_some() => {
            let message = "Paths and matchers are not supported for TCP health checks";
            return Err(misconfigured(request, message));
        }
        "TCP" => (check.path, check.success_codes) = (None, None),
        "HTTP" | "HTTPS" if path.is_some_and(|it| !it.starts_with('/')) => {
            return Err(invalid("The health check's path must begin with '/'"));
        }
        "HTTP" | "HTTPS" => {
            check.path = Some(path.or(check.path.as_deref()).unwrap_or("/").into());
            let codes = codes.or(check.success_codes.as_deref());
            check.success_codes = Some(codes.unwrap_or("200-399").into());
        }
        other => {
            return Err(invalid(format!(
                "Health check protocol '{other}' is not supported"
            )));
        }
    }
    Ok(())
}

fn reply(account: &Account, group: TargetGroup) -> Reply {
    let owner = owner(account, &group.name).map(|nlb| nlb.arn.clone());
    Reply::new(1, move |xml| {
        xml.members("TargetGroups", [group], |xml, it| {
            write(xml, &it, owner.as_ref())
        });
    })
}

fn write(xml: &mut Xml, group: &TargetGroup, owner: Option<&String>) {
    let check = &group.health_check;
    xml.text("TargetGroupArn", &group.arn);
    xml.text("TargetGroupName", &group.name);
    xml.text("Protocol", &group.protocol);
    xml.value("Port", group.port);
    xml.text("VpcId", &group.vpc_id);
    xml.text("TargetType", "instance");
    xml.text("IpAddressType", "ipv4");
    xml.texts("LoadBalancerArns", owner);
    xml.value("HealthCheckEnabled", true);
    xml.text("HealthCheckProtocol", &check.protocol);
    match check.port {
        Some(port) => xml.value("HealthCheckPort", port),
        None => xml.text("HealthCheckPort", "traffic-port"),
    }
    xml.optional("HealthCheckPath", check.path.as_ref());
    xml.value("HealthCheckIntervalSeconds", check.interval);
    xml.value("HealthCheckTimeoutSeconds", check.timeout);
    xml.value("HealthyThresholdCount", check.healthy);
    xml.value("UnhealthyThresholdCount", check.unhealthy);
    if let Some(codes) = &check.success_codes {
        xml.element("Matcher", |xml| xml.text("HttpCode", codes));
    }
}
