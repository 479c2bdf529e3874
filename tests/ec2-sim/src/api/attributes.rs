//! The source/destination check: `ModifyInstanceAttribute` and `ModifyNetworkInterfaceAttribute`.

use super::{ApiError, Reply, interface_owner, named_instances, only_interface, required};
use crate::Request;
use crate::account::Account;

pub(super) fn modify_instance(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let instance = named_instances(account, &[required(request, "InstanceId")?])?[0];
    let interface_id = only_interface(instance)?.to_owned();
    set_check(account, request, &interface_id)
}

pub(super) fn modify_interface(
    account: &mut Account,
    request: &Request,
) -> Result<Reply, ApiError> {
    set_check(account, request, required(request, "NetworkInterfaceId")?)
}

fn set_check(account: &mut Account, request: &Request, interface: &str) -> Result<Reply, ApiError> {
    let check = required(request, "SourceDestCheck.Value")? == "true";
    let owner = interface_owner(account, interface)?.id.clone();
    account
        .fleet
        .update(&owner, account.settings.write_lag, |instance| {
            for named in instance
                .interfaces
                .iter_mut()
                .filter(|other| other.id == interface)
            {
                named.source_dest_check = check;
            }
        });
    Ok(Reply::done())
}
