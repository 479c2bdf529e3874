//! The API of Network load balancers: its actions, and finding a resource by its ARN.

mod attributes;
mod listeners;
mod load_balancers;
mod target_groups;
mod targets;

use std::sync::Arc;

use super::{empty, invalid, required_members, tags};
use crate::account::{Account, scrambled};
use crate::api::{Action, ApiError, Reply};
use crate::store::Store;
use crate::{Nlb, Request, Tags, TargetGroup, iam};

pub(super) fn action(name: &str) -> Option<Action> {
    Some(match name {
        "AddTags" => add_tags,
        "CreateListener" => listeners::create,
        "CreateLoadBalancer" => load_balancers::create,
        "CreateTargetGroup" => target_groups::create,
        "DeleteListener" => listeners::delete,
        "DeleteLoadBalancer" => load_balancers::delete,
        "DeleteTargetGroup" => target_groups::delete,
        "DeregisterTargets" => targets::deregister,
        "DescribeListeners" => listeners::describe,
        "DescribeLoadBalancerAttributes" => attributes::describe_of_nlb,
        "DescribeLoadBalancers" => load_balancers::describe,
        "DescribeTags" => describe_tags,
        "DescribeTargetGroupAttributes" => attributes::describe_of_group,
        "DescribeTargetGroups" => target_groups::describe,
        "DescribeTargetHealth" => targets::describe_health,
        "ModifyListener" => listeners::modify,
        "ModifyLoadBalancerAttributes" => attributes::modify_of_nlb,
        "ModifyTargetGroup" => target_groups::modify,
        "ModifyTargetGroupAttributes" => attributes::modify_of_group,
        "RegisterTargets" => targets::register,
        "RemoveTags" => remove_tags,
        "SetSecurityGroups" => load_balancers::set_groups,
        "SetSubnets" => load_balancers::set_subnets,
        _ => return None,
    })
}

/// `path` is the resource's type and name, as in `targetgroup/web`.
fn new_arn(account: &Account, path: &str, serial: u64) -> String {
    iam::elb_arn(account, &format!("{path}/{}", scrambled(serial)))
}

/// [`Store::shown`] for a read, [`Store::known`] for a write, or [`Store::get`].
type Lookup<T> = for<'a> fn(&'a Store<T>, &str) -> Option<&'a Arc<T>>;

/// The name that follows `kind` in the ARN.
fn name_in<'a>(arn: &'a str, kind: &str) -> Result<&'a str, ApiError> {
    let rest = arn.split_once(kind).filter(|_| arn.starts_with("arn:"));
    let name = rest.and_then(|(_, rest)| Some(rest.split_once('/')?.0));
    name.ok_or_else(|| invalid(format!("'{arn}' is not a valid ARN")))
}

fn no_such_nlb(name: &str) -> ApiError {
    let message = format!("Load balancers '[{name}]' not found");
    ApiError::bad("LoadBalancerNotFound", message)
}

fn no_such_group(name: &str) -> ApiError {
    let message = format!("Target groups '{name}' not found");
    ApiError::bad("TargetGroupNotFound", message)
}

fn find_nlb(account: &Account, arn: &str, lookup: Lookup<Nlb>) -> Result<Nlb, ApiError> {
    let nlb = lookup(&account.stores.nlbs, name_in(arn, ":loadbalancer/net/")?);
    (nlb.filter(|it| it.arn == arn).map(|it| Nlb::clone(it))).ok_or_else(|| no_such_nlb(arn))
}

fn find_group(
    account: &Account,
    arn: &str,
    lookup: Lookup<TargetGroup>,
) -> Result<TargetGroup, ApiError> {
    let group = lookup(
        &account.stores.target_groups,
        name_in(arn, ":targetgroup/")?,
    );
    let group = group.filter(|it| it.arn == arn);
    (group.map(|it| TargetGroup::clone(it))).ok_or_else(|| no_such_group(arn))
}

/// Its load balancer, and its port.
fn find_listener(
    account: &Account,
    arn: &str,
    lookup: Lookup<Nlb>,
) -> Result<(Nlb, u16), ApiError> {
    let nlb = lookup(&account.stores.nlbs, name_in(arn, ":listener/net/")?);
    let found = nlb.and_then(|nlb| {
        let (port, _) = nlb.listeners.iter().find(|(_, it)| it.arn == arn)?;
        Some((Nlb::clone(nlb), *port))
    });
    found.ok_or_else(|| ApiError::bad("ListenerNotFound", "One or more listeners not found"))
}

/// The load balancer that forwards to the group.
fn owner<'a>(account: &'a Account, group: &str) -> Option<&'a Arc<Nlb>> {
    account.stores.nlbs.all().find(|it| it.forwards_to(group))
}

fn edit_tags(
    account: &mut Account,
    request: &Request,
    edit: impl Fn(&mut Tags) -> Result<(), ApiError>,
) -> Result<Reply, ApiError> {
    for arn in required_members(request, "ResourceArns")? {
        if arn.contains(":targetgroup/") {
            let mut group = find_group(account, arn, Store::known)?;
            edit(&mut group.tags)?;
            account.write(group);
        } else if arn.contains(":listener/") {
            let (mut nlb, port) = find_listener(account, arn, Store::known)?;
            edit(&mut nlb.listeners.entry(port).or_default().tags)?;
            account.write(nlb);
        } else {
            let mut nlb = find_nlb(account, arn, Store::known)?;
            edit(&mut nlb.tags)?;
            account.write(nlb);
        }
    }
    Ok(empty())
}

fn add_tags(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    edit_tags(account, request, |tags| tags::add(request, tags))
}

fn remove_tags(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let keys = required_members(request, "TagKeys")?;
    edit_tags(account, request, |tags| {
        tags.retain(|key, _| !keys.contains(&key.as_str()));
        Ok(())
    })
}

fn describe_tags(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    tags::describe(request, "ResourceArns", "ResourceArn", |arn| {
        if arn.contains(":targetgroup/") {
            Ok(find_group(account, arn, Store::shown)?.tags)
        } else if arn.contains(":listener/") {
            let (nlb, port) = find_listener(account, arn, Store::shown)?;
            Ok(nlb.listeners[&port].tags.clone())
        } else {
            Ok(find_nlb(account, arn, Store::shown)?.tags)
        }
    })
}
