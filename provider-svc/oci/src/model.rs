//! The parts of OCI's resources that the provider reads.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// Values by namespace and key.
pub(crate) type DefinedTags = BTreeMap<String, BTreeMap<String, Value>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Machine {
    pub id: String,
    pub compartment_id: String,
    pub lifecycle_state: String,
    pub availability_domain: Option<String>,
    pub region: Option<String>,
    pub shape: Option<String>,
    pub display_name: Option<String>,
    pub fault_domain: Option<String>,
    pub time_created: Option<String>,
    pub freeform_tags: Option<BTreeMap<String, String>>,
    pub defined_tags: Option<DefinedTags>,
    pub preemptible_instance_config: Option<IgnoredAny>,
    /// Deprecated for `source_details`, which lacks it after a launch from a boot volume.
    pub image_id: Option<String>,
    pub source_details: Option<Source>,
    pub shape_config: Option<ShapeConfig>,
    pub system_tags: Option<DefinedTags>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Source {
    pub image_id: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ShapeConfig {
    pub processor_description: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attachment {
    pub instance_id: String,
    pub lifecycle_state: String,
    pub vnic_id: Option<String>,
    /// A VNIC in a VLAN has none.
    pub subnet_id: Option<String>,
    pub time_created: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Vnic {
    pub id: String,
    pub lifecycle_state: Option<String>,
    pub is_primary: Option<bool>,
    pub private_ip: Option<String>,
    pub public_ip: Option<String>,
    pub ipv6_addresses: Option<Vec<String>>,
    pub subnet_id: Option<String>,
    pub nsg_ids: Option<Vec<String>>,
    pub hostname_label: Option<String>,
    pub skip_source_dest_check: Option<bool>,
    /// A table of its own, which it uses in place of its subnet's.
    pub route_table_id: Option<String>,
    pub defined_tags: Option<DefinedTags>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subnet {
    pub vcn_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Vcn {
    pub cidr_block: Option<String>,
    pub cidr_blocks: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PrivateIp {
    pub id: String,
    pub is_primary: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RouteTable {
    pub vcn_id: String,
    /// Whole, since a write must send back even the fields that we do not know.
    pub route_rules: Vec<serde_json::Map<String, Value>>,
}

impl Machine {
    /// It has lost its VNICs, or is about to, and its names may be another's.
    pub(crate) fn is_ending(&self) -> bool {
        matches!(self.lifecycle_state.as_str(), "TERMINATING" | "TERMINATED")
    }
}
