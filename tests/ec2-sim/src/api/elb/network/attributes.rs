//! The attributes of Network load balancers and of target groups.

use super::{find_group, find_nlb};
use crate::account::Account;
use crate::api::elb::{invalid, misconfigured, required};
use crate::api::{ApiError, Reply};
use crate::balancer::is_on;
use crate::store::Store;
use crate::{Request, Tags};

pub(super) fn of_new_nlb() -> Tags {
    let defaults = [
        ("access_logs.s3.bucket", ""),
        ("access_logs.s3.enabled", "false"),
        ("access_logs.s3.prefix", ""),
        ("deletion_protection.enabled", "false"),
        ("dns_record.client_routing_policy", "any_availability_zone"),
        ("load_balancing.cross_zone.enabled", "false"),
        ("zonal_shift.config.enabled", "false"),
    ];
    defaults
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

pub(super) fn of_new_group(protocol: &str) -> Tags {
    let has_udp = protocol.ends_with("UDP").to_string();
    let defaults = [
        (
            "deregistration_delay.connection_termination.enabled",
            &*has_udp,
        ),
        ("deregistration_delay.timeout_seconds", "300"),
        (
            "load_balancing.cross_zone.enabled",
            "use_load_balancer_configuration",
        ),
        ("preserve_client_ip.enabled", "true"),
        ("proxy_protocol_v2.enabled", "false"),
        ("stickiness.enabled", "false"),
        ("stickiness.type", "source_ip"),
    ];
    defaults
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

pub(super) fn describe_of_nlb(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let nlb = find_nlb(account, required(request, "LoadBalancerArn")?, Store::shown)?;
    Ok(reply(nlb.attributes))
}

pub(super) fn describe_of_group(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    let group = find_group(account, required(request, "TargetGroupArn")?, Store::shown)?;
    Ok(reply(group.attributes))
}

pub(super) fn modify_of_nlb(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut nlb = find_nlb(account, required(request, "LoadBalancerArn")?, Store::known)?;
    apply(request, &mut nlb.attributes)?;
    let bucket = nlb.attributes.get("access_logs.s3.bucket");
    if is_on(&nlb.attributes, "access_logs.s3.enabled") && bucket.is_none_or(String::is_empty) {
        return Err(invalid(
            "The value of 'access_logs.s3.bucket' cannot be empty",
        ));
    }
    let reply = reply(nlb.attributes.clone());
    account.write(nlb);
    Ok(reply)
}

pub(super) fn modify_of_group(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut group = find_group(account, required(request, "TargetGroupArn")?, Store::known)?;
    apply(request, &mut group.attributes)?;
    if group.protocol.ends_with("UDP") && !is_on(&group.attributes, "preserve_client_ip.enabled") {
        let message = "Client IP preservation cannot be disabled for UDP target groups";
        return Err(misconfigured(request, message));
    }
    let reply = reply(group.attributes.clone());
    account.write(group);
    Ok(reply)
}

/// Only keys that are there already can be set, and a boolean stays one.
fn apply(request: &Request, attributes: &mut Tags) -> Result<(), ApiError> {
    required(request, "Attributes.member.1.Key")?;
    for (key, value) in request.pairs("Attributes.member", "Key", "Value") {
        let old = attributes.get_mut(key);
        let old = old.ok_or_else(|| invalid(format!("Attribute key '{key}' is not recognized")))?;
        if old.parse::<bool>().is_ok() && value.parse::<bool>().is_err() {
            return Err(invalid(format!(
                "The value of '{key}' must be 'true' or 'false'"
            )));
        }
        *old = value.into();
    }
    Ok(())
}

fn reply(attributes: Tags) -> Reply {
    Reply::new(0, move |xml| xml.pairs("Attributes", &attributes))
}
