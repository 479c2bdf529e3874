//! Translates an OCI instance and its VNICs into the contract's instance.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr},
};

use bulkhead_proto::v1::{
    Address, AddressType, CapacityType, Instance, InstanceState, NetworkInterface,
};
use bulkhead_provider_core::cloud::managers;

use crate::{
    families::Families,
    model::{Machine, Vnic},
    tags,
};

const FAULT_DOMAIN_LABEL: &str = "oci.oraclecloud.com/fault-domain";
const FULL_DOMAIN_LABEL: &str = "csi-ipv6-full-ad-name";
const IPV6_LABEL: &str = "oci.oraclecloud.com/ip-family-ipv6";
const COMPARTMENT_ANNOTATION: &str = "oci.oraclecloud.com/compartment-id";
const INSTANCE_POOL_TAG: &str = "oci:compute:instancepool";
/// The namespace and key of a system tag.
const NODE_POOL_TAG: (&str, &str) = ("orcl-containerengine", "NodePool");

#[derive(Default)]
pub(crate) struct Translator {
    /// The key of the cluster's tag, if there is a cluster ID.
    pub(crate) cluster_key: Option<String>,
    /// Upstream's `CLUSTER_IP_FAMILY=IPv6`.
    pub(crate) ipv6_cluster: bool,
    pub(crate) families: Families,
}

/// Where an instance is connected.
#[derive(Default)]
pub(crate) struct Wiring {
    /// Each with whether it is in the cluster's VCN.
    pub(crate) vnics: Vec<(Vnic, bool)>,
    pub(crate) network_id: String,
}

impl Translator {
    pub(crate) fn instance(&self, machine: &Machine, mut wiring: Wiring, member: bool) -> Instance {
        wiring
            .vnics
            .sort_by_key(|(vnic, _)| (!is_primary(vnic), vnic.id.clone()));
        // Without its primary VNIC, a secondary one would pass for it.
        if !wiring
            .vnics
            .first()
            .is_some_and(|(vnic, _)| is_primary(vnic))
        {
            wiring.vnics.clear();
        }
        let vnics: Vec<_> = wiring.vnics.iter().map(|(vnic, _)| vnic).collect();
        let domain = machine.availability_domain.as_deref().unwrap_or_default();
        let labels = [
            (FAULT_DOMAIN_LABEL, machine.fault_domain.clone()),
            (
                FULL_DOMAIN_LABEL,
                self.ipv6_cluster.then(|| domain.replace(':', ".")),
            ),
        ];
        let free_form = || machine.freeform_tags.iter().flatten();
        let ours = self.cluster_key.as_deref();
        let clusters = || {
            free_form()
                .map(|(key, _)| key)
                .filter(|key| tags::is_cluster_key(key))
        };
        let is_ours = |key: &String| ours.is_some_and(|ours| ours.eq_ignore_ascii_case(key));
        let (names, short_names) = names(machine, &wiring);
        let tags = free_form().map(|(key, value)| (tags::from_oci(key), value.clone()));
        let tags = tags.collect();
        let primary = vnics.first().copied();
        let mut security_group_ids =
            (primary.and_then(|vnic| vnic.nsg_ids.clone())).unwrap_or_default();
        security_group_ids.sort();
        let source_image = (machine.source_details.as_ref()).and_then(|it| it.image_id.clone());
        Instance {
            id: machine.id.clone(),
            provider_id: format!("oci://{}", machine.id),
            addresses: self.families.choose(addresses(machine, &vnics)),
            state: state(&machine.lifecycle_state).into(),
            instance_type: machine.shape.clone().unwrap_or_default(),
            zone: domain
                .split_once(':')
                .map_or(domain, |(_, zone)| zone)
                .to_owned(),
            region: machine.region.clone().unwrap_or_default(),
            labels: (labels.into_iter())
                .filter_map(|(key, value)| {
                    Some((key.to_owned(), value.filter(|it| !it.is_empty())?))
                })
                .collect(),
            labels_pending: false,
            annotations: [(
                COMPARTMENT_ANNOTATION.to_owned(),
                machine.compartment_id.clone(),
            )]
            .into(),
            managed_by: managers::by_tags(&tags).into(),
            tags,
            names,
            short_names,
            member,
            cluster_tagged: clusters().any(is_ours),
            other_cluster_tagged: ours.is_some() && !clusters().all(is_ours),
            interfaces: vnics.into_iter().map(interface).collect(),
            network_id: wiring.network_id,
            capacity_type: match machine.preemptible_instance_config {
                Some(_) => CapacityType::Spot.into(),
                None => CapacityType::OnDemand.into(),
            },
            launched_at: (machine.time_created.as_ref()).and_then(|time| time.parse().ok()),
            subnet_id: (primary.and_then(|vnic| vnic.subnet_id.clone())).unwrap_or_default(),
            security_group_ids,
            image_id: source_image
                .or_else(|| machine.image_id.clone())
                .unwrap_or_default(),
            architecture: architecture(machine).to_owned(),
            scaling_group: scaling_group(machine).unwrap_or_default().to_owned(),
            ..Instance::default()
        }
    }
}

