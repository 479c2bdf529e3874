//! A Node's addresses: the instance's, narrowed by the kubelet's `--node-ip`.

use std::net::IpAddr;

use bulkhead_proto::v1::{AddressType, Instance};

use super::blocker::{Blocker, NODE_IP_ANNOTATION, NodeIpError};
use crate::model::{Address, Node};

const HOSTNAME: &str = "Hostname";

pub(super) fn wanted(node: &Node, instance: &Instance) -> Result<Vec<Address>, Blocker> {
    let applicable = instance.addresses.iter().filter(|given| {
        let label = &given.required_node_label;
        label.is_empty() || node.labels.contains_key(label)
    });
    let mut addresses: Vec<_> = applicable
        .filter_map(|given| Some(Address::new(kind(given.r#type())?, &given.address)))
        .collect();
    if !addresses.iter().any(|one| one.kind.ends_with("IP")) {
        return Err(Blocker::NoAddress(instance.id.clone()));
    }
    if !addresses.iter().any(|one| one.kind == HOSTNAME) {
        let own = node.addresses.iter().filter(|one| one.kind == HOSTNAME);
        addresses.extend(own.cloned());
    }
    if let Some(annotation) = node.annotations.get(NODE_IP_ANNOTATION) {
        addresses = narrowed(&addresses, annotation).map_err(Blocker::NodeIp)?;
    }
    // The API server refuses a list with a repeat.
    let mut distinct = Vec::with_capacity(addresses.len());
    for address in addresses {
        if !distinct.contains(&address) {
            distinct.push(address);
        }
    }
    Ok(distinct)
}

/// The first InternalIP before and after, if they are of different families. Pods take their
/// primary family from it.
pub fn family_change(node: &Node, wanted: &Node) -> Option<(IpAddr, IpAddr)> {
    let first = |node: &Node| {
        let internal = node.addresses.iter().find(|one| one.kind == "InternalIP");
        parse_ip(&internal?.address)
    };
    (first(node).zip(first(wanted))).filter(|(old, new)| old.is_ipv4() != new.is_ipv4())
}

fn kind(address_type: AddressType) -> Option<&'static str> {
    match address_type {
        AddressType::InternalIp => Some("InternalIP"),
        AddressType::ExternalIp => Some("ExternalIP"),
        AddressType::InternalDns => Some("InternalDNS"),
        AddressType::ExternalDns => Some("ExternalDNS"),
        AddressType::Hostname => Some(HOSTNAME),
        AddressType::Unspecified => None,
    }
}

/// The named addresses come first, and displace all others of their types.
fn narrowed(addresses: &[Address], annotation: &str) -> Result<Vec<Address>, NodeIpError> {
    let mut chosen: Vec<Address> = Vec::new();
    for ip in node_ips(annotation).ok_or_else(|| NodeIpError::Malformed(annotation.to_owned()))? {
        let before = chosen.len();
        let equal = addresses
            .iter()
            .filter(|one| parse_ip(&one.address) == Some(ip));
        chosen.extend(equal.cloned());
        if chosen.len() == before {
            return Err(NodeIpError::NotOnInstance(ip));
        }
    }
    let displaced = |address: &Address| chosen.iter().any(|one| one.kind == address.kind);
    let rest = addresses.iter().filter(|address| !displaced(address));
    Ok(chosen.iter().chain(rest).cloned().collect())
}

fn node_ips(annotation: &str) -> Option<Vec<IpAddr>> {
    let ips: Vec<_> = annotation.split(',').map(parse_ip).collect::<Option<_>>()?;
    match ips[..] {
        [_] => Some(ips),
        [first, second] if first.is_ipv4() != second.is_ipv4() => Some(ips),
        _ => None,
    }
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1;

    use super::*;

    fn instance(addresses: &[(AddressType, &str)]) -> Instance {
        let address = |(kind, address): &(AddressType, &str)| v1::Address {
            r#type: (*kind).into(),
            address: (*address).into(),
            ..v1::Address::default()
        };
        Instance {
            addresses: addresses.iter().map(address).collect(),
            ..Instance::default()
        }
    }

    fn listed(node: &Node, instance: &Instance) -> Result<String, Blocker> {
        let addresses = wanted(node, instance)?.into_iter();
        Ok(addresses
            .map(|one| one.address)
            .collect::<Vec<_>>()
            .join(" "))
    }

    fn with_node_ip(annotation: &str) -> Result<String, Blocker> {
        let mut node = Node::named("n");
        node.annotations.insert(NODE_IP_ANNOTATION, annotation);
        let instance = instance(&[
            (AddressType::InternalIp, "10.0.0.1"),
            (AddressType::InternalIp, "10.0.0.2"),
            (AddressType::ExternalIp, "192.0.2.1"),
            (AddressType::Hostname, "host"),
            (AddressType::InternalIp, "2001:db8::1"),
        ]);
        listed(&node, &instance)
    }

    #[test]
    fn the_node_ip_goes_first_and_displaces_its_type() {
        for (annotation, expected) in [
            ("10.0.0.2", "10.0.0.2 192.0.2.1 host"),
            ("192.0.2.1", "192.0.2.1 10.0.0.1 10.0.0.2 host 2001:db8::1"),
            (
                "2001:DB8:0::1,10.0.0.1",
                "2001:db8::1 10.0.0.1 192.0.2.1 host",
            ),
        ] {
            assert_eq!(with_node_ip(annotation).unwrap(), expected);
        }
    }

    #[test]
    fn a_node_ip_that_is_malformed_or_not_the_instances_blocks() {
        for annotation in ["", "host", "10.0.0.1, 2001:db8::1", "10.0.0.1,10.0.0.2"] {
            let malformed = NodeIpError::Malformed(annotation.into());
            assert_eq!(with_node_ip(annotation), Err(Blocker::NodeIp(malformed)));
        }
        for annotation in ["10.0.0.3", "0.0.0.0", "10.0.0.1,::"] {
            let blocker = with_node_ip(annotation).unwrap_err();
            assert!(matches!(
                blocker,
                Blocker::NodeIp(NodeIpError::NotOnInstance(_))
            ));
        }
    }

    #[test]
    fn the_kubelets_hostname_stays_only_if_the_cloud_gives_none() {
        let mut node = Node::named("n");
        node.addresses.push(Address::new(HOSTNAME, "own"));
        let ip = (AddressType::InternalIp, "2001:db8::1");
        assert_eq!(listed(&node, &instance(&[ip])).unwrap(), "2001:db8::1 own");
        let named = instance(&[ip, (AddressType::Hostname, "given")]);
        assert_eq!(listed(&node, &named).unwrap(), "2001:db8::1 given");
    }

    #[test]
    fn repeats_unknown_types_and_addresses_for_other_nodes_are_left_out() {
        let mut instance = instance(&[
            (AddressType::InternalIp, "10.0.0.1"),
            (AddressType::InternalIp, "10.0.0.1"),
            (AddressType::Unspecified, "new"),
            (AddressType::InternalIp, "2001:db8::1"),
        ]);
        instance.addresses[3].required_node_label = "dual-stack".into();
        let mut node = Node::named("n");
        assert_eq!(listed(&node, &instance).unwrap(), "10.0.0.1");
        node.labels.insert("dual-stack", "");
        assert_eq!(listed(&node, &instance).unwrap(), "10.0.0.1 2001:db8::1");
    }
}
