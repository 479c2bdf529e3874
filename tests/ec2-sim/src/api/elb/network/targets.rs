//! The targets of a target group.

use std::collections::{BTreeSet, HashMap};

use super::{find_group, load_balancers, owner};
use crate::account::Account;
use crate::api::elb::{can_register, check_quota, drained_at, empty, not_empty, required, within};
use crate::api::{ApiError, Reply};
use crate::store::Store;
use crate::{Backend, Health, Nlb, Request, State, TargetGroup};

pub(super) fn register(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut group = find_group(account, required(request, "TargetGroupArn")?, Store::known)?;
    let mut targets = required_targets(request, &group)?;
    let bad = (targets.iter().map(|(id, _)| id.as_str()))
        .filter(|id| !can_register(account, id, &group.vpc_id));
    let bad = Vec::from_iter(bad).join("', '");
    if !bad.is_empty() {
        let message = format!(
            "The following targets are not in a running state and cannot be registered: '{bad}'"
        );
        return Err(ApiError::bad("InvalidTarget", message));
    }
    targets.retain(|target| group.targets.insert(target.clone()));
    let quota = account.settings.quotas.group_targets;
    check_quota(group.targets.len(), quota, "TooManyTargets", "targets")?;
    if let Some(nlb) = owner(account, &group.name) {
        check_quotas(account, nlb, Some(&group))?;
    }
    for target in targets {
        account.health.remove(&(group.name.clone(), target));
    }
    account.write(group);
    Ok(empty())
}

/// The load balancer's quotas on targets, with `changed` in place of the stored group.
pub(super) fn check_quotas(
    account: &Account,
    nlb: &Nlb,
    changed: Option<&TargetGroup>,
) -> Result<(), ApiError> {
    let names = BTreeSet::from_iter(nlb.listeners.values().map(|it| &it.target_group));
    let groups = Vec::from_iter(names.into_iter().filter_map(|name| {
        let stored = account.stores.target_groups.get(name).map(|it| &**it);
        changed.filter(|it| it.name == *name).or(stored)
    }));
    let (total, quotas) = (
        groups.iter().map(|it| it.targets.len()).sum(),
        account.settings.quotas,
    );
    check_quota(total, quotas.nlb_targets, "TooManyTargets", "targets")?;
    if total <= quotas.zone_targets {
        return Ok(());
    }
    let mut by_zone = HashMap::<&str, usize>::new();
    for (id, _) in groups.iter().flat_map(|it| &it.targets) {
        let zone = account.fleet.get(id).map_or("", |it| &it.zone);
        *by_zone.entry(zone).or_default() += 1;
    }
    let fullest = by_zone.into_values().max().unwrap_or(0);
    check_quota(
        fullest,
        quotas.zone_targets,
        "TooManyTargets",
        "targets in a zone",
    )
}

/// Only a group that a listener uses has anything to drain.
pub(super) fn deregister(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut group = find_group(account, required(request, "TargetGroupArn")?, Store::known)?;
    let delay = group.attributes.get("deregistration_delay.timeout_seconds");
    let until = drained_at(account, owner(account, &group.name).and(delay));
    for target in required_targets(request, &group)? {
        if group.targets.remove(&target) {
            group.drains.0.insert(target, until);
        }
    }
    account.write(group);
    Ok(empty())
}

pub(super) fn describe_health(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let group = find_group(account, required(request, "TargetGroupArn")?, Store::shown)?;
    let draining = group.draining();
    let mut targets = given_targets(request, &group)?;
    if targets.is_empty() {
        targets.extend(group.targets.union(&draining).cloned());
    }
    let zones = owner(account, &group.name).map(|nlb| load_balancers::zones(account, nlb));
    let state = |target: &Backend| {
        let running = account
            .fleet
            .get(&target.0)
            .filter(|it| it.state == State::Running);
        let in_use =
            (running.zip(zones.as_ref())).is_some_and(|(it, zones)| zones.contains(&it.zone));
        match account.health_of(&group.name, target) {
            _ if draining.contains(target) => ("draining", "Target.DeregistrationInProgress"),
            _ if !group.targets.contains(target) => ("unused", "Target.NotRegistered"),
            _ if running.is_none() => ("unused", "Target.InvalidState"),
            _ if !in_use => ("unused", "Target.NotInUse"),
            Health::Initial => ("initial", "Elb.InitialHealthChecking"),
            Health::Healthy => ("healthy", ""),
            Health::Unhealthy => ("unhealthy", "Target.FailedHealthChecks"),
        }
    };
    let states = Vec::from_iter(targets.into_iter().map(|it| (state(&it), it)));
    let health_port = group.health_check.port;
    Ok(Reply::new(states.len(), move |xml| {
        xml.members(
            "TargetHealthDescriptions",
            states,
            |xml, ((state, reason), (id, port))| {
                xml.element("Target", |xml| {
                    xml.text("Id", &id);
                    xml.value("Port", port);
                });
                xml.value("HealthCheckPort", health_port.unwrap_or(port));
                xml.element("TargetHealth", |xml| {
                    xml.text("State", state);
                    if !reason.is_empty() {
                        xml.text("Reason", reason);
                    }
                });
            },
        );
    }))
}

/// A target without a port has the group's.
fn given_targets(request: &Request, group: &TargetGroup) -> Result<Vec<Backend>, ApiError> {
    let target = |(id, port): (&str, &str)| match port {
        "" => Ok((id.to_owned(), group.port)),
        _ => Ok((id.to_owned(), within("Port", port, 1..=u16::MAX)?)),
    };
    let given = request.pairs("Targets.member", "Id", "Port");
    given.into_iter().map(target).collect()
}

fn required_targets(request: &Request, group: &TargetGroup) -> Result<Vec<Backend>, ApiError> {
    not_empty("Targets", given_targets(request, group)?)
}
