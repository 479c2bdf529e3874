//! Resources as plain data that a test may edit, and as the API shows them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::{CLUSTER_TAG, COMPARTMENT, SUBNET};

const CREATED: &str = "2026-01-05T21:31:40.123Z";
const IMAGE: &str = "ocid1.image.oc1.phx.linux";

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub display_name: String,
    pub compartment: String,
    /// Its `lifecycleState`.
    pub state: String,
    pub availability_domain: String,
    pub tags: BTreeMap<String, String>,
    pub defined_tags: Value,
    /// Its cloud-init, which every read and listing carries.
    pub user_data: String,
    /// When its VNICs were attached, in RFC 3339.
    pub attached_at: String,
    /// The primary one first.
    pub vnics: Vec<Vnic>,
}

#[derive(Clone, Debug)]
pub struct Vnic {
    pub id: String,
    pub subnet: String,
    pub host_label: String,
    pub private_ip: Ipv4Addr,
    pub public_ip: Option<Ipv4Addr>,
    pub ipv6_addresses: Vec<String>,
    pub skip_source_dest_check: bool,
    /// A table of its own, in place of its subnet's.
    pub route_table: Option<String>,
}

#[derive(Clone, Debug)]
pub struct RouteTable {
    pub vcn: String,
    /// As they were written. Reads add the fields that OCI adds.
    pub rules: Vec<Value>,
}

impl Instance {
    pub(crate) fn numbered(serial: u32) -> Self {
        let first = Ipv4Addr::new(10, 0, 16, 0).to_bits();
        Self {
            id: format!("ocid1.instance.oc1.phx.{serial:020}"),
            display_name: format!("Instance {serial}"),
            compartment: COMPARTMENT.into(),
            state: "RUNNING".into(),
            availability_domain: format!("Uocm:PHX-AD-{}", serial % 3 + 1),
            tags: [(CLUSTER_TAG.into(), "owned".into())].into(),
            defined_tags: json!({}),
            user_data: "I2Nsb3VkLWNvbmZpZwo=".into(),
            attached_at: CREATED.into(),
            vnics: vec![Vnic {
                id: format!("ocid1.vnic.oc1.phx.{serial:020}"),
                subnet: SUBNET.into(),
                host_label: format!("node{serial}"),
                private_ip: Ipv4Addr::from_bits(first + serial),
                public_ip: None,
                ipv6_addresses: Vec::new(),
                skip_source_dest_check: false,
                route_table: None,
            }],
        }
    }

    /// That of its primary VNIC.
    pub fn host_label(&self) -> &str {
        self.vnics.first().map_or("", |vnic| &vnic.host_label)
    }

    pub(crate) fn is_terminated(&self) -> bool {
        self.state == "TERMINATED"
    }

    pub(crate) fn view(&self) -> Value {
        json!({
            "id": self.id,
            "compartmentId": self.compartment,
            "availabilityDomain": self.availability_domain,
            "faultDomain": "FAULT-DOMAIN-1",
            "displayName": self.display_name,
            "region": "phx",
            "shape": "VM.Standard.E4.Flex",
            "shapeConfig": {"ocpus": 1.0, "processorDescription": "2.55 GHz AMD EPYC™ 7J13 (Milan)"},
            "imageId": IMAGE,
            "sourceDetails": {"sourceType": "image", "imageId": IMAGE},
            "systemTags": {},
            "lifecycleState": self.state,
            "timeCreated": CREATED,
            "freeformTags": self.tags,
            "definedTags": self.defined_tags,
            "metadata": {"user_data": self.user_data},
            "preemptibleInstanceConfig": null,
        })
    }

    /// The primary VNIC's comes last, since OCI promises no order.
    pub(crate) fn attachment_views(&self) -> impl Iterator<Item = Value> {
        self.vnics.iter().rev().map(|vnic| {
            json!({
                "id": vnic.id.replace(".vnic.", ".vnicattachment."),
                "compartmentId": self.compartment,
                "availabilityDomain": self.availability_domain,
                "instanceId": self.id,
                "vnicId": vnic.id,
                "subnetId": vnic.subnet,
                "nicIndex": 0,
                "lifecycleState": if self.is_terminated() { "DETACHED" } else { "ATTACHED" },
                "timeCreated": self.attached_at,
            })
        })
    }
}

impl Vnic {
    /// The OCID of its primary private IP, which is what a route rule points at.
    pub fn private_ip_id(&self) -> String {
        self.id.replace(".vnic.", ".privateip.")
    }

    pub(crate) fn private_ip_view(&self) -> Value {
        json!({"id": self.private_ip_id(), "vnicId": self.id, "ipAddress": self.private_ip, "isPrimary": true})
    }

    pub(crate) fn view(&self, is_primary: bool) -> Value {
        json!({
            "id": self.id,
            "compartmentId": COMPARTMENT,
            "subnetId": self.subnet,
            "nsgIds": ["ocid1.networksecuritygroup.oc1.phx.nodes"],
            "isPrimary": is_primary,
            "lifecycleState": "AVAILABLE",
            "hostnameLabel": self.host_label,
            "privateIp": self.private_ip,
            "publicIp": self.public_ip,
            "ipv6Addresses": self.ipv6_addresses,
            "skipSourceDestCheck": self.skip_source_dest_check,
            "routeTableId": self.route_table,
            "timeCreated": CREATED,
        })
    }
}

impl RouteTable {
    /// Each rule's target, by destination.
    pub fn targets(&self) -> BTreeMap<String, String> {
        let text = |rule: &Value, field| rule[field].as_str().unwrap_or_default().to_owned();
        let pair = |rule| (text(rule, "destination"), text(rule, "networkEntityId"));
        self.rules.iter().map(pair).collect()
    }

    pub(crate) fn view(&self, id: &str) -> Value {
        let rules = self.rules.iter().cloned().map(|mut rule| {
            rule["cidrBlock"] = rule["destination"].clone();
            rule["routeType"] = "STATIC".into();
            rule
        });
        json!({
            "id": id,
            "compartmentId": COMPARTMENT,
            "vcnId": self.vcn,
            "lifecycleState": "AVAILABLE",
            "routeRules": Vec::from_iter(rules),
        })
    }
}

/// It follows the content, so that a test's edits make it stale too.
pub(crate) fn etag(view: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    view.to_string().hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
