//! The subnets and security groups that a load balancer may have.

use std::collections::BTreeSet;

use super::{invalid, misconfigured};
use crate::Request;
use crate::account::Account;
use crate::api::ApiError;

const ADDRESSES_NEEDED: u32 = 8;

/// Checks what the load balancer would be in once `added` have joined `kept`. Returns their VPC.
pub(super) fn check_subnets(
    account: &Account,
    request: &Request,
    kept: &[&str],
    added: &[&str],
) -> Result<String, ApiError> {
    let (mut zones, mut vpcs) = (BTreeSet::new(), BTreeSet::new());
    for id in BTreeSet::from_iter(kept.iter().chain(added)) {
        let subnet = account.stores.subnets.known(id).ok_or_else(|| {
            ApiError::bad(
                "SubnetNotFound",
                format!("The subnet ID '{id}' is not valid"),
            )
        })?;
        if !kept.contains(id) && subnet.free_addresses < ADDRESSES_NEEDED {
            let message = format!(
                "Not enough IP space available in {id}. ELB requires at least {ADDRESSES_NEEDED} \
                 free IP addresses in each subnet."
            );
            return Err(ApiError::bad("InvalidSubnet", message));
        }
        if !zones.insert(&subnet.zone) {
            let message = "A load balancer cannot be attached to multiple subnets in the same \
                           Availability Zone";
            return Err(misconfigured(request, message));
        }
        vpcs.insert(&subnet.vpc_id);
    }
    match Vec::from_iter(vpcs)[..] {
        [] => Err(invalid("At least one subnet must be specified")),
        [vpc] => Ok(vpc.clone()),
        _ => Err(misconfigured(
            request,
            "All subnets must belong to the same VPC",
        )),
    }
}

/// The request's `SecurityGroups`, without repeats.
pub(super) fn given_groups(
    account: &Account,
    request: &Request,
    vpc_id: &str,
) -> Result<Vec<String>, ApiError> {
    let mut ids = Vec::new();
    for id in request.members("SecurityGroups") {
        if (account.stores.groups.known(id)).is_none_or(|group| group.vpc_id != vpc_id) {
            let message = format!("Security group '{id}' does not exist");
            return Err(ApiError::bad("InvalidSecurityGroup", message));
        }
        if !ids.iter().any(|it| it == id) {
            ids.push(id.to_owned());
        }
    }
    let most = account.settings.quotas.attached_groups;
    if ids.len() > most {
        let message = format!("A load balancer can have at most {most} security groups");
        return Err(misconfigured(request, message));
    }
    Ok(ids)
}

pub(super) fn zone_of(account: &Account, subnet: &str) -> String {
    let subnet = account.stores.subnets.get(subnet);
    subnet.map(|it| it.zone.clone()).unwrap_or_default()
}
