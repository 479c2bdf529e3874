//! Network load balancers themselves, with their subnets and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Instant;

use ipnet::Ipv4Net;

use super::{attributes, find_nlb, new_arn, no_such_nlb};
use crate::account::{Account, scrambled};
use crate::api::elb::{
    CREATED_TIME, check_quota, domain, empty, invalid, is_internal, misconfigured, new_name, page,
    placement, required, scheme, tags,
};
use crate::api::{ApiError, Reply};
use crate::balancer::is_on;
use crate::store::Store;
use crate::xml::Xml;
use crate::{ELASTIC_IPS, Mapping, Nlb, Request};

const MAX_NAMED: usize = 20;

type Mappings = BTreeMap<String, Mapping>;

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let name = new_name(request, "Name")?;
    if request.param("Type") != Some("network") {
        return Err(invalid("The simulator has only the type 'network'"));
    }
    let internal = is_internal(request)?;
    let (vpc_id, subnets) = given_subnets(account, request, name, internal, &Mappings::new())?;
    let security_groups = placement::given_groups(account, request, &vpc_id)?;
    let tags = tags::given(request)?;
    let (nlb, state) = match account.stores.nlbs.get(name) {
        Some(old)
            if (old.internal, &old.subnets) == (internal, &subnets)
                && BTreeSet::from_iter(&old.security_groups)
                    == BTreeSet::from_iter(&security_groups) =>
        {
            (Nlb::clone(old), old.shown_state().to_owned())
        }
        Some(_) => {
            let message = format!("A load balancer named '{name}' exists, with different settings");
            return Err(ApiError::bad("DuplicateLoadBalancerName", message));
        }
        None => {
            let count = account.stores.nlbs.all().count() + 1;
            let quota = account.settings.quotas.nlbs;
            check_quota(count, quota, "TooManyLoadBalancers", "load balancers")?;
            let serial = account.next_serial();
            let (id, region) = (scrambled(serial), &account.region);
            let nlb = Nlb {
                name: name.into(),
                arn: new_arn(account, &format!("loadbalancer/net/{name}"), serial),
                dns_name: format!("{name}-{id}.elb.{region}.{}", domain(region)),
                vpc_id,
                internal,
                state: "active".into(),
                ip_address_type: request.param("IpAddressType").unwrap_or("ipv4").into(),
                subnets,
                security_groups,
                listeners: BTreeMap::new(),
                attributes: attributes::of_new_nlb(),
                tags,
                serial,
                provisioned_at: Some(Instant::now() + account.settings.provisioning_time),
            };
            account.write(nlb.clone());
            (nlb, "provisioning".to_owned())
        }
    };
    let zones = zones(account, &nlb);
    Ok(Reply::new(1, move |xml| {
        xml.members("LoadBalancers", [()], |xml, ()| {
            write(xml, &nlb, &zones, &state)
        });
    }))
}

/// Their VPC, and the subnets. Those in `had` need no free addresses.
fn given_subnets(
    account: &Account,
    request: &Request,
    name: &str,
    internal: bool,
    had: &Mappings,
) -> Result<(String, Mappings), ApiError> {
    let plain = request.members("Subnets").into_iter();
    let mut subnets = Mappings::from_iter(plain.map(|id| (id.into(), Mapping::default())));
    for at in request.structures("SubnetMappings.member") {
        let field = |name| request.param(&format!("{at}.{name}")).map(String::from);
        let mapping = Mapping {
            allocation_id: field("AllocationId"),
            private_ip: field("PrivateIPv4Address"),
        };
        subnets.insert(
            required(request, &format!("{at}.SubnetId"))?.into(),
            mapping,
        );
    }
    let ids = subnets.keys().map(String::as_str);
    let (kept, added): (Vec<_>, Vec<_>) = ids.partition(|id| had.contains_key(*id));
    let vpc_id = placement::check_subnets(account, request, &kept, &added)?;
    for (subnet, mapping) in &subnets {
        if let Some(id) = &mapping.allocation_id {
            if internal {
                return Err(misconfigured(
                    request,
                    "Elastic IPs are not for internal load balancers",
                ));
            }
            check_elastic_ip(account, id, name)?;
        }
        if let Some(ip) = &mapping.private_ip {
            let range = account.stores.subnets.get(subnet);
            let range = range.and_then(|it| it.cidr.parse::<Ipv4Net>().ok());
            let inside = (range.zip(ip.parse::<Ipv4Addr>().ok()))
                .is_some_and(|(range, ip)| range.contains(&ip));
            if !internal || !inside {
                let message = format!("The private address '{ip}' is not valid for {subnet}");
                return Err(invalid(message));
            }
        }
    }
    Ok((vpc_id, subnets))
}

fn elastic_ips(nlb: &Nlb) -> impl Iterator<Item = &String> {
    nlb.subnets.values().flat_map(|it| &it.allocation_id)
}

