//! `DescribeRouteTables`.

use std::iter::once;
use std::time::Instant;

use super::paging::Cursor;
use super::{ApiError, Reply};
use crate::account::Account;
use crate::filter::Filter;
use crate::xml::Xml;
use crate::{ACCOUNT, Request, Route, RouteTable, RouteView, Target};

const FILTERS: [&str; 4] = [
    "association.main",
    "association.subnet-id",
    "route-table-id",
    "vpc-id",
];

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let filters = Filter::parse_all(request, &FILTERS)?;
    let paging = account.settings.paging;
    let cursor = Cursor::parse(request, "RouteTableId", 5..=100, usize::MAX, paging)?;
    let ids = request.list("RouteTableId");
    if let Some(id) = ids.iter().find(|id| !account.tables.contains_key(**id)) {
        return Err(no_such_table(id));
    }
    let now = Instant::now();
    let shown = account.tables.values().map(|table| table.shown(now));
    let matching = shown.filter(|table| {
        let named = ids.is_empty() || ids.contains(&table.id.as_str());
        named && table.id.as_str() > cursor.after && filters.iter().all(|f| matches(f, table))
    });
    let with_views = matching.map(|table| {
        let views: Vec<_> = table
            .routes
            .iter()
            .map(|route| route.view(&account.fleet))
            .collect();
        (table.clone(), views)
    });
    let page = cursor.page(with_views, |(table, _)| &table.id);
    Ok(Reply::new(page.items.len(), move |xml| {
        page.render(xml, "routeTableSet", |xml, (table, views)| {
            write_table(xml, &table, &views)
        });
    }))
}

pub(super) fn no_such_table(id: &str) -> ApiError {
    ApiError::bad(
        "InvalidRouteTableID.NotFound",
        format!("The routeTable ID '{id}' does not exist"),
    )
}

fn matches(filter: &Filter, table: &RouteTable) -> bool {
    match filter.name.as_str() {
        "association.main" => filter.matches_any(once(table.main)),
        "association.subnet-id" => filter.matches_any(table.subnet_ids.iter()),
        "route-table-id" => filter.matches(&table.id),
        "vpc-id" => filter.matches(&table.vpc_id),
        _ => filter.matches_tags(&table.tags),
    }
}

fn write_table(xml: &mut Xml, table: &RouteTable, views: &[RouteView]) {
    xml.text("routeTableId", &table.id);
    xml.text("vpcId", &table.vpc_id);
    xml.text("ownerId", ACCOUNT);
    xml.set(
        "routeSet",
        table.routes.iter().zip(views),
        |xml, (route, view)| {
            write_route(xml, route, view);
        },
    );
    // The main table's association has no subnet.
    let subnets = table
        .subnet_ids
        .iter()
        .map(Some)
        .chain(table.main.then_some(None));
    xml.set("associationSet", subnets, |xml, subnet| {
        xml.text("routeTableId", &table.id);
        xml.value("main", subnet.is_none());
        if let Some(subnet) = subnet {
            xml.text("subnetId", subnet);
        }
    });
    xml.tags(&table.tags);
}

fn write_route(xml: &mut Xml, route: &Route, view: &RouteView) {
    let destination_field = if route.destination.starts_with("pl-") {
        "destinationPrefixListId"
    } else if route.is_ipv6() {
        "destinationIpv6CidrBlock"
    } else {
        "destinationCidrBlock"
    };
    xml.text(destination_field, &route.destination);
    let (target_field, target, origin) = match &route.target {
        Target::Local => ("gatewayId", "local", "CreateRouteTable"),
        Target::Interface(id) => ("networkInterfaceId", id.as_str(), "CreateRoute"),
        Target::Gateway(id) => (gateway_field(id), id.as_str(), "CreateRoute"),
        Target::Propagated(id) => ("gatewayId", id.as_str(), "EnableVgwRoutePropagation"),
    };
    xml.text(target_field, target);
    if let Some(id) = &view.instance_id {
        xml.text("instanceId", id);
        xml.text("instanceOwnerId", ACCOUNT);
    }
    xml.text(
        "state",
        if view.blackhole {
            "blackhole"
        } else {
            "active"
        },
    );
    xml.text("origin", origin);
}

fn gateway_field(id: &str) -> &'static str {
    match id.split('-').next() {
        Some("nat") => "natGatewayId",
        Some("tgw") => "transitGatewayId",
        Some("pcx") => "vpcPeeringConnectionId",
        _ => "gatewayId",
    }
}
