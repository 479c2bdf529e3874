//! Translates EC2's route tables.

use aws_sdk_ec2::types::{self as ec2, RouteOrigin, RouteState};
use bulkhead_provider_core::cloud::routing::{Route, RouteTarget, Table};
use ipnet::IpNet;

use crate::tags::ClusterTags;

pub(super) fn translate(table: &ec2::RouteTable, cluster: &ClusterTags) -> Option<Table> {
    Some(Table {
        id: given(table.route_table_id())?,
        exclusive: cluster.marks(table.tags()) && !cluster.marks_another(table.tags()),
        routes: table.routes().iter().filter_map(route).collect(),
    })
}

/// `None` for a route to a prefix list.
fn route(route: &ec2::Route) -> Option<Route> {
    let cidr = given(route.destination_cidr_block())
        .or_else(|| given(route.destination_ipv6_cidr_block()))?;
    Some(Route {
        destination: cidr.parse::<IpNet>().ok()?.trunc(),
        target: target(route),
        blackhole: route.state() == Some(&RouteState::Blackhole),
    })
}

fn target(route: &ec2::Route) -> RouteTarget {
    // A local route can be pointed at an appliance, and is still the VPC's own range.
    if route.origin() == Some(&RouteOrigin::CreateRouteTable) || route.gateway_id() == Some("local")
    {
        return RouteTarget::Local;
    }
    let gateways = [
        route.gateway_id(),
        route.nat_gateway_id(),
        route.transit_gateway_id(),
        route.vpc_peering_connection_id(),
        route.egress_only_internet_gateway_id(),
        route.carrier_gateway_id(),
        route.local_gateway_id(),
        route.core_network_arn(),
    ];
    let machine = (given(route.instance_id()).map(RouteTarget::Instance))
        .or_else(|| given(route.network_interface_id()).map(RouteTarget::Interface));
    let was_made = matches!(route.origin(), None | Some(RouteOrigin::CreateRoute));
    match (gateways.into_iter().find_map(given), machine) {
        (Some(gateway), _) => RouteTarget::Other(gateway),
        (None, Some(machine)) if was_made => machine,
        (None, Some(RouteTarget::Instance(id) | RouteTarget::Interface(id))) => {
            RouteTarget::Other(id)
        }
        (None, _) => RouteTarget::Other("another service".to_owned()),
    }
}

/// EC2 may send an empty element for a value that it lacks.
fn given(text: Option<&str>) -> Option<String> {
    text.filter(|text| !text.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_route_that_was_made_to_an_instance_or_interface_can_be_ours() {
        let to_interface = || ec2::Route::builder().network_interface_id("eni-1");
        let cases = [
            (
                to_interface().instance_id("i-1"),
                RouteTarget::Instance("i-1".into()),
            ),
            (
                to_interface().instance_id(""),
                RouteTarget::Interface("eni-1".into()),
            ),
            (
                to_interface().origin(RouteOrigin::CreateRouteTable),
                RouteTarget::Local,
            ),
            (
                to_interface().origin(RouteOrigin::Advertisement),
                RouteTarget::Other("eni-1".into()),
            ),
            (
                to_interface().nat_gateway_id("nat-1"),
                RouteTarget::Other("nat-1".into()),
            ),
            (
                ec2::Route::builder().state(RouteState::Blackhole),
                RouteTarget::Other("another service".into()),
            ),
        ];
        for (route, expected) in cases {
            assert_eq!(target(&route.build()), expected);
        }
    }
}
