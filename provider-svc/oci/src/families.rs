//! Chooses and orders an instance's addresses by `--default-ip-families`.

use bulkhead_proto::v1::{Address, AddressType};
use bulkhead_provider_core::cloud::config::IpFamily;

/// With none, addresses are as Oracle's controller gives them.
#[derive(Default)]
pub(crate) struct Families(pub(crate) Vec<IpFamily>);

impl Families {
    /// An instance that has only one family keeps it.
    pub(crate) fn choose(&self, addresses: Vec<Address>) -> Vec<Address> {
        let Some(&first) = self.0.first() else {
            return addresses;
        };
        let (mut ipv6, ipv4): (Vec<_>, Vec<_>) =
            (addresses.into_iter()).partition(|it| it.address.contains(':'));
        for address in &mut ipv6 {
            address.required_node_label.clear();
        }
        // Oracle calls a global address external, but Kubernetes takes a Node's family from its
        // first internal one.
        let has_internal = (ipv6.iter()).any(|it| it.r#type() == AddressType::InternalIp);
        if first == IpFamily::V6 && !has_internal && !ipv6.is_empty() {
            ipv6.insert(0, ipv6[0].clone());
            ipv6[0].set_type(AddressType::InternalIp);
        }
        if ipv4.is_empty() || ipv6.is_empty() {
            return [ipv4, ipv6].concat();
        }
        let of = |family: &IpFamily| match family {
            IpFamily::V4 => &ipv4,
            IpFamily::V6 => &ipv6,
        };
        self.0.iter().flat_map(of).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use AddressType::{ExternalIp, InternalIp};
    use IpFamily::{V4, V6};

    use super::*;

    fn address(kind: AddressType, text: &str, label: &str) -> Address {
        Address {
            r#type: kind.into(),
            address: text.into(),
            required_node_label: label.into(),
        }
    }

    #[test]
    fn the_first_internal_address_is_of_the_first_family_that_the_instance_has() {
        let all = [
            address(InternalIp, "10.0.0.5", ""),
            address(ExternalIp, "2001:db8::5", "label"),
            address(InternalIp, "fd00::5", "label"),
            address(ExternalIp, "2001:db8::5", ""),
            address(InternalIp, "fd00::5", ""),
            address(InternalIp, "2001:db8::5", ""),
        ];
        let pick = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&it| all[it].clone()));
        for (families, given, chosen) in [
            (&[][..], &[0, 1, 2][..], &[0, 1, 2][..]),
            (&[V4], &[0, 1], &[0]),
            (&[V4, V6], &[0, 1], &[0, 3]),
            (&[V6, V4], &[0, 1], &[5, 3, 0]),
            (&[V6, V4], &[0, 1, 2], &[3, 4, 0]),
            (&[V6], &[0, 2], &[4]),
            (&[V6], &[1], &[5, 3]),
            (&[V6], &[0], &[0]),
        ] {
            let got = Families(families.to_vec()).choose(pick(given));
            assert_eq!(got, pick(chosen), "{families:?} of {given:?}");
        }
    }
}
