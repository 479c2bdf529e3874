//! Which instance has an IP address.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use bulkhead_proto::v1::Instance;
use ipnet::IpNet;
use tokio::time::Instant;

use super::{Answer, Packed};
use crate::{error::Error, limits::check_text};

/// How many of an address's holders an error names.
const NAMED_HOLDERS: usize = 5;

/// A member that has an address, as a read that began at `read_at` showed it.
#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub instance: Packed,
    pub read_at: Instant,
    pub stale: bool,
}

/// Refuses leading zeros in IPv4, which some programs read as octal and others as decimal.
pub(crate) fn parse_address(field: &str, text: &str) -> Result<IpAddr, Error> {
    check_text(field, text)?;
    let trimmed = text.trim();
    let parsed = match (trimmed.strip_prefix('[')).and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().map(IpAddr::V6),
        None => trimmed.parse(),
    };
    parsed.map(|address| address.to_canonical()).map_err(|_| {
        Error::invalid_argument(format!(
            "{field} {text:?} is not an IP address: write it like 10.0.1.5 or fd00::5, with no \
             port, prefix length or zone, and no leading zeros in IPv4"
        ))
    })
}

/// What the cloud delivers to the instance: each address as a range of one, and its prefixes.
pub(super) fn ranges(instance: &Instance) -> impl Iterator<Item = IpNet> {
    let interfaces = || instance.interfaces.iter();
    let addresses = (instance.addresses.iter().map(|entry| &entry.address))
        .chain(interfaces().flat_map(|it| &it.ip_addresses))
        .filter_map(|text| text.parse::<IpAddr>().ok());
    let prefixes = (interfaces().flat_map(|it| &it.delegated_prefixes))
        .filter_map(|text| Some(text.parse::<IpNet>().ok()?.trunc()));
    (addresses.map(IpNet::from).chain(prefixes)).filter(|_| !instance.is_terminated())
}

#[derive(Default)]
pub(super) struct AddressIndex {
    ids_by_range: BTreeSet<(IpNet, Arc<str>)>,
    /// Every prefix length that a range has had. There are about four.
    lengths: BTreeSet<u8>,
}

impl AddressIndex {
    pub fn insert(&mut self, instance: &Instance, id: &Arc<str>) {
        for range in ranges(instance) {
            self.lengths.insert(range.prefix_len());
            self.ids_by_range.insert((range, id.clone()));
        }
    }

    pub fn remove(&mut self, instance: &Instance, id: &Arc<str>) {
        for range in ranges(instance) {
            self.ids_by_range.remove(&(range, id.clone()));
        }
    }

    pub fn holders(&self, address: IpAddr) -> BTreeSet<&str> {
        let with_range = |range: IpNet| {
            let from = self.ids_by_range.range((range, Arc::default())..);
            from.take_while(move |(found, _)| *found == range)
                .map(|(_, id)| &**id)
        };
        (self.lengths.iter())
            .filter_map(|length| Some(IpNet::new(address, *length).ok()?.trunc()))
            .flat_map(with_range)
            .collect()
    }
}

/// The one holder. Never absent, since the cloud was not asked and only members were looked at.
pub(crate) fn choose_holder(address: IpAddr, holders: &[Holder]) -> Result<Answer, Error> {
    let answer = |holder: &Holder| Answer {
        stale: holder.stale,
        ..Answer::new(holder.instance.unpack(), holder.read_at)
    };
    let all: Vec<_> = holders.iter().map(answer).collect();
    let has_passed_it_on = |old: &Instance| {
        let is_heir = |new: &Instance| {
            !new.is_ending() && (&new.scope, &new.network_id) == (&old.scope, &old.network_id)
        };
        old.is_ending() && all.iter().any(|other| is_heir(&other.instance))
    };
    let rivals = Vec::from_iter(all.iter().filter(|one| !has_passed_it_on(&one.instance)));
    let problem = match rivals[..] {
        [only] => return Ok(only.clone()),
        [] => format!(
            "no member of the cluster had the address {address} when it was last listed; a newer \
             instance, or something outside the cluster, may have it"
        ),
        _ => {
            let named = rivals.iter().take(NAMED_HOLDERS);
            format!(
                "the address {address} is ambiguous: {} members have it ({}); filter a listing by \
                 it to see them all",
                rivals.len(),
                Vec::from_iter(named.map(|one| whereabouts(&one.instance))).join(", ")
            )
        }
    };
    Err(Error::failed_precondition(problem))
}

fn whereabouts(instance: &Instance) -> String {
    let (id, network) = (&instance.id, &instance.network_id);
    match instance.scope.as_str() {
        "" => format!("{id} in network {network:?}"),
        scope => format!("{id} in network {network:?} of scope {scope}"),
    }
}
