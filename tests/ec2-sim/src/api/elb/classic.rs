//! The API of Classic load balancers: the load balancer itself, its subnets, groups and tags.

mod describe;
mod instances;
mod listeners;
mod settings;

use std::collections::BTreeMap;

use super::{
    check_quota, domain, empty, invalid, is_internal, misconfigured, new_name, placement, required,
    required_members, tags,
};
use crate::account::Account;
use crate::api::{Action, ApiError, Reply};
use crate::{Classic, Request};

pub(super) fn action(name: &str) -> Option<Action> {
    Some(match name {
        "AddTags" => add_tags,
        "ApplySecurityGroupsToLoadBalancer" => apply_groups,
        "AttachLoadBalancerToSubnets" => attach_subnets,
        "ConfigureHealthCheck" => settings::configure_health_check,
        "CreateLoadBalancer" => create,
        "CreateLoadBalancerListeners" => listeners::create,
        "CreateLoadBalancerPolicy" => listeners::create_policy,
        "DeleteLoadBalancer" => delete,
        "DeleteLoadBalancerListeners" => listeners::delete,
        "DeregisterInstancesFromLoadBalancer" => instances::deregister,
        "DescribeInstanceHealth" => instances::describe_health,
        "DescribeLoadBalancerAttributes" => settings::describe_attributes,
        "DescribeLoadBalancerPolicies" => describe::policies,
        "DescribeLoadBalancers" => describe::load_balancers,
        "DescribeTags" => describe_tags,
        "DetachLoadBalancerFromSubnets" => detach_subnets,
        "ModifyLoadBalancerAttributes" => settings::modify_attributes,
        "RegisterInstancesWithLoadBalancer" => instances::register,
        "RemoveTags" => remove_tags,
        "SetLoadBalancerListenerSSLCertificate" => listeners::set_certificate,
        "SetLoadBalancerPoliciesForBackendServer" => listeners::set_backend_policies,
        "SetLoadBalancerPoliciesOfListener" => listeners::set_policies,
        _ => return None,
    })
}

fn not_found(name: &str) -> ApiError {
    let message = format!("There is no ACTIVE Load Balancer named '{name}'");
    ApiError::bad("LoadBalancerNotFound", message)
}

/// A copy of what a read gets.
fn shown(account: &Account, name: &str) -> Result<Classic, ApiError> {
    let classic = account.stores.classics.shown(name);
    (classic.map(|it| Classic::clone(it))).ok_or_else(|| not_found(name))
}

/// A copy, for a write to change.
fn known(account: &Account, name: &str) -> Result<Classic, ApiError> {
    let classic = account.stores.classics.known(name);
    (classic.map(|it| Classic::clone(it))).ok_or_else(|| not_found(name))
}

fn named(account: &Account, request: &Request) -> Result<Classic, ApiError> {
    known(account, required(request, "LoadBalancerName")?)
}

fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let name = new_name(request, "LoadBalancerName")?;
    let (internal, subnets) = (is_internal(request)?, request.members("Subnets"));
    let vpc_id = placement::check_subnets(account, request, &[], &subnets)?;
    let first_port = super::port(request, "Listeners.member.1.InstancePort")?;
    let serial = account.next_serial();
    let (region, prefix) = (&account.region, if internal { "internal-" } else { "" });
    let number = 1_000_000_000 + serial;
    let mut new = Classic {
        name: name.into(),
        dns_name: format!("{prefix}{name}-{number}.{region}.elb.{}", domain(region)),
        security_groups: placement::given_groups(account, request, &vpc_id)?,
        vpc_id,
        internal,
        subnets: subnets.into_iter().map(String::from).collect(),
        listeners: BTreeMap::new(),
        instances: Default::default(),
        health_check: settings::default_health_check(first_port),
        attributes: settings::default_attributes(),
        policies: BTreeMap::new(),
        backend_policies: BTreeMap::new(),
        tags: tags::given(request)?,
        serial,
        drains: Default::default(),
    };
    listeners::add(account, request, &mut new)?;

    let dns_name = match account.stores.classics.get(name) {
        Some(old)
            if (old.internal, &old.subnets, &old.listeners)
                == (new.internal, &new.subnets, &new.listeners) =>
        {
            old.dns_name.clone()
        }
        Some(_) => {
            let message =
                format!("Load Balancer named {name} already exists, configured otherwise");
            return Err(ApiError::bad("DuplicateLoadBalancerName", message));
        }
        None => {
            let count = account.stores.classics.all().count() + 1;
            let quota = account.settings.quotas.classics;
            check_quota(count, quota, "TooManyLoadBalancers", "load balancers")?;
            let dns_name = new.dns_name.clone();
            account.write(new);
            dns_name
        }
    };
    Ok(Reply::new(0, move |xml| xml.text("DNSName", &dns_name)))
}

fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let name = required(request, "LoadBalancerName")?;
    if let Some(classic) = account.stores.classics.get(name).cloned() {
        account.hold(classic.security_groups.iter());
        account.erase::<Classic>(name);
    }
    Ok(empty())
}

fn apply_groups(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let groups = placement::given_groups(account, request, &classic.vpc_id)?;
    if groups.is_empty() {
        return Err(invalid("At least one security group must be specified"));
    }
    classic.security_groups = groups.clone();
    account.write(classic);
    Ok(Reply::new(0, move |xml| {
        xml.texts("SecurityGroups", &groups)
    }))
}

fn attach_subnets(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let added = required_members(request, "Subnets")?;
    let kept = Vec::from_iter(classic.subnets.iter().map(String::as_str));
    placement::check_subnets(account, request, &kept, &added)?;
    classic.subnets.extend(added.into_iter().map(String::from));
    Ok(write_subnets(account, classic))
}

fn detach_subnets(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let removed = required_members(request, "Subnets")?;
    classic.subnets.retain(|id| !removed.contains(&id.as_str()));
    if classic.subnets.is_empty() {
        let message = "Requested configuration change is invalid because you cannot remove all \
                       the subnets from a load balancer.";
        return Err(misconfigured(request, message));
    }
    Ok(write_subnets(account, classic))
}

fn write_subnets(account: &mut Account, classic: Classic) -> Reply {
    let subnets = classic.subnets.clone();
    account.write(classic);
    Reply::new(0, move |xml| xml.texts("Subnets", &subnets))
}

fn add_tags(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = known(account, required(request, "LoadBalancerNames.member.1")?)?;
    tags::add(request, &mut classic.tags)?;
    account.write(classic);
    Ok(empty())
}

fn remove_tags(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = known(account, required(request, "LoadBalancerNames.member.1")?)?;
    for (key, _) in request.pairs("Tags.member", "Key", "Value") {
        classic.tags.remove(key);
    }
    account.write(classic);
    Ok(empty())
}

fn describe_tags(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    tags::describe(request, "LoadBalancerNames", "LoadBalancerName", |name| {
        Ok(shown(account, name)?.tags)
    })
}
