//! An instance as JSON, and as a row.

use bulkhead_proto::v1::{AddressType, Instance};
use serde_json::{Value, json};

use crate::output::{enum_word, table};

pub const COLUMNS: [(&str, &str); 6] = [
    ("ID", "/id"),
    ("STATE", "/state"),
    ("TYPE", "/instanceType"),
    ("ZONE", "/zone"),
    ("INTERNAL-IP", "/internalIp"),
    ("NAME", "/names/0"),
];

const WIDE_COLUMNS: [(&str, &str); 5] = [
    ("ARCH", "/architecture"),
    ("IMAGE", "/imageId"),
    ("SUBNET", "/subnetId"),
    ("SECURITY-GROUPS", "/securityGroupIds"),
    ("SCALING-GROUP", "/scalingGroup"),
];

pub fn rows<'a>(instances: impl IntoIterator<Item = &'a Value>) -> String {
    rows_with(instances, false)
}

pub fn rows_with<'a>(instances: impl IntoIterator<Item = &'a Value>, wide: bool) -> String {
    let instances = Vec::from_iter(instances);
    let mut columns = COLUMNS.to_vec();
    if instances.iter().any(|instance| has_scope(instance)) {
        columns.push(("SCOPE", "/scope"));
    }
    if wide {
        columns.extend(WIDE_COLUMNS);
    }
    table(&columns, instances)
}

/// Whether its provider has several scopes.
pub fn has_scope(instance: &Value) -> bool {
    instance["scope"]
        .as_str()
        .is_some_and(|name| !name.is_empty())
}

pub fn json(instance: &Instance) -> Value {
    let addresses = instance.addresses.iter();
    let internal_ip = addresses
        .clone()
        .find(|a| a.r#type() == AddressType::InternalIp);
    let addresses =
        addresses.map(|a| json!({ "type": address_type(a.r#type()), "address": a.address }));
    let interfaces = instance.interfaces.iter().map(|interface| {
        json!({
            "id": interface.id,
            "forwarding": interface.forwarding,
            "delegatedPrefixes": interface.delegated_prefixes,
            "ipAddresses": interface.ip_addresses,
        })
    });
    json!({
        "id": instance.id,
        "providerId": instance.provider_id,
        "state": enum_word(instance.state().as_str_name(), "INSTANCE_STATE_"),
        "instanceType": instance.instance_type,
        "capacityType": enum_word(instance.capacity_type().as_str_name(), "CAPACITY_TYPE_"),
        "zone": instance.zone,
        "region": instance.region,
        "networkId": instance.network_id,
        "scope": instance.scope,
        "subnetId": instance.subnet_id,
        "securityGroupIds": instance.security_group_ids,
        "imageId": instance.image_id,
        "architecture": instance.architecture,
        "scalingGroup": instance.scaling_group,
        "launchedAt": instance.launched_at.map(|at| at.to_string()),
        "names": instance.names,
        "shortNames": instance.short_names,
        "internalIp": internal_ip.map(|address| &address.address),
        "addresses": Value::from_iter(addresses),
        "interfaces": Value::from_iter(interfaces),
        "labels": instance.labels,
        "annotations": instance.annotations,
        "tags": instance.tags,
        "member": instance.member,
        "clusterTagged": instance.cluster_tagged,
    })
}

/// As a Node spells it.
fn address_type(kind: AddressType) -> &'static str {
    match kind {
        AddressType::InternalIp => "InternalIP",
        AddressType::ExternalIp => "ExternalIP",
        AddressType::InternalDns => "InternalDNS",
        AddressType::ExternalDns => "ExternalDNS",
        AddressType::Hostname => "Hostname",
        AddressType::Unspecified => "Unknown",
    }
}
