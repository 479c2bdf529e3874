//! A Node's addresses, in upstream's order and types. EC2 promises no order at any level, so
//! each list is sorted: two reads of one instance always give the same addresses.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use aws_sdk_ec2::types::{Instance, InstanceNetworkInterface, NetworkInterfaceStatus};
use bulkhead_proto::v1::{Address, AddressType};

use crate::config::IpFamily;

/// The interfaces in use, by card and then by device.
pub(crate) fn attached_interfaces(instance: &Instance) -> Vec<&InstanceNetworkInterface> {
    let mut interfaces: Vec<_> = instance.network_interfaces().iter().collect();
    interfaces.retain(|interface| interface.status() == Some(&NetworkInterfaceStatus::InUse));
    interfaces.sort_by_key(|&interface| {
        let place = interface.attachment().map(|attachment| {
            let card = attachment.network_card_index().unwrap_or(0);
            (card, attachment.device_index().unwrap_or(i32::MAX))
        });
        (place.is_none(), place, interface.network_interface_id())
    });
    interfaces
}

/// With no `families`, an instance gets the family that it has. One that has both gets the
/// `default` ones, or else IPv4.
pub(crate) fn addresses(
    instance: &Instance,
    families: &[IpFamily],
    default: &[IpFamily],
) -> Vec<Address> {
    let interfaces = attached_interfaces(instance);
    let ipv4: Vec<_> = interfaces.iter().flat_map(|i| ipv4_of(i)).collect();
    let ipv6 = || interfaces.iter().filter_map(|i| ipv6_of(i, instance));
    let families = match families {
        [] if ipv4.is_empty() => &[IpFamily::V6, IpFamily::V4],
        [] if default.is_empty() || ipv6().next().is_none() => &[IpFamily::V4][..],
        [] => default,
        given => given,
    };
    let mut addresses = Vec::new();
    for family in families {
        match family {
            IpFamily::V6 => addresses.extend(ipv6().map(|ip| entry(AddressType::InternalIp, ip))),
            IpFamily::V4 => {
                addresses.extend(ipv4.iter().map(|ip| entry(AddressType::InternalIp, ip)));
                addresses.extend(public_ip_and_names(instance));
            }
        }
    }
    addresses
}

/// Also those that no Node shows, such as further IPv6 addresses and Elastic IPs.
pub(crate) fn all_addresses(interface: &InstanceNetworkInterface) -> Vec<String> {
    let ipv4 = || interface.private_ip_addresses().iter();
    let public = (ipv4().filter_map(|it| it.association()))
        .chain(interface.association())
        .flat_map(|it| [it.public_ip(), it.carrier_ip(), it.customer_owned_ip()]);
    let all = (ipv4().map(|it| it.private_ip_address()))
        .chain([interface.private_ip_address()])
        .chain(
            interface
                .ipv6_addresses()
                .iter()
                .map(|it| it.ipv6_address()),
        )
        .chain(public);
    let sorted: BTreeSet<IpAddr> = all.filter_map(|text| text?.parse().ok()).collect();
    sorted.iter().map(IpAddr::to_string).collect()
}

fn public_ip_and_names(instance: &Instance) -> impl Iterator<Item = Address> {
    let public_ip = instance.public_ip_address();
    [
        (
            AddressType::ExternalIp,
            public_ip.filter(|ip| ip.parse::<Ipv4Addr>().is_ok()),
        ),
        (AddressType::InternalDns, instance.private_dns_name()),
        (AddressType::Hostname, instance.private_dns_name()),
        (AddressType::ExternalDns, instance.public_dns_name()),
    ]
    .into_iter()
    .filter_map(|(kind, text)| Some(entry(kind, text.filter(|text| !text.is_empty())?)))
}

/// The primary address, then the others in ascending order.
fn ipv4_of(interface: &InstanceNetworkInterface) -> Vec<Ipv4Addr> {
    let listed = interface.private_ip_addresses().iter();
    let mut ranked: Vec<(bool, Ipv4Addr)> = listed
        .filter_map(|address| {
            let text = address.private_ip_address()?;
            let primary =
                address.primary() == Some(true) || interface.private_ip_address() == Some(text);
            Some((!primary, text.parse().ok()?))
        })
        .collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, address)| address).collect()
}

/// The one flagged as primary, else the one that EC2 calls the instance's, else the lowest.
fn ipv6_of(interface: &InstanceNetworkInterface, instance: &Instance) -> Option<Ipv6Addr> {
    let own: Option<Ipv6Addr> = instance.ipv6_address().and_then(|ip| ip.parse().ok());
    let ranked = interface.ipv6_addresses().iter().filter_map(|address| {
        let ip = address.ipv6_address()?.parse().ok()?;
        Some((address.is_primary_ipv6() != Some(true), own != Some(ip), ip))
    });
    ranked.min().map(|(_, _, ip)| ip)
}

