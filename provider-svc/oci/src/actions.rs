//! The buckets of OCI's operations. Oracle publishes no limits for them, so these are cautious.

use bulkhead_provider_core::cloud::Action;

/// OCI's 429 speaks of the user or the tenant, so its limit may cover all operations. The usual
/// share of this is the 20 reads a second that Oracle's controller allows itself.
const SHARED: &[Action] =
    &[Action::read("AllRequests", 320.0, 80.0).counting("the requests of all actions")];

const fn read(name: &'static str) -> Action {
    Action::read(name, 80.0, 20.0).within(SHARED)
}

const fn write(name: &'static str) -> Action {
    Action::write(name, 20.0, 4.0).within(SHARED)
}

pub(crate) const CREATE_TOKEN: Action = Action::read("CreateSecurityToken", 8.0, 1.0);
pub(crate) const GET_INSTANCE: Action = read("GetInstance");
pub(crate) const GET_PRIVATE_IP: Action = read("GetPrivateIp");
pub(crate) const GET_ROUTE_TABLE: Action = read("GetRouteTable");
pub(crate) const GET_SUBNET: Action = read("GetSubnet");
pub(crate) const GET_VCN: Action = read("GetVcn");
pub(crate) const GET_VNIC: Action = read("GetVnic");
pub(crate) const LIST_INSTANCES: Action = read("ListInstances");
pub(crate) const LIST_PRIVATE_IPS: Action = read("ListPrivateIps");
pub(crate) const LIST_VNIC_ATTACHMENTS: Action = read("ListVnicAttachments");

pub(crate) const TERMINATE_INSTANCE: Action = write("TerminateInstance");
pub(crate) const UPDATE_INSTANCE: Action = write("UpdateInstance");
pub(crate) const UPDATE_ROUTE_TABLE: Action = write("UpdateRouteTable");
pub(crate) const UPDATE_VNIC: Action = write("UpdateVnic");

/// Every bucket that the provider draws on.
pub const ACTIONS: &[Action] = &[
    CREATE_TOKEN,
    GET_INSTANCE,
    GET_PRIVATE_IP,
    GET_ROUTE_TABLE,
    GET_SUBNET,
    GET_VCN,
    GET_VNIC,
    LIST_INSTANCES,
    LIST_PRIVATE_IPS,
    LIST_VNIC_ATTACHMENTS,
    TERMINATE_INSTANCE,
    UPDATE_INSTANCE,
    UPDATE_ROUTE_TABLE,
    UPDATE_VNIC,
];

// What a policy must grant for them.
pub(crate) const READ_INSTANCES: &str = "read instance-family";
pub(crate) const READ_NETWORK: &str = "read virtual-network-family";
pub(crate) const MANAGE_ROUTES: &str = "manage route-tables and manage private-ips";
pub(crate) const USE_VNICS: &str = "use vnics";
pub(crate) const USE_INSTANCES: &str = "use instances";
pub(crate) const MANAGE_INSTANCES: &str =
    "manage instance-family, use virtual-network-family and use volume-family";