fn state(lifecycle_state: &str) -> InstanceState {
    match lifecycle_state {
        "PROVISIONING" | "STARTING" => InstanceState::Pending,
        "RUNNING" | "MOVING" | "CREATING_IMAGE" => InstanceState::Running,
        // Upstream counts both as shut down.
        "STOPPING" | "STOPPED" => InstanceState::Stopped,
        "TERMINATING" => InstanceState::ShuttingDown,
        "TERMINATED" => InstanceState::Terminated,
        _ => InstanceState::Unspecified,
    }
}

/// OCI has no field for it, but describes the processor: "3.0 GHz Ampere® Altra™".
fn architecture(machine: &Machine) -> &'static str {
    let processor =
        (machine.shape_config.as_ref()).and_then(|it| it.processor_description.as_ref());
    let processor = processor.map(|it| it.to_lowercase()).unwrap_or_default();
    let names = |makes: &[&str]| makes.iter().any(|make| processor.contains(make));
    if names(&["ampere", "grace", "neoverse"]) {
        "arm64"
    } else if names(&["amd", "intel"]) {
        "amd64"
    } else {
        ""
    }
}

fn scaling_group(machine: &Machine) -> Option<&str> {
    let (namespace, key) = NODE_POOL_TAG;
    let node_pool = || {
        machine
            .system_tags
            .as_ref()?
            .get(namespace)?
            .get(key)?
            .as_str()
    };
    node_pool().or_else(|| Some(machine.freeform_tags.as_ref()?.get(INSTANCE_POOL_TAG)?))
}

fn is_primary(vnic: &Vnic) -> bool {
    vnic.is_primary == Some(true)
}

fn interface(vnic: &Vnic) -> NetworkInterface {
    let texts =
        (vnic.private_ip.iter().chain(&vnic.public_ip)).chain(vnic.ipv6_addresses.iter().flatten());
    let addresses: BTreeSet<IpAddr> = texts.filter_map(|text| text.parse().ok()).collect();
    NetworkInterface {
        id: vnic.id.clone(),
        forwarding: vnic.skip_source_dest_check == Some(true),
        delegated_prefixes: Vec::new(),
        ip_addresses: addresses.iter().map(IpAddr::to_string).collect(),
    }
}

/// Whole names, the display name first, and host labels, which match under any domain.
fn names(machine: &Machine, wiring: &Wiring) -> (Vec<String>, Vec<String>) {
    // Only the VNICs in the cluster's VCN count, if it has any there.
    let is_inside = wiring.vnics.iter().any(|(_, in_vcn)| *in_vcn);
    let counted = || (wiring.vnics.iter()).filter(|(_, in_vcn)| *in_vcn || !is_inside);
    let vnics = || counted().map(|(vnic, _)| vnic);
    let from_addresses = vnics().flat_map(|vnic| {
        let first_ipv6 = vnic.ipv6_addresses.iter().flatten().next();
        let dashed = first_ipv6.map(|address| address.replace(':', "-"));
        [vnic.private_ip.clone(), vnic.public_ip.clone(), dashed]
    });
    // An instance that is not yet wired may turn out to be in another VCN.
    let display_name = (machine.display_name.clone()).filter(|_| vnics().next().is_some());
    let tidy = |names: Vec<Option<String>>| {
        let present = names.into_iter().flatten().filter(|name| !name.is_empty());
        present.map(|name| name.to_lowercase()).collect()
    };
    (
        tidy([display_name].into_iter().chain(from_addresses).collect()),
        tidy(vnics().map(|vnic| vnic.hostname_label.clone()).collect()),
    )
}

