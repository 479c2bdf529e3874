//! Authorising and revoking ingress. A request changes all of its rules or none.

use std::collections::BTreeMap;

use ipnet::{Ipv4Net, Ipv6Net};

use super::{ApiError, Reply, groups, required};
use crate::account::Account;
use crate::{Request, Rule};

pub(super) fn authorize(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut group = groups::named(account, required(request, "GroupId")?)?;
    for (rule, description) in given_rules(request)? {
        if rule.source.starts_with("sg-") {
            groups::named(account, &rule.source)?;
        }
        groups::check_text("rule description", &description)?;
        if group.ingress.contains_key(&rule) {
            let message = format!("the specified rule \"{}\" already exists", words(&rule));
            return Err(ApiError::bad("InvalidPermission.Duplicate", message));
        }
        group.ingress.insert(rule, description);
    }
    // Each IP family has the quota to itself, and a group as the source counts for both.
    for other_family in ["cidrIp", "cidrIpv6"] {
        let rules = group.ingress.keys();
        let counted = rules.filter(|rule| groups::field_of(&rule.source) != other_family);
        if counted.count() > account.settings.quotas.rules {
            let message = "The maximum number of rules per security group has been reached.";
            return Err(ApiError::bad("RulesPerSecurityGroupLimitExceeded", message));
        }
    }
    account.write(group);
    Ok(Reply::done())
}

pub(super) fn revoke(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut group = groups::named(account, required(request, "GroupId")?)?;
    for rule in given_rules(request)?.keys() {
        if group.ingress.remove(rule).is_none() {
            let message = "The specified rule does not exist in this security group.";
            return Err(ApiError::bad("InvalidPermission.NotFound", message));
        }
    }
    account.write(group);
    Ok(Reply::done())
}

fn words(rule: &Rule) -> String {
    let (protocol, from, to) = (rule.protocol.to_uppercase(), rule.from, rule.to);
    let peer = &rule.source;
    format!("peer: {peer}, {protocol}, from port: {from}, to port: {to}, ALLOW")
}

fn given_rules(request: &Request) -> Result<BTreeMap<Rule, String>, ApiError> {
    let mut rules = BTreeMap::new();
    for permission in request.structures("IpPermissions") {
        let (protocol, from, to) = protocol_and_ports(request, &permission)?;
        for (list, field) in [
            ("Groups", "GroupId"),
            ("IpRanges", "CidrIp"),
            ("Ipv6Ranges", "CidrIpv6"),
            ("PrefixListIds", "PrefixListId"),
        ] {
            for entry in request.structures(&format!("{permission}.{list}")) {
                let source = canonical(field, required(request, &format!("{entry}.{field}"))?)?;
                let description = request.param(&format!("{entry}.Description"));
                let description = description.unwrap_or_default().to_owned();
                let rule = Rule::new(protocol, from, to, &source);
                if rules.insert(rule, description).is_some() {
                    let message = "The same permission must not appear multiple times";
                    return Err(ApiError::invalid_value(message));
                }
            }
        }
    }
    if rules.is_empty() {
        return Err(ApiError::missing("ipPermissions"));
    }
    Ok(rules)
}

fn protocol_and_ports(request: &Request, at: &str) -> Result<(&'static str, i32, i32), ApiError> {
    let given = required(request, &format!("{at}.IpProtocol"))?;
    let (protocol, allowed) = match given.to_lowercase().as_str() {
        "-1" => return Ok(("-1", -1, -1)),
        "tcp" | "6" => ("tcp", 0..=65535),
        "udp" | "17" => ("udp", 0..=65535),
        "icmp" | "1" => ("icmp", -1..=255),
        "icmpv6" | "58" => ("icmpv6", -1..=255),
        _ => {
            let message = format!("Invalid value '{given}' for IP protocol. Unknown protocol.");
            return Err(ApiError::invalid_value(message));
        }
    };
    let port = |name: &str| {
        let port = request.param(&format!("{at}.{name}"));
        (port.and_then(|it| it.parse::<i32>().ok()))
            .filter(|it| allowed.contains(it))
            .ok_or_else(|| ApiError::invalid_value(format!("Invalid value for {name}")))
    };
    Ok((protocol, port("FromPort")?, port("ToPort")?))
}

/// A CIDR loses its host bits.
fn canonical(field: &str, source: &str) -> Result<String, ApiError> {
    let parsed = match field {
        "CidrIp" => source.parse().map(|it: Ipv4Net| it.trunc().to_string()),
        "CidrIpv6" => source.parse().map(|it: Ipv6Net| it.trunc().to_string()),
        _ => Ok(source.into()),
    };
    parsed.map_err(|_| ApiError::invalid_value(format!("CIDR block {source} is malformed")))
}
