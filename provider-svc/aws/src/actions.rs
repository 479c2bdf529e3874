//! EC2's token buckets, from "Request throttling for the Amazon EC2 API".

use bulkhead_provider_core::cloud::Action;

pub(crate) const DESCRIBE_INSTANCES: Action = Action::read("DescribeInstances", 100.0, 20.0);
pub(crate) const DESCRIBE_AVAILABILITY_ZONES: Action =
    Action::read("DescribeAvailabilityZones", 100.0, 20.0);
pub(crate) const DESCRIBE_INSTANCE_TOPOLOGY: Action =
    Action::read("DescribeInstanceTopology", 1.0, 1.0);
pub(crate) const DESCRIBE_ROUTE_TABLES: Action = Action::read("DescribeRouteTables", 100.0, 20.0);
pub(crate) const DESCRIBE_SUBNETS: Action = Action::read("DescribeSubnets", 100.0, 20.0);
pub(crate) const DESCRIBE_SECURITY_GROUPS: Action =
    Action::read("DescribeSecurityGroups", 100.0, 20.0);

pub(crate) const CREATE_SECURITY_GROUP: Action = Action::write("CreateSecurityGroup", 50.0, 5.0);
pub(crate) const DELETE_SECURITY_GROUP: Action = Action::write("DeleteSecurityGroup", 50.0, 5.0);
pub(crate) const AUTHORIZE_INGRESS: Action =
    Action::write("AuthorizeSecurityGroupIngress", 50.0, 5.0);
pub(crate) const REVOKE_INGRESS: Action = Action::write("RevokeSecurityGroupIngress", 50.0, 5.0);
pub(crate) const CREATE_ROUTE: Action = Action::write("CreateRoute", 50.0, 5.0);
pub(crate) const REPLACE_ROUTE: Action = Action::write("ReplaceRoute", 50.0, 5.0);
pub(crate) const DELETE_ROUTE: Action = Action::write("DeleteRoute", 50.0, 5.0);
pub(crate) const MODIFY_INSTANCE_ATTRIBUTE: Action =
    Action::write("ModifyInstanceAttribute", 50.0, 5.0);
pub(crate) const MODIFY_NETWORK_INTERFACE_ATTRIBUTE: Action =
    Action::write("ModifyNetworkInterfaceAttribute", 100.0, 5.0);
pub(crate) const CREATE_TAGS: Action = Action::write("CreateTags", 100.0, 10.0);
pub(crate) const DELETE_TAGS: Action = Action::write("DeleteTags", 100.0, 10.0);
pub(crate) const TERMINATE_INSTANCES: Action = Action::write("TerminateInstances", 100.0, 5.0);
/// A resource bucket: each instance in a `TerminateInstances` request costs a token.
pub(crate) const TERMINATED_INSTANCES: Action = Action::write("TerminatedInstances", 1000.0, 20.0)
    .counting("the instances in TerminateInstances requests");

pub(crate) const ALL: &[Action] = &[
    DESCRIBE_INSTANCES,
    DESCRIBE_AVAILABILITY_ZONES,
    DESCRIBE_INSTANCE_TOPOLOGY,
    DESCRIBE_ROUTE_TABLES,
    CREATE_ROUTE,
    REPLACE_ROUTE,
    DELETE_ROUTE,
    MODIFY_INSTANCE_ATTRIBUTE,
    MODIFY_NETWORK_INTERFACE_ATTRIBUTE,
    CREATE_TAGS,
    DELETE_TAGS,
    TERMINATE_INSTANCES,
    TERMINATED_INSTANCES,
    DESCRIBE_SUBNETS,
    DESCRIBE_SECURITY_GROUPS,
    CREATE_SECURITY_GROUP,
    DELETE_SECURITY_GROUP,
    AUTHORIZE_INGRESS,
    REVOKE_INGRESS,
];