fn addresses(machine: &Machine, vnics: &[&Vnic]) -> Vec<Address> {
    let Some((primary, secondaries)) = vnics.split_first() else {
        return Vec::new();
    };
    let ipv6 = primary.ipv6_addresses.iter().flatten().filter_map(|text| {
        let ip: Ipv6Addr = text.parse().ok()?;
        let kind = match ip.is_unique_local() {
            true => AddressType::InternalIp,
            false => AddressType::ExternalIp,
        };
        Some(address(kind, ip.into(), IPV6_LABEL))
    });
    let carrying_node_traffic =
        (secondaries.iter()).filter(|vnic| is_openshift_iscsi(machine, vnic));
    (ipv4_addresses(primary).chain(ipv6))
        .chain(carrying_node_traffic.flat_map(|vnic| ipv4_addresses(vnic)))
        .collect()
}

fn ipv4_addresses(vnic: &Vnic) -> impl Iterator<Item = Address> {
    [
        (AddressType::InternalIp, &vnic.private_ip),
        (AddressType::ExternalIp, &vnic.public_ip),
    ]
    .into_iter()
    .filter_map(|(kind, text)| Some(address(kind, text.as_ref()?.parse().ok()?, "")))
}

fn address(kind: AddressType, ip: IpAddr, required_node_label: &str) -> Address {
    Address {
        r#type: kind.into(),
        address: ip.to_string(),
        required_node_label: required_node_label.to_owned(),
    }
}