fn entry(kind: AddressType, address: impl ToString) -> Address {
    Address {
        r#type: kind.into(),
        address: address.to_string(),
        ..Address::default()
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{
        InstanceIpv6Address, InstanceNetworkInterfaceAssociation,
        InstanceNetworkInterfaceAttachment, InstancePrivateIpAddress,
    };

    use super::*;

    /// The first IPv4 address is the primary one.
    fn interface(card: i32, device: i32, addresses: &[&str]) -> InstanceNetworkInterface {
        let attachment = InstanceNetworkInterfaceAttachment::builder()
            .network_card_index(card)
            .device_index(device);
        let mut interface = InstanceNetworkInterface::builder()
            .status(NetworkInterfaceStatus::InUse)
            .attachment(attachment.build());
        for (index, &address) in addresses.iter().enumerate() {
            interface = if address.contains(':') {
                let address = InstanceIpv6Address::builder().ipv6_address(address);
                interface.ipv6_addresses(address.build())
            } else {
                let address = InstancePrivateIpAddress::builder().private_ip_address(address);
                interface.private_ip_addresses(address.primary(index == 0).build())
            };
        }
        interface.build()
    }

    fn instance(interfaces: Vec<InstanceNetworkInterface>) -> Instance {
        Instance::builder()
            .set_network_interfaces(Some(interfaces))
            .public_dns_name("")
            .build()
    }

    fn texts(instance: &Instance, families: &[IpFamily]) -> Vec<String> {
        let all = addresses(instance, families, &[]).into_iter();
        all.map(|entry| entry.address).collect()
    }

    #[test]
    fn families_come_in_blocks_with_upstreams_types() {
        let mut instance = instance(vec![interface(0, 0, &["10.0.0.5", "2600:1F14:0:0::0A"])]);
        instance.public_ip_address = Some("203.0.113.9".into());
        instance.private_dns_name = Some("private".into());
        instance.public_dns_name = Some("public".into());
        let expected = [
            entry(AddressType::InternalIp, "2600:1f14::a"),
            entry(AddressType::InternalIp, "10.0.0.5"),
            entry(AddressType::ExternalIp, "203.0.113.9"),
            entry(AddressType::InternalDns, "private"),
            entry(AddressType::Hostname, "private"),
            entry(AddressType::ExternalDns, "public"),
        ];
        let both = [IpFamily::V6, IpFamily::V4];
        assert_eq!(addresses(&instance, &both, &[]), expected);
        assert_eq!(addresses(&instance, &both[..1], &[]), expected[..1]);
        assert_eq!(addresses(&instance, &[], &[]), expected[1..]);
        assert_eq!(addresses(&instance, &[], &both), expected);
        assert_eq!(addresses(&instance, &[], &both[..1]), expected[..1]);
        assert_eq!(addresses(&instance, &both[1..], &both), expected[1..]);
    }

    #[test]
    fn the_default_families_take_nothing_from_an_instance_that_has_one() {
        for address in ["10.0.0.5", "fd00::1"] {
            let mut instance = instance(vec![interface(0, 0, &[address])]);
            instance.private_dns_name = Some("private".into());
            for default in [IpFamily::V4, IpFamily::V6] {
                let all = addresses(&instance, &[], &[default]).into_iter();
                let all = Vec::from_iter(all.map(|entry| entry.address));
                assert_eq!(all, [address, "private", "private"]);
            }
        }
    }

    #[test]
    fn the_order_of_a_reply_does_not_matter() {
        let mut instance = instance(vec![
            interface(1, 0, &["10.0.2.1"]),
            interface(0, 3, &["10.0.1.1", "fd00::3"]),
            interface(
                0,
                0,
                &["10.0.0.50", "10.0.0.10", "10.0.0.9", "fd00::2", "fd00::1"],
            ),
        ]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let interfaces = instance.network_interfaces.as_mut().unwrap();
            random.shuffle(interfaces);
            for interface in interfaces {
                random.shuffle(interface.private_ip_addresses.get_or_insert_default());
                random.shuffle(interface.ipv6_addresses.get_or_insert_default());
            }
            assert_eq!(
                texts(&instance, &[IpFamily::V6, IpFamily::V4]).join(" "),
                "fd00::1 fd00::3 10.0.0.50 10.0.0.9 10.0.0.10 10.0.1.1 10.0.2.1"
            );
        }
    }

    #[test]
    fn a_primary_ipv6_address_outranks_the_instances_own_and_a_lower_one() {
        let mut instance = instance(vec![interface(0, 0, &["fd00::1", "fd00::2", "fd00::3"])]);
        instance.ipv6_address = Some("fd00::2".into());
        assert_eq!(texts(&instance, &[IpFamily::V6]), ["fd00::2"]);
        let interface = &mut instance.network_interfaces.as_mut().unwrap()[0];
        interface.ipv6_addresses.as_mut().unwrap()[2].is_primary_ipv6 = Some(true);
        assert_eq!(texts(&instance, &[IpFamily::V6]), ["fd00::3"]);
    }

    #[test]
    fn an_ipv6_only_instance_has_an_address_unless_ipv4_is_demanded() {
        let instance = instance(vec![interface(0, 0, &["fd00::1"])]);
        assert_eq!(texts(&instance, &[]), ["fd00::1"]);
        assert!(texts(&instance, &[IpFamily::V4]).is_empty());
    }

    #[test]
    fn an_interface_has_every_address_once_with_those_of_its_associations() {
        let mut interface = interface(0, 1, &["10.0.0.10", "10.0.0.9", "FD00:0::2", "fd00::1"]);
        let association = InstanceNetworkInterfaceAssociation::builder;
        interface.private_ip_address = Some("10.0.0.10".into());
        interface.association = Some(association().carrier_ip("198.51.100.1").build());
        interface.private_ip_addresses.as_mut().unwrap()[1].association =
            Some(association().public_ip("203.0.113.9").build());
        assert_eq!(
            all_addresses(&interface).join(" "),
            "10.0.0.9 10.0.0.10 198.51.100.1 203.0.113.9 fd00::1 fd00::2"
        );
    }

    #[test]
    fn unattached_interfaces_and_unparsable_addresses_are_left_out() {
        let mut attaching = interface(0, 1, &["10.0.1.1"]);
        attaching.status = Some(NetworkInterfaceStatus::Attaching);
        let instance = instance(vec![attaching, interface(0, 0, &["10.0.0.5", "junk"])]);
        assert_eq!(texts(&instance, &[]), ["10.0.0.5"]);
    }
}
