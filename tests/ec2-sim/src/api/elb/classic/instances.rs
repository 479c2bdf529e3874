//! The instances of a Classic load balancer.

use super::{describe, named, shown};
use crate::account::Account;
use crate::api::elb::{can_register, check_quota, drained_at, not_empty, required};
use crate::api::{ApiError, Reply};
use crate::balancer::is_on;
use crate::{Classic, Health, Request, State};

pub(super) fn register(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let ids = required_ids(request)?;
    if !ids
        .iter()
        .all(|id| can_register(account, id, &classic.vpc_id))
    {
        return Err(invalid_instance());
    }
    let mut added = Vec::from_iter(ids.into_iter().map(String::from));
    added.retain(|id| classic.instances.insert(id.clone()));
    let quota = account.settings.quotas.classic_instances;
    check_quota(classic.instances.len(), quota, "LimitExceeded", "instances")?;
    for id in added {
        account.health.remove(&(classic.name.clone(), (id, 0)));
    }
    Ok(write(account, classic))
}

pub(super) fn deregister(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = named(account, request)?;
    let drains = is_on(&classic.attributes, "ConnectionDraining.Enabled");
    let timeout = classic.attributes.get("ConnectionDraining.Timeout");
    let until = drained_at(account, timeout.filter(|_| drains));
    for id in required_ids(request)? {
        if classic.instances.remove(id) {
            classic.drains.0.insert(id.into(), until);
        } else if account.fleet.get(id).is_none() {
            return Err(invalid_instance());
        }
    }
    Ok(write(account, classic))
}

pub(super) fn describe_health(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let classic = shown(account, required(request, "LoadBalancerName")?)?;
    let draining = classic.draining();
    let mut ids = Vec::from_iter(given_ids(request).into_iter().map(String::from));
    if ids.is_empty() {
        ids.extend(classic.instances.union(&draining).cloned());
    }
    let state = |id: &String| {
        let runs = (account.fleet.get(id)).is_some_and(|it| it.state == State::Running);
        match account.health_of(&classic.name, &(id.clone(), 0)) {
            _ if draining.contains(id) => ("InService", "N/A", DRAINING),
            _ if !classic.instances.contains(id) => ("OutOfService", "ELB", NOT_REGISTERED),
            _ if !runs => ("OutOfService", "Instance", "Instance is in stopped state."),
            Health::Initial => ("OutOfService", "ELB", REGISTERING),
            Health::Healthy => ("InService", "N/A", "N/A"),
            Health::Unhealthy => ("OutOfService", "Instance", FAILING),
        }
    };
    let states = Vec::from_iter(ids.into_iter().map(|id| (state(&id), id)));
    Ok(Reply::new(states.len(), move |xml| {
        xml.members("InstanceStates", states, |xml, ((state, by, why), id)| {
            xml.text("InstanceId", &id);
            xml.text("State", state);
            xml.text("ReasonCode", by);
            xml.text("Description", why);
        });
    }))
}

const DRAINING: &str = "Instance deregistration currently in progress.";
const NOT_REGISTERED: &str = "Instance is not currently registered with the LoadBalancer.";
const REGISTERING: &str = "Instance registration is still in progress.";
const FAILING: &str =
    "Instance has failed at least the UnhealthyThreshold number of health checks consecutively.";

fn given_ids(request: &Request) -> Vec<&str> {
    let id = |n| request.param(&format!("Instances.member.{n}.InstanceId"));
    (1..).map_while(id).collect()
}

fn required_ids(request: &Request) -> Result<Vec<&str>, ApiError> {
    not_empty("Instances", given_ids(request))
}

/// AWS does not promise to say which.
fn invalid_instance() -> ApiError {
    ApiError::bad("InvalidInstance", "The specified endpoint is not valid.")
}

fn write(account: &mut Account, classic: Classic) -> Reply {
    let ids = classic.instances.clone();
    account.write(classic);
    Reply::new(0, move |xml| describe::write_instances(xml, &ids))
}