fn check_elastic_ip(account: &Account, id: &str, taker: &str) -> Result<(), ApiError> {
    if !ELASTIC_IPS.contains(&id) {
        let message = format!("The allocation ID '{id}' does not exist");
        return Err(ApiError::bad("AllocationIdNotFound", message));
    }
    let others = account.stores.nlbs.all().filter(|it| it.name != taker);
    if account.is_held(id) || others.flat_map(|it| elastic_ips(it)).any(|it| it == id) {
        let message = format!("The allocation ID '{id}' is in use");
        return Err(ApiError::bad("ResourceInUse", message));
    }
    Ok(())
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let nlb = match find_nlb(account, required(request, "LoadBalancerArn")?, Store::get) {
        Err(error) if error.code == "LoadBalancerNotFound" => return Ok(empty()),
        found => found?,
    };
    if is_on(&nlb.attributes, "deletion_protection.enabled") {
        let message = format!(
            "Load balancer '{}' cannot be deleted because deletion protection is enabled",
            nlb.arn
        );
        return Err(ApiError::bad("OperationNotPermitted", message));
    }
    account.hold(nlb.listeners.values().map(|it| &it.target_group));
    account.hold(nlb.security_groups.iter().chain(elastic_ips(&nlb)));
    account.erase::<Nlb>(&nlb.name);
    Ok(empty())
}

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut names = Vec::from_iter(request.members("Names").into_iter().map(String::from));
    let nlbs = &account.stores.nlbs;
    if let Some(name) = names.iter().find(|name| nlbs.shown(name).is_none()) {
        return Err(no_such_nlb(name));
    }
    for arn in request.members("LoadBalancerArns") {
        names.push(find_nlb(account, arn, Store::shown)?.name);
    }
    if names.len() > MAX_NAMED {
        return Err(invalid(format!("At most {MAX_NAMED} can be named")));
    }
    let matching = (nlbs.all_shown())
        .filter(|it| names.is_empty() || names.contains(&it.name))
        .map(|it| (it.clone(), zones(account, it), it.shown_state().to_owned()));
    page(
        account,
        request,
        "LoadBalancers",
        matching,
        |(nlb, ..)| nlb.name.clone(),
        |xml, (nlb, zones, state)| write(xml, &nlb, &zones, &state),
    )
}

pub(super) fn set_groups(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut nlb = find_nlb(account, required(request, "LoadBalancerArn")?, Store::known)?;
    let groups = placement::given_groups(account, request, &nlb.vpc_id)?;
    if nlb.security_groups.is_empty() || groups.is_empty() {
        let message =
            "A Network Load Balancer cannot gain its first security group, or lose its last";
        return Err(misconfigured(request, message));
    }
    nlb.security_groups = groups.clone();
    account.write(nlb);
    Ok(Reply::new(0, move |xml| {
        xml.texts("SecurityGroupIds", &groups)
    }))
}

pub(super) fn set_subnets(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut nlb = find_nlb(account, required(request, "LoadBalancerArn")?, Store::known)?;
    let (_, subnets) = given_subnets(account, request, &nlb.name, nlb.internal, &nlb.subnets)?;
    let before = zones(account, &nlb);
    for (id, mapping) in &subnets {
        let changes = match nlb.subnets.get(id) {
            Some(old) => old != mapping,
            None => before.contains(&placement::zone_of(account, id)),
        };
        if changes {
            let message = "A zone's subnet and addresses cannot be changed in one step";
            return Err(misconfigured(request, message));
        }
    }
    nlb.subnets = subnets;
    let zones = zones(account, &nlb);
    account.write(nlb.clone());
    Ok(Reply::new(0, move |xml| write_zones(xml, &nlb, &zones)))
}

/// In the order of its subnets.
pub(super) fn zones(account: &Account, nlb: &Nlb) -> Vec<String> {
    (nlb.subnets.keys().map(|id| placement::zone_of(account, id))).collect()
}

fn write(xml: &mut Xml, nlb: &Nlb, zones: &[String], state: &str) {
    xml.text("LoadBalancerArn", &nlb.arn);
    xml.text("LoadBalancerName", &nlb.name);
    xml.text("DNSName", &nlb.dns_name);
    xml.text("CanonicalHostedZoneId", "Z26RNL4JYFTOTI");
    xml.text("CreatedTime", CREATED_TIME);
    xml.text("Scheme", scheme(nlb.internal));
    xml.text("VpcId", &nlb.vpc_id);
    // None can be created, but a test can put an Application load balancer in the listing.
    match nlb.arn.contains(":loadbalancer/app/") {
        true => xml.text("Type", "application"),
        false => xml.text("Type", "network"),
    }
    xml.text("IpAddressType", &nlb.ip_address_type);
    xml.element("State", |xml| xml.text("Code", state));
    write_zones(xml, nlb, zones);
    if !nlb.security_groups.is_empty() {
        xml.texts("SecurityGroups", &nlb.security_groups);
    }
}

fn write_zones(xml: &mut Xml, nlb: &Nlb, zones: &[String]) {
    let places = nlb.subnets.iter().zip(zones);
    xml.members("AvailabilityZones", places, |xml, ((id, mapping), zone)| {
        xml.text("ZoneName", zone);
        xml.text("SubnetId", id);
        let chosen = (*mapping != Mapping::default()).then_some(mapping);
        xml.members("LoadBalancerAddresses", chosen, |xml, it| {
            xml.optional("AllocationId", it.allocation_id.as_ref());
            xml.optional("PrivateIPv4Address", it.private_ip.as_ref());
        });
    });
}
