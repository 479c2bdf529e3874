//! `DescribeInstances`.

use std::collections::BTreeSet;
use std::time::Instant;

use super::paging::Cursor;
use super::{ApiError, Reply, instance_xml, named_instances};
use crate::account::Account;
use crate::filter::Filter;
use crate::{ACCOUNT, Instance, Request, Tags};

const FILTERS: [&str; 13] = [
    "availability-zone",
    "instance-id",
    "instance-state-name",
    "instance-type",
    "instance.group-id",
    "ipv6-address",
    "network-interface.addresses.private-ip-address",
    "network-interface.ipv6-addresses.ipv6-address",
    "network-interface.network-interface-id",
    "private-dns-name",
    "private-ip-address",
    "subnet-id",
    "vpc-id",
];

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let filters = Filter::parse_all(request, &FILTERS)?;
    let paging = account.settings.paging;
    let cursor = Cursor::parse(request, "InstanceId", 5..=1000, usize::MAX, paging)?;
    check_outage(account, request)?;
    let ids = request.list("InstanceId");
    named_instances(account, &ids)?;
    let shows_managed = includes_managed(account, request)? || !ids.is_empty();

    let now = Instant::now();
    let fleet = &account.fleet;
    let candidates = if ids.is_empty() {
        fleet.candidates(&filters, cursor.after, now)
    } else {
        Box::new(
            BTreeSet::from_iter(ids)
                .into_iter()
                .filter_map(|id| fleet.shown(id, now)),
        )
    };
    let matching = candidates
        .filter(|instance| shows_managed || !instance.managed)
        .filter(|instance| filters.iter().all(|f| matches(f, instance)));
    let page = cursor.page(matching.cloned(), |instance| &instance.id);
    let settings = account.settings.clone();
    let group_ids = BTreeSet::from_iter(page.items.iter().flat_map(|it| &it.security_groups));
    let groups = (group_ids.into_iter()).filter_map(|id| account.stores.groups.get(id));
    let group_names = Tags::from_iter(groups.map(|it| (it.id.clone(), it.name.clone())));
    let items = page.items.len();
    // A reservation holds the instances that were launched together: here, up to three.
    let reservations = page.map(|items| items.chunks(3).map(<[_]>::to_vec).collect());
    Ok(Reply::new(items, move |xml| {
        reservations.render(xml, "reservationSet", |xml, instances| {
            xml.text("reservationId", &instances[0].id.replacen("i-", "r-", 1));
            xml.text("ownerId", ACCOUNT);
            xml.set("instancesSet", instances, |xml, i| {
                instance_xml::write(xml, &i, &settings, &group_names)
            });
        });
    }))
}

fn includes_managed(account: &Account, request: &Request) -> Result<bool, ApiError> {
    match request.param("IncludeManagedResources") {
        Some(_) if !account.settings.managed_flag_supported => Err(ApiError::bad(
            "UnknownParameter",
            "The parameter IncludeManagedResources is not recognized",
        )),
        flag => Ok(flag == Some("true")),
    }
}

fn check_outage(account: &Account, request: &Request) -> Result<(), ApiError> {
    let down = &account.settings.zones_down;
    if down.is_empty() {
        return Ok(());
    }
    let mut ids = request.list("InstanceId");
    if account.settings.id_filter_survives_outage {
        ids.extend(request.filter("instance-id"));
    }
    let mut named = ids.iter().filter_map(|id| account.fleet.get(id));
    if ids.is_empty() || named.any(|instance| down.contains(&instance.zone)) {
        return Err(ApiError::new(
            503,
            "Unavailable",
            "The service is unavailable.",
        ));
    }
    Ok(())
}

fn matches(filter: &Filter, instance: &Instance) -> bool {
    let present = |text: &str| !text.is_empty() && filter.matches(text);
    let interfaces = instance.interfaces.iter();
    match filter.name.as_str() {
        "availability-zone" => present(&instance.zone),
        "instance-id" => present(&instance.id),
        "instance-state-name" => present(instance.state.code_and_name().1),
        "instance-type" => present(&instance.instance_type),
        "instance.group-id" => filter.matches_any(instance.security_groups.iter()),
        "ipv6-address" | "network-interface.ipv6-addresses.ipv6-address" => {
            filter.matches_any(interfaces.flat_map(|interface| &interface.ipv6_addresses))
        }
        "network-interface.addresses.private-ip-address" => {
            filter.matches_any(interfaces.flat_map(|interface| &interface.private_ips))
        }
        "network-interface.network-interface-id" => {
            filter.matches_any(interfaces.map(|interface| &interface.id))
        }
        "private-dns-name" => present(&instance.private_dns_name),
        "private-ip-address" => filter.matches_any(instance.private_ip().into_iter()),
        "subnet-id" => present(&instance.subnet_id),
        "vpc-id" => present(&instance.vpc_id),
        _ => filter.matches_tags(&instance.tags),
    }
}
