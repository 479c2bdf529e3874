//! What a Service and the cloud-config ask for, checked and with its defaults. No I/O.

mod health;
mod ports;

use std::{collections::BTreeSet, net::Ipv4Addr};

use bulkhead_proto::v1::{LoadBalancerProblem, LoadBalancerSpec};
use ipnet::{IpNet, Ipv4Net};

use super::{
    annotations::{self as key, Annotations, pairs, quote},
    model::{Attributes, Health, Kind, Pairs, Port},
};
use crate::config::BalancingConfig;

pub(super) const RANGES: &str = "spec.loadBalancerSourceRanges";
const CLIENT_IP: &str = "preserve_client_ip.enabled";
const PROXY_V2: &str = "proxy_protocol_v2.enabled";

/// With `errors`, the rest is not to be acted on.
#[derive(Debug)]
pub(super) struct Wish {
    pub kind: Kind,
    pub internal: bool,
    /// IDs and names. Empty asks for discovery.
    pub subnets: Vec<String>,
    /// The user's.
    pub tags: Pairs,
    /// Security groups in place of its own, and besides.
    pub groups: Vec<String>,
    pub extra_groups: Vec<String>,
    pub ranges: BTreeSet<Ipv4Net>,
    pub ports: Vec<Port>,
    pub tls_policy: Option<String>,
    pub health: Health,
    pub proxy_protocol: bool,
    pub attributes: Attributes,
    pub allocations: Vec<String>,
    pub private_addresses: Vec<Ipv4Addr>,
    pub target_attributes: Pairs,
    pub errors: Vec<LoadBalancerProblem>,
    pub warnings: Vec<LoadBalancerProblem>,
}

impl Wish {
    pub fn new(spec: &LoadBalancerSpec, config: &BalancingConfig) -> Self {
        let mut reader = Annotations::new(spec);
        let from = &mut reader;
        check_the_rest(from, config);
        let ports = ports::read(from);
        let groups = groups(from, config);
        Self {
            kind: from.kind,
            internal: internal(from),
            subnets: subnets(from),
            tags: pairs(spec, key::TAGS),
            extra_groups: from.list(key::EXTRA_GROUPS),
            ranges: ranges(from, &groups),
            groups,
            tls_policy: from.text(key::TLS_POLICY).map(|it| it.trim().to_owned()),
            health: health::read(from, config, &ports),
            proxy_protocol: proxy_protocol(from),
            attributes: attributes(from),
            allocations: from.list(key::ALLOCATIONS),
            private_addresses: private_addresses(from),
            target_attributes: target_attributes(from, &ports),
            ports,
            errors: reader.errors,
            warnings: reader.warnings,
        }
    }

    pub fn has_port(&self, port: i32) -> bool {
        self.ports.iter().any(|it| it.port == port)
    }

    pub fn named_groups(&self) -> BTreeSet<String> {
        (self.groups.iter().chain(&self.extra_groups).cloned()).collect()
    }
}

fn check_the_rest(from: &mut Annotations, config: &BalancingConfig) {
    let spec = from.spec;
    from.report_unused();
    let network_faults = config.network_faults.iter();
    let network_faults = network_faults.filter(|_| key::kind(spec) == Kind::Network);
    for fault in config.faults.iter().chain(network_faults) {
        from.refuse("the provider's cloud-config", fault);
    }
    if let Some(other) = from
        .text(key::TYPE)
        .filter(|it| !["nlb", "elb", "clb"].contains(it))
    {
        let why = "is not nlb, external or nlb-ip, so it means a Classic load balancer";
        from.warn(key::TYPE, format!("{} {why}", quote(other)));
    }
    if !matches!(&*spec.session_affinity, "" | "None") {
        from.refuse("spec.sessionAffinity", "only None is supported on AWS");
    }
    if !spec.requested_ip.is_empty() {
        let why = format!("AWS cannot use it. An NLB takes {}", key::ALLOCATIONS);
        from.refuse("spec.loadBalancerIP", why);
    }
    if spec.ip_families.iter().any(|family| family == "IPv6") {
        from.warn("spec.ipFamilies", "load balancers are made for IPv4 only");
    }
}

fn internal(from: &mut Annotations) -> bool {
    let Some(text) = from.text(key::INTERNAL).filter(|text| *text != "false") else {
        return false;
    };
    if ["false", "no", "off", "0", ""].contains(&&*text.trim().to_lowercase()) {
        let why = "means internal, as does anything but \"false\" in lower case";
        from.warn(key::INTERNAL, format!("{} {why}", quote(text)));
    }
    true
}

fn subnets(from: &mut Annotations) -> Vec<String> {
    let subnets = from.list(key::SUBNETS);
    if subnets.is_empty() && from.has(key::SUBNETS) {
        from.refuse(key::SUBNETS, "is empty; list IDs or names, or remove it");
    }
    subnets
}