/// OpenShift on bare metal boots over the primary VNIC, and tags the one that the Node uses.
fn is_openshift_iscsi(machine: &Machine, vnic: &Vnic) -> bool {
    let namespaces = machine.defined_tags.iter().flat_map(|tags| tags.keys());
    let boot_volume_type = |namespace| {
        vnic.defined_tags
            .as_ref()?
            .get(namespace)?
            .get("boot-volume-type")
    };
    namespaces
        .filter(|namespace| namespace.starts_with("openshift-"))
        .any(|namespace| boot_volume_type(namespace).is_some_and(|kind| kind == "ISCSI"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn translate(translator: &Translator, fields: Value, vnics: Value) -> Instance {
        let mut machine = json!({"id": "i", "compartmentId": "c", "lifecycleState": "RUNNING"});
        (machine.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
        let wiring = Wiring {
            vnics: from_value(vnics).unwrap(),
            network_id: "vcn".into(),
        };
        translator.instance(&from_value(machine).unwrap(), wiring, true)
    }

    #[test]
    fn addresses_are_upstreams() {
        let iscsi = json!({"openshift-a": {"boot-volume-type": "ISCSI"}});
        let vnics = json!([
            [{"id": "a", "privateIp": "10.0.1.1"}, true],
            [{"id": "b", "privateIp": "10.0.2.1", "publicIp": null, "definedTags": iscsi}, true],
            [{"id": "c", "isPrimary": true, "privateIp": "10.0.0.5", "publicIp": "203.0.113.9",
              "ipv6Addresses": ["2603:C020:0:0::1", "fd00::1"]}, true],
        ]);
        let mut expected = vec![
            address(AddressType::InternalIp, [10, 0, 0, 5].into(), ""),
            address(AddressType::ExternalIp, [203, 0, 113, 9].into(), ""),
            address(
                AddressType::ExternalIp,
                "2603:c020::1".parse().unwrap(),
                IPV6_LABEL,
            ),
            address(
                AddressType::InternalIp,
                "fd00::1".parse().unwrap(),
                IPV6_LABEL,
            ),
        ];
        let plain = translate(&Translator::default(), json!({}), vnics.clone());
        assert_eq!(plain.addresses, expected);
        assert_eq!(plain.interfaces[0].id, "c");

        let openshift = json!({"definedTags": {"openshift-a": {}}});
        expected.push(address(AddressType::InternalIp, [10, 0, 2, 1].into(), ""));
        assert_eq!(
            translate(&Translator::default(), openshift, vnics).addresses,
            expected
        );
    }

    #[test]
    fn a_secondary_vnic_never_passes_for_the_primary() {
        let vnics = json!([[{"id": "a", "privateIp": "10.0.1.1"}, true]]);
        let instance = translate(&Translator::default(), json!({}), vnics);
        assert!(instance.addresses.is_empty() && instance.interfaces.is_empty());
    }

    #[test]
    fn names_come_from_the_vnics_in_the_vcn_and_match_whole() {
        let vnics = json!([
            [{"id": "a", "isPrimary": true, "hostnameLabel": "Node1", "privateIp": "10.0.0.5",
              "publicIp": "203.0.113.9", "ipv6Addresses": ["fd00::1"]}, true],
            [{"id": "b", "hostnameLabel": "elsewhere"}, false],
        ]);
        let instance = translate(
            &Translator::default(),
            json!({"displayName": "Worker"}),
            vnics,
        );
        for name in [
            "worker",
            "node1",
            "node1.sub.vcn",
            "10.0.0.5",
            "203.0.113.9",
            "fd00--1",
        ] {
            assert!(instance.answers_to(name), "{name}");
        }
        for name in ["node10", "worker.x", "10.0.0.50", "elsewhere"] {
            assert!(!instance.answers_to(name), "{name}");
        }
    }

    #[test]
    fn the_subnet_and_security_groups_are_the_primary_vnics() {
        let vnics = json!([
            [{"id": "a", "subnetId": "s2", "nsgIds": ["g3"], "privateIp": "10.0.1.1",
              "ipv6Addresses": ["FD00:0::1"]}, true],
            [{"id": "b", "isPrimary": true, "subnetId": "s1", "nsgIds": ["g2", "g1"]}, true],
        ]);
        let instance = translate(&Translator::default(), json!({}), vnics);
        assert_eq!(instance.subnet_id, "s1");
        assert_eq!(instance.security_group_ids, ["g1", "g2"]);
        assert_eq!(instance.interfaces[1].ip_addresses, ["10.0.1.1", "fd00::1"]);
    }

    #[test]
    fn image_architecture_and_scaling_group() {
        let processor = |text: &str| json!({"shapeConfig": {"processorDescription": text}});
        let pool = json!({"oci:compute:instancepool": "pool"});
        let oke = json!({"orcl-containerengine": {"NodePool": "nodes"}});
        for (fields, expected) in [
            (json!({"shapeConfig": null, "systemTags": {}}), ["", "", ""]),
            (
                json!({"sourceDetails": {"imageId": "new"}, "imageId": "old"}),
                ["new", "", ""],
            ),
            (
                json!({"sourceDetails": {"bootVolumeId": "v"}, "imageId": "old"}),
                ["old", "", ""],
            ),
            (processor("3.0 GHz Ampere® Altra™"), ["", "arm64", ""]),
            (
                processor("2.7 GHz AMD EPYC™ 9J45 (Turin)"),
                ["", "amd64", ""],
            ),
            (
                processor("2.6 GHz Intel® Xeon® Platinum 8358"),
                ["", "amd64", ""],
            ),
            (processor("something new"), ["", "", ""]),
            (json!({"freeformTags": pool}), ["", "", "pool"]),
            (
                json!({"freeformTags": pool, "systemTags": oke}),
                ["", "", "nodes"],
            ),
        ] {
            let it = translate(&Translator::default(), fields, json!([]));
            assert_eq!([it.image_id, it.architecture, it.scaling_group], expected);
        }
    }

    #[test]
    fn labels_and_cluster_tags() {
        let translator = Translator {
            cluster_key: Some(tags::cluster_key("prod.example")),
            ipv6_cluster: true,
            ..Translator::default()
        };
        let fields = json!({
            "availabilityDomain": "Uocm:PHX-AD-1",
            "preemptibleInstanceConfig": {},
            "freeformTags": {"Kubernetes_io/cluster/prod_example": "owned"},
        });
        let instance = translate(&translator, fields.clone(), json!([]));
        assert_eq!(instance.zone, "PHX-AD-1");
        assert_eq!(instance.labels[FULL_DOMAIN_LABEL], "Uocm.PHX-AD-1");
        assert_eq!(instance.capacity_type(), CapacityType::Spot);
        assert!(instance.cluster_tagged && !instance.other_cluster_tagged);

        let other = json!({"freeformTags": {"kubernetes_io/cluster/prod": ""}});
        let other = translate(&translator, other, json!([]));
        assert!(!other.cluster_tagged && other.other_cluster_tagged);
        let without_id = translate(&Translator::default(), fields, json!([]));
        assert!(!without_id.cluster_tagged && !without_id.other_cluster_tagged);
    }
}
