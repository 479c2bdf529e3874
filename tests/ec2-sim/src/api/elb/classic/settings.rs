//! The health check and the attributes of a Classic load balancer.

use super::{named, shown};
use crate::account::Account;
use crate::api::elb::{invalid, misconfigured, required, within};
use crate::api::{ApiError, Reply};
use crate::balancer::is_on;
use crate::xml::Xml;
use crate::{HealthCheck, Request, Tags};

const SECTIONS: [&str; 4] = [
    "AccessLog",
    "ConnectionDraining",
    "ConnectionSettings",
    "CrossZoneLoadBalancing",
];

pub(super) fn default_health_check(port: u16) -> HealthCheck {
    HealthCheck {
        protocol: "TCP".into(),
        port: Some(port),
        path: None,
        interval: 30,
        timeout: 5,
        healthy: 10,
        unhealthy: 2,
        success_codes: None,
    }
}

pub(super) fn configure_health_check(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let target = required(request, "HealthCheck.Target")?;
    let bad_target = || invalid(format!("HealthCheck Target '{target}' is not valid"));
    let (protocol, rest) = target.split_once(':').ok_or_else(bad_target)?;
    let (port, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match (protocol.to_uppercase().as_str(), path.is_empty()) {
        ("TCP" | "SSL", true) | ("HTTP" | "HTTPS", false) => {}
        _ => return Err(bad_target()),
    }
    let field = |name: &str, allowed| {
        within(
            name,
            required(request, &format!("HealthCheck.{name}"))?,
            allowed,
        )
    };
    let check = HealthCheck {
        protocol: protocol.into(),
        port: Some(within("Target", port, 1..=u16::MAX)?),
        path: (!path.is_empty()).then(|| path.into()),
        interval: field("Interval", 5..=300)?,
        timeout: field("Timeout", 2..=60)?,
        healthy: field("HealthyThreshold", 2..=10)?,
        unhealthy: field("UnhealthyThreshold", 2..=10)?,
        success_codes: None,
    };
    if check.timeout >= check.interval {
        return Err(invalid("HealthCheck timeout must be less than interval"));
    }
    classic.health_check = check.clone();
    account.write(classic);
    Ok(Reply::new(0, move |xml| write_health_check(xml, &check)))
}

pub(super) fn write_health_check(xml: &mut Xml, check: &HealthCheck) {
    let (port, path) = (check.port.unwrap_or(0), check.path.as_deref().unwrap_or(""));
    xml.element("HealthCheck", |xml| {
        xml.text("Target", &format!("{}:{port}{path}", check.protocol));
        xml.value("Interval", check.interval);
        xml.value("Timeout", check.timeout);
        xml.value("HealthyThreshold", check.healthy);
        xml.value("UnhealthyThreshold", check.unhealthy);
    });
}

pub(super) fn default_attributes() -> Tags {
    let defaults = [
        ("AccessLog.Enabled", "false"),
        ("ConnectionDraining.Enabled", "false"),
        ("ConnectionDraining.Timeout", "300"),
        ("ConnectionSettings.IdleTimeout", "60"),
        ("CrossZoneLoadBalancing.Enabled", "false"),
        ("elb.http.desyncmitigationmode", "defensive"),
    ];
    defaults
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

pub(super) fn describe_attributes(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    let classic = shown(account, required(request, "LoadBalancerName")?)?;
    Ok(Reply::new(0, move |xml| {
        write_attributes(xml, &classic.attributes)
    }))
}

/// What the request leaves out stays as it is.
pub(super) fn modify_attributes(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let attributes = &mut classic.attributes;
    for (name, value) in &request.params {
        let Some(key) = name.strip_prefix("LoadBalancerAttributes.") else {
            continue;
        };
        match key {
            "ConnectionDraining.Timeout" => _ = within(key, value, 1..=3600)?,
            "ConnectionSettings.IdleTimeout" => _ = within(key, value, 1..=4000)?,
            "AccessLog.EmitInterval" if value != "5" && value != "60" => {
                return Err(invalid("EmitInterval must be 5 or 60"));
            }
            _ if key.starts_with("AdditionalAttributes") => continue,
            _ => {}
        }
        attributes.insert(key.into(), value.clone());
    }
    let additional = "LoadBalancerAttributes.AdditionalAttributes.member";
    for (key, value) in request.pairs(additional, "Key", "Value") {
        attributes.insert(key.into(), value.into());
    }
    if is_on(attributes, "AccessLog.Enabled") {
        if (attributes.get("AccessLog.S3BucketName")).is_none_or(String::is_empty) {
            return Err(misconfigured(request, "Access logs need a bucket"));
        }
        (attributes.entry("AccessLog.EmitInterval".into())).or_insert("60".into());
    }
    account.write(classic.clone());
    Ok(Reply::new(0, move |xml| {
        xml.text("LoadBalancerName", &classic.name);
        write_attributes(xml, &classic.attributes);
    }))
}

fn write_attributes(xml: &mut Xml, attributes: &Tags) {
    xml.element("LoadBalancerAttributes", |xml| {
        for section in SECTIONS {
            xml.element(section, |xml| {
                for (key, value) in attributes {
                    if let Some((_, field)) = key.split_once('.').filter(|it| it.0 == section) {
                        xml.text(field, value);
                    }
                }
            });
        }
        let additional = attributes.iter().filter(|(key, _)| key.starts_with("elb."));
        xml.pairs("AdditionalAttributes", additional);
    });
}
