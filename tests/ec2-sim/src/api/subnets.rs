//! `DescribeSubnets`.

use super::paging::Cursor;
use super::{ApiError, Reply};
use crate::account::Account;
use crate::filter::Filter;
use crate::{ACCOUNT, Request, Subnet};

const FILTERS: [&str; 4] = ["availability-zone", "state", "subnet-id", "vpc-id"];

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let filters = Filter::parse_all(request, &FILTERS)?;
    let settings = account.settings.clone();
    let cursor = Cursor::parse(request, "SubnetId", 5..=1000, usize::MAX, settings.paging)?;
    let (ids, subnets) = (request.list("SubnetId"), &account.stores.subnets);
    if let Some(id) = ids.iter().find(|id| subnets.shown(id).is_none()) {
        let message = format!("The subnet ID '{id}' does not exist");
        return Err(ApiError::bad("InvalidSubnetID.NotFound", message));
    }
    let matching = subnets.all_shown().filter(|subnet| {
        let named = ids.is_empty() || ids.contains(&subnet.id.as_str());
        named && subnet.id.as_str() > cursor.after && filters.iter().all(|f| matches(f, subnet))
    });
    let page = cursor.page(matching.cloned(), |subnet| &subnet.id);
    Ok(Reply::new(page.items.len(), move |xml| {
        page.render(xml, "subnetSet", |xml, subnet| {
            xml.text("subnetId", &subnet.id);
            xml.text("state", "available");
            xml.text("ownerId", ACCOUNT);
            xml.text("vpcId", &subnet.vpc_id);
            xml.text("cidrBlock", &subnet.cidr);
            xml.value("availableIpAddressCount", subnet.free_addresses);
            xml.text("availabilityZone", &subnet.zone);
            if let Some(zone) = settings.zone(&subnet.zone) {
                xml.text("availabilityZoneId", &zone.id);
            }
            xml.tags(&subnet.tags);
        });
    }))
}

fn matches(filter: &Filter, subnet: &Subnet) -> bool {
    match filter.name.as_str() {
        "availability-zone" => filter.matches(&subnet.zone),
        "state" => filter.matches("available"),
        "subnet-id" => filter.matches(&subnet.id),
        "vpc-id" => filter.matches(&subnet.vpc_id),
        _ => filter.matches_tags(&subnet.tags),
    }
}