fn groups(from: &mut Annotations, config: &BalancingConfig) -> Vec<String> {
    let groups = from.list(key::GROUPS);
    match from.kind {
        Kind::Classic if groups.is_empty() => Vec::from_iter(config.classic_group.clone()),
        Kind::Network if !groups.is_empty() && !config.network_groups => {
            let why = "has no effect on an NLB unless the cloud-config has \
                       NLBSecurityGroupMode = Managed";
            from.warn(key::GROUPS, why);
            Vec::new()
        }
        _ => groups,
    }
}

fn ranges(from: &mut Annotations, groups: &[String]) -> BTreeSet<Ipv4Net> {
    let given = &from.spec.source_ranges;
    let (mut ranges, mut has_ipv6) = (BTreeSet::new(), false);
    for text in given {
        match text.trim().parse() {
            Ok(IpNet::V4(range)) => drop(ranges.insert(range.trunc())),
            Ok(IpNet::V6(_)) => has_ipv6 = true,
            Err(_) => from.refuse(RANGES, format!("{} is not a CIDR", quote(text))),
        }
    }
    match (has_ipv6, ranges.is_empty()) {
        (true, true) => from.refuse(RANGES, "has no IPv4 range, so no client could connect"),
        (true, false) => from.warn(RANGES, "its IPv6 ranges have no effect"),
        (false, _) => {}
    }
    if given.is_empty() {
        ranges.insert(Ipv4Net::default());
    }
    if from.kind == Kind::Classic && !groups.is_empty() && !ranges.contains(&Ipv4Net::default()) {
        let why = "has no effect, since the load balancer has your security groups in place of \
                   its own. Put the ranges in those";
        from.warn(RANGES, why);
    }
    ranges
}

fn proxy_protocol(from: &mut Annotations) -> bool {
    let text = from.text(key::PROXY_PROTOCOL);
    if let Some(other) = text.filter(|text| text.trim() != "*") {
        from.refuse(
            key::PROXY_PROTOCOL,
            format!("{} is not \"*\"", quote(other)),
        );
    }
    text.is_some()
}

fn attributes(from: &mut Annotations) -> Attributes {
    // Without its annotation, an NLB's is emptied and a Classic one's is left.
    let unset = (from.kind == Kind::Network).then_some("");
    let wanted = Attributes {
        cross_zone: from.flag(key::CROSS_ZONE),
        log: from.flag(key::LOG),
        log_bucket: from.text(key::LOG_BUCKET).or(unset).map(str::to_owned),
        log_prefix: from.text(key::LOG_PREFIX).or(unset).map(str::to_owned),
        log_interval: from.number(key::LOG_INTERVAL, 0..=60),
        draining: from.flag(key::DRAINING),
        draining_timeout: from.number(key::DRAINING_TIMEOUT, 0..=3600),
        idle_timeout: from.number(key::IDLE_TIMEOUT, 1..=4000).unwrap_or(60),
    };
    if wanted.log && wanted.log_interval.is_some_and(|it| it != 5 && it != 60) {
        from.refuse(key::LOG_INTERVAL, "must be 5 or 60");
    }
    if wanted.draining && wanted.draining_timeout == Some(0) {
        from.refuse(key::DRAINING_TIMEOUT, "must be at least 1");
    }
    wanted
}

fn private_addresses(from: &mut Annotations) -> Vec<Ipv4Addr> {
    let mut addresses = Vec::new();
    for text in from.list(key::PRIVATE_ADDRESSES) {
        match text.parse() {
            Ok(address) => addresses.push(address),
            Err(_) => {
                let why = format!("{} is not an IPv4 address", quote(&text));
                from.refuse(key::PRIVATE_ADDRESSES, why);
            }
        }
    }
    addresses
}

fn target_attributes(from: &mut Annotations, ports: &[Port]) -> Pairs {
    let given = from.text(key::TARGET_ATTRIBUTES);
    let given = given.map_or(Pairs::new(), |_| pairs(from.spec, key::TARGET_ATTRIBUTES));
    let has_udp = ports.iter().any(|port| port.protocol == "UDP");
    for (name, value) in &given {
        let why = match (&**name, &**value) {
            (CLIENT_IP, "false") if has_udp => format!("{CLIENT_IP} cannot be false for UDP"),
            (CLIENT_IP | PROXY_V2, "true" | "false") => continue,
            (CLIENT_IP | PROXY_V2, _) => format!("{} is not true or false", quote(value)),
            _ => format!("{} is neither {CLIENT_IP} nor {PROXY_V2}", quote(name)),
        };
        from.refuse(key::TARGET_ATTRIBUTES, why);
    }
    given
}

#[cfg(test)]
mod tests;
