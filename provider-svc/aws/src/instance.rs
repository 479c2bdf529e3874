//! Translates EC2's instance into the contract's.

use aws_sdk_ec2::types::{
    self as ec2, ArchitectureValues, InstanceLifecycleType, InstanceNetworkInterface,
    InstanceStateName,
};
use bulkhead_proto::v1::{CapacityType, Instance, InstanceState, NetworkInterface};
use bulkhead_provider_core::cloud::managers;
use ipnet::IpNet;
use regex::Regex;

use crate::{
    addresses::{addresses, all_addresses, attached_interfaces},
    config::IpFamily,
    naming::ip_name,
    tags::ClusterTags,
};

pub(crate) const ZONE_ID_LABEL: &str = "topology.k8s.aws/zone-id";
const SCALING_GROUP_TAG: &str = "aws:autoscaling:groupName";

pub(crate) struct Translator {
    pub(crate) region: String,
    pub(crate) cluster: ClusterTags,
    pub(crate) families: Vec<IpFamily>,
    pub(crate) default_families: Vec<IpFamily>,
    pub(crate) topology_types: Regex,
}

impl Translator {
    /// `None` if it has no ID.
    pub(crate) fn instance(&self, from: &ec2::Instance) -> Option<Instance> {
        let id = present(from.instance_id())?;
        let placement = from.placement();
        let zone = placement.and_then(|placement| placement.availability_zone());
        let zone = zone.unwrap_or_default();
        let zone_id = present(placement.and_then(|placement| placement.availability_zone_id()));
        let tags = from.tags().iter();
        let member = self.cluster.marks(from.tags());
        let mut instance = Instance {
            provider_id: format!("aws:///{zone}/{id}"),
            state: state(from).into(),
            instance_type: (from.instance_type().map(ToString::to_string)).unwrap_or_default(),
            zone: zone.to_owned(),
            region: self.region.clone(),
            labels: (zone_id.map(|id| (ZONE_ID_LABEL.to_owned(), id)).into_iter()).collect(),
            tags: tags
                .filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default())))
                .collect(),
            short_names: vec![id.clone()],
            member,
            cluster_tagged: member,
            other_cluster_tagged: self.cluster.marks_another(from.tags()),
            capacity_type: capacity_type(from).into(),
            launched_at: from.launch_time().map(|time| prost_types::Timestamp {
                seconds: time.secs(),
                nanos: 0,
            }),
            image_id: from.image_id.clone().unwrap_or_default(),
            architecture: architecture(from).to_owned(),
            id,
            ..Instance::default()
        };
        instance.set_managed_by(managers::by_tags(&instance.tags));
        instance.scaling_group = instance
            .tags
            .get(SCALING_GROUP_TAG)
            .cloned()
            .unwrap_or_default();
        // A terminated instance's address, and with it its name, may already be another's.
        if !instance.is_terminated() {
            let address = from.private_ip_address().and_then(|ip| ip.parse().ok());
            instance.short_names.extend(address.map(ip_name));
            let name = present(from.private_dns_name());
            instance.names.extend(name.map(|name| name.to_lowercase()));
            instance.addresses = addresses(from, &self.families, &self.default_families);
            instance.network_id = from.vpc_id.clone().unwrap_or_default();
            instance.subnet_id = from.subnet_id.clone().unwrap_or_default();
            let groups = from.security_groups().iter();
            instance.security_group_ids = groups.filter_map(|it| it.group_id.clone()).collect();
            instance.security_group_ids.sort();
            let interfaces = attached_interfaces(from).into_iter();
            instance.interfaces = interfaces.map(interface).collect();
            // With one interface the two flags are the same, but moto sets only the instance's.
            if let [only] = &mut instance.interfaces[..] {
                only.forwarding |= from.source_dest_check() == Some(false);
            }
        }
        Some(instance)
    }

    pub(crate) fn has_topology(&self, instance: &Instance) -> bool {
        let state = instance.state();
        matches!(state, InstanceState::Pending | InstanceState::Running)
            && self.topology_types.is_match(&instance.instance_type)
    }
}

/// EC2 may send an absent string as an empty element.
pub(crate) fn present(text: Option<&str>) -> Option<String> {
    text.filter(|text| !text.is_empty()).map(str::to_owned)
}

fn state(instance: &ec2::Instance) -> InstanceState {
    match instance.state().and_then(|state| state.name()) {
        Some(InstanceStateName::Pending) => InstanceState::Pending,
        Some(InstanceStateName::Running) => InstanceState::Running,
        Some(InstanceStateName::Stopping) => InstanceState::Stopping,
        Some(InstanceStateName::Stopped) => InstanceState::Stopped,
        Some(InstanceStateName::ShuttingDown) => InstanceState::ShuttingDown,
        Some(InstanceStateName::Terminated) => InstanceState::Terminated,
        _ => InstanceState::Unspecified,
    }
}

fn capacity_type(instance: &ec2::Instance) -> CapacityType {
    match instance.instance_lifecycle() {
        Some(InstanceLifecycleType::Spot) => CapacityType::Spot,
        Some(other) if !other.as_str().is_empty() => CapacityType::Unspecified,
        _ => CapacityType::OnDemand,
    }
}

