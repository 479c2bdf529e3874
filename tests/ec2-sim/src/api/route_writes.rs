//! `CreateRoute`, `ReplaceRoute` and `DeleteRoute`.

use ipnet::IpNet;

use super::route_reads::no_such_table;
use super::{ApiError, Reply, interface_owner, named_instances, only_interface, required};
use crate::account::Account;
use crate::{Request, Route, RouteTable, State, Target};

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut table = named_table(account, request)?;
    let destination = destination(request)?.trunc();
    let route = Route::new(destination.to_string(), target(account, request, &table)?);
    let local = table
        .routes
        .iter()
        .filter(|route| route.target == Target::Local);
    let mut vpc_ranges = local.filter_map(|route| route.destination.parse::<IpNet>().ok());
    if vpc_ranges.any(|range| range.contains(&destination)) {
        return Err(ApiError::invalid_value(
            "Route destination doesn't match any subnet CIDR blocks.",
        ));
    }
    if let Some(index) = position(&table, destination) {
        if table.routes[index] == route && !account.settings.identical_route_fails {
            return Ok(Reply::done());
        }
        let message = format!("The route identified by {destination} already exists.");
        return Err(ApiError::bad("RouteAlreadyExists", message));
    }
    let uses_quota = |other: &&Route| {
        other.is_ipv6() == route.is_ipv6() && !matches!(other.target, Target::Propagated(_))
    };
    if table.routes.iter().filter(uses_quota).count() >= account.settings.route_quota {
        let message = "The maximum number of routes has been reached.";
        return Err(ApiError::bad("RouteLimitExceeded", message));
    }
    table.routes.push(route);
    Ok(store(account, table))
}

pub(super) fn replace(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut table = named_table(account, request)?;
    let destination = destination(request)?;
    let target = target(account, request, &table)?;
    let index = position(&table, destination).ok_or_else(|| {
        ApiError::invalid_value(format!(
            "There is no route defined for '{destination}' in the route table. \
             Use CreateRoute instead."
        ))
    })?;
    table.routes[index].target = target;
    Ok(store(account, table))
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut table = named_table(account, request)?;
    let destination = destination(request)?;
    let index = position(&table, destination).ok_or_else(|| {
        let message = format!(
            "no route with destination {destination} in route table {}",
            table.id
        );
        ApiError::bad("InvalidRoute.NotFound", message)
    })?;
    if table.routes.remove(index).target == Target::Local {
        return Err(ApiError::invalid_value(format!(
            "cannot remove local route {destination}"
        )));
    }
    Ok(store(account, table))
}

fn named_table(account: &Account, request: &Request) -> Result<RouteTable, ApiError> {
    let id = required(request, "RouteTableId")?;
    let table = account.tables.get(id).ok_or_else(|| no_such_table(id))?;
    Ok(RouteTable::clone(table.current()))
}

fn store(account: &mut Account, table: RouteTable) -> Reply {
    if let Some(stored) = account.tables.get_mut(&table.id) {
        stored.set(table, account.settings.write_lag);
    }
    Reply::done()
}

/// A propagated route is not in the way of a static one, and cannot be changed.
fn position(table: &RouteTable, destination: IpNet) -> Option<usize> {
    let destination = destination.to_string();
    let is_static = |route: &Route| !matches!(route.target, Target::Propagated(_));
    table
        .routes
        .iter()
        .position(|route| route.destination == destination && is_static(route))
}

fn destination(request: &Request) -> Result<IpNet, ApiError> {
    let fields = (
        request.param("DestinationCidrBlock"),
        request.param("DestinationIpv6CidrBlock"),
    );
    let (text, parsed) = match fields {
        (Some(v4), None) => (v4, v4.parse().map(IpNet::V4)),
        (None, Some(v6)) => (v6, v6.parse().map(IpNet::V6)),
        _ => {
            return Err(exactly_one(
                "DestinationCidrBlock",
                "DestinationIpv6CidrBlock",
            ));
        }
    };
    parsed
        .map_err(|_| ApiError::invalid_value(format!("Value ({text}) is not a valid CIDR block.")))
}

fn target(account: &Account, request: &Request, table: &RouteTable) -> Result<Target, ApiError> {
    let fields = (
        request.param("InstanceId"),
        request.param("NetworkInterfaceId"),
    );
    let (instance, interface) = match fields {
        (Some(id), None) => {
            let instance = named_instances(account, &[id])?[0];
            if instance.state != State::Running {
                return Err(ApiError::wrong_state(instance));
            }
            (instance, only_interface(instance)?)
        }
        (None, Some(id)) => (interface_owner(account, id)?, id),
        _ => return Err(exactly_one("InstanceId", "NetworkInterfaceId")),
    };
    if instance.vpc_id != table.vpc_id {
        let message = format!("{} and {interface} belong to different networks", table.id);
        return Err(ApiError::invalid_value(message));
    }
    Ok(Target::Interface(interface.into()))
}

fn exactly_one(first: &str, second: &str) -> ApiError {
    let message = format!("The request must contain exactly one of {first} and {second}");
    ApiError::bad("InvalidParameterCombination", message)
}
