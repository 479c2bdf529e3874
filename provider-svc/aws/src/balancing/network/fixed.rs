//! What an NLB gets when it is made, and keeps.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::types::SubnetMapping;
use bulkhead_provider_core::cloud::{CloudError, balancing::Failure};

use crate::balancing::{
    annotations as key,
    model::{Network, Subnet, join},
    problems::invalid,
    visit::Visit,
    wish::Wish,
};

/// An Elastic IP goes to the subnet in the same place, and a private address to the one that holds it.
pub(super) fn mappings(wish: &Wish, subnets: &[Subnet]) -> Result<Vec<SubnetMapping>, Failure> {
    let ids = join(subnets.iter().map(|subnet| &subnet.id));
    for (field, count) in [
        (key::ALLOCATIONS, wish.allocations.len()),
        (key::PRIVATE_ADDRESSES, wish.private_addresses.len()),
    ] {
        if count != 0 && count != subnets.len() {
            return Err(invalid(
                field,
                format!("lists {count}, but needs one for each of {ids}"),
            ));
        }
    }
    let mapping = |(index, subnet): (usize, &Subnet)| {
        let mut addresses = wish.private_addresses.iter();
        let address = addresses.find(|it| subnet.cidr.is_some_and(|cidr| cidr.contains(*it)));
        if address.is_none() && !wish.private_addresses.is_empty() {
            let why = format!("has no address that lies in {}", subnet.id);
            return Err(invalid(key::PRIVATE_ADDRESSES, why));
        }
        Ok(SubnetMapping::builder()
            .subnet_id(&subnet.id)
            .set_allocation_id(wish.allocations.get(index).cloned())
            .set_private_ipv4_address(address.map(ToString::to_string))
            .build())
    };
    subnets.iter().enumerate().map(mapping).collect()
}

impl Visit {
    /// Warns of each such setting that has changed since.
    pub(super) async fn report_fixed(
        &self,
        wish: &Wish,
        network: &Network,
    ) -> Result<(), CloudError> {
        const KEPT: &str = "an NLB keeps those that it was made with";
        self.has_the_scheme(wish, &network.front);
        if !wish
            .allocations
            .iter()
            .all(|it| network.addresses.contains(it))
        {
            self.not_in_effect(key::ALLOCATIONS, KEPT);
        }
        if !(wish.private_addresses.iter()).all(|it| network.addresses.contains(&it.to_string())) {
            self.not_in_effect(key::PRIVATE_ADDRESSES, KEPT);
        }
        if !wish.subnets.is_empty() {
            let named = self.subnets(&wish.subnets).await?.unwrap_or_default();
            let actual = &network.front.subnets;
            if BTreeSet::from_iter(named.into_iter().map(|subnet| subnet.id)) != *actual {
                self.not_in_effect(key::SUBNETS, format!("{KEPT}, {}", join(actual)));
            }
        }
        Ok(())
    }
}