fn architecture(instance: &ec2::Instance) -> &'static str {
    match instance.architecture() {
        Some(ArchitectureValues::X8664 | ArchitectureValues::X8664Mac) => "amd64",
        Some(ArchitectureValues::Arm64 | ArchitectureValues::Arm64Mac) => "arm64",
        Some(ArchitectureValues::I386) => "386",
        _ => "",
    }
}

fn interface(from: &InstanceNetworkInterface) -> NetworkInterface {
    let ipv4 = from.ipv4_prefixes().iter().map(|entry| entry.ipv4_prefix());
    let ipv6 = from.ipv6_prefixes().iter().map(|entry| entry.ipv6_prefix());
    let mut prefixes: Vec<IpNet> = ipv4
        .chain(ipv6)
        .filter_map(|prefix| prefix?.parse().ok())
        .collect();
    prefixes.sort_unstable();
    NetworkInterface {
        id: from.network_interface_id.clone().unwrap_or_default(),
        forwarding: from.source_dest_check() == Some(false),
        delegated_prefixes: prefixes.iter().map(|net| net.trunc().to_string()).collect(),
        ip_addresses: all_addresses(from),
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{InstanceIpv6Prefix, builders::InstanceBuilder};

    use super::*;
    use crate::config::default_topology_types;

    fn translator() -> Translator {
        Translator {
            region: "us-east-1".into(),
            cluster: ClusterTags::new("prod"),
            families: Vec::new(),
            default_families: Vec::new(),
            topology_types: default_topology_types().unwrap(),
        }
    }

    fn in_state(state: &str) -> InstanceBuilder {
        ec2::Instance::builder()
            .instance_id("i-0abc")
            .state(ec2::InstanceState::builder().name(state.into()).build())
            .private_ip_address("10.0.1.5")
            .private_dns_name("Worker.corp.example")
            .vpc_id("vpc-1")
    }

    fn translate(instance: InstanceBuilder) -> Instance {
        translator().instance(&instance.build()).unwrap()
    }

    #[test]
    fn a_live_instance_answers_to_its_id_address_and_dns_name() {
        let instance = translate(in_state("stopped"));
        for name in ["i-0abc.a", "ip-10-0-1-5", "worker.corp.example"] {
            assert!(instance.answers_to(name), "{name}");
        }
        for name in ["ip-10-0-1-50", "worker", "worker.other.example"] {
            assert!(!instance.answers_to(name), "{name}");
        }
    }

    #[test]
    fn a_terminated_instance_answers_only_to_its_id() {
        let instance = translate(in_state("terminated"));
        assert_eq!(instance.short_names, ["i-0abc"]);
        assert!(instance.names.is_empty() && instance.network_id.is_empty());
    }

    #[test]
    fn a_state_or_type_newer_than_the_sdk_passes_through() {
        let instance = translate(in_state("migrating").instance_type("z99.huge".into()));
        assert_eq!(instance.state(), InstanceState::Unspecified);
        assert_eq!(instance.instance_type, "z99.huge");
    }

    #[test]
    fn only_spot_and_on_demand_have_a_capacity_type() {
        for (lifecycle, expected) in [
            (None, CapacityType::OnDemand),
            (Some("spot"), CapacityType::Spot),
            (Some("capacity-block"), CapacityType::Unspecified),
        ] {
            let from = in_state("running").set_instance_lifecycle(lifecycle.map(Into::into));
            assert_eq!(translate(from).capacity_type(), expected);
        }
    }

    #[test]
    fn an_architecture_is_spelt_as_kubernetes_spells_it() {
        for (ec2s, expected) in [
            ("x86_64", "amd64"),
            ("x86_64_mac", "amd64"),
            ("arm64", "arm64"),
            ("arm64_mac", "arm64"),
            ("i386", "386"),
            ("quantum", ""),
        ] {
            let instance = translate(in_state("running").architecture(ec2s.into()));
            assert_eq!(instance.architecture, expected);
        }
    }

    #[test]
    fn topology_is_for_live_accelerated_and_hpc_types() {
        for (state, kind, expected) in [
            ("running", "p5.48xlarge", true),
            ("pending", "p6-b200.48xlarge", true),
            ("running", "hpc7g.4xlarge", true),
            ("running", "g6e.xlarge", true),
            ("running", "trn1n.32xlarge", true),
            ("stopped", "p5.48xlarge", false),
            ("running", "m5.large", false),
        ] {
            let instance = translate(in_state(state).instance_type(kind.into()));
            assert_eq!(translator().has_topology(&instance), expected, "{kind}");
        }
    }

    #[test]
    fn prefixes_are_canonical_and_sorted() {
        let prefix = |text| InstanceIpv6Prefix::builder().ipv6_prefix(text).build();
        let from = InstanceNetworkInterface::builder()
            .ipv6_prefixes(prefix("fd00:0:0:0:10:0:0:0/80"))
            .ipv6_prefixes(prefix("fd00:0:0:0:9:0:0:0/80"));
        assert_eq!(
            interface(&from.build()).delegated_prefixes,
            ["fd00::9:0:0:0/80", "fd00::10:0:0:0/80"]
        );
    }
}
