//! `DescribeAvailabilityZones` and `DescribeInstanceTopology`.

use std::time::Instant;

use super::paging::Cursor;
use super::{ApiError, Reply};
use crate::account::Account;
use crate::filter::Filter;
use crate::{Request, State};

pub(super) fn describe_zones(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let names = request.list("ZoneName");
    if let Some(name) = names
        .iter()
        .find(|name| account.settings.zone(name).is_none())
    {
        return Err(ApiError::invalid_value(format!(
            "Invalid availability zone: [{name}]"
        )));
    }
    let mut zones = account.settings.zones.clone();
    let parent = zones.first().cloned();
    zones.retain(|zone| names.is_empty() || names.contains(&zone.name.as_str()));
    let region = account.region.clone();
    Ok(Reply::new(zones.len(), move |xml| {
        xml.set("availabilityZoneInfo", zones, |xml, zone| {
            xml.text("zoneName", &zone.name);
            xml.text("zoneId", &zone.id);
            xml.text("zoneType", &zone.kind);
            xml.text("zoneState", "available");
            xml.text("regionName", &region);
            if let Some(parent) = parent.as_ref().filter(|_| zone.kind != "availability-zone") {
                xml.text("parentZoneName", &parent.name);
                xml.text("parentZoneId", &parent.id);
            }
        });
    }))
}

pub(super) fn describe_topology(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    let settings = account.settings.clone();
    if !settings.topology_supported {
        let message = "The functionality you requested is not available in this region.";
        return Err(ApiError::bad("UnsupportedOperation", message));
    }
    let cursor = Cursor::parse(request, "InstanceId", 1..=100, 20, settings.paging)?;
    let ids = request.list("InstanceId");
    if ids.len() > 100 {
        return Err(ApiError::invalid_value(
            "InstanceId takes at most 100 values",
        ));
    }
    let by_id = Vec::from_iter((!ids.is_empty()).then(|| Filter::new("instance-id", &ids)));
    let placed = account
        .fleet
        .candidates(&by_id, cursor.after, Instant::now())
        .filter(|instance| {
            let named = by_id.iter().all(|filter| filter.matches(&instance.id));
            named && instance.state == State::Running && !instance.topology.is_empty()
        });
    let page = cursor.page(placed.cloned(), |instance| &instance.id);
    Ok(Reply::new(page.items.len(), move |xml| {
        page.render(xml, "instanceSet", |xml, instance| {
            xml.text("instanceId", &instance.id);
            xml.text("instanceType", &instance.instance_type);
            xml.text("availabilityZone", &instance.zone);
            if let Some(zone) = settings.zone(&instance.zone) {
                xml.text("zoneId", &zone.id);
            }
            // The one list whose order means something.
            xml.element("networkNodeSet", |xml| {
                instance
                    .topology
                    .iter()
                    .for_each(|node| xml.text("item", node));
            });
            if let Some(id) = &instance.capacity_block_id {
                xml.text("capacityBlockId", id);
            }
        });
    }))
}
