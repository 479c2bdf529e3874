//! Which instances a listing or a watch is for. No state and no I/O.

use std::net::IpAddr;

use bulkhead_proto::v1::{Instance, InstanceFilter, InstanceState, TagFilter};
use prost::Message;

use super::addresses::{parse_address, ranges};
use crate::error::Error;

/// Keys and values together.
const MAX_TERMS: usize = 200;
const MAX_BYTES: usize = 16 << 10;
/// What a term costs in memory, beside its text.
const TERM_BYTES: usize = 96;

/// A caller's filter, checked. The default matches everything.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    asked: Option<InstanceFilter>,
    addresses: Vec<IpAddr>,
}

impl Filter {
    pub fn new(asked: Option<InstanceFilter>) -> Result<Self, Error> {
        let Some(filter) = &asked else {
            return Ok(Self::default());
        };
        check(filter)?;
        let addresses = (filter.ip_addresses.iter())
            .map(|text| parse_address("filter.ip_addresses", text))
            .collect::<Result<_, _>>()?;
        Ok(Self { asked, addresses })
    }

    pub fn matches(&self, instance: &Instance) -> bool {
        let Some(filter) = &self.asked else {
            return true;
        };
        let has_tag = |tag: &TagFilter| {
            (instance.tags.get(&tag.key)).is_some_and(|value| allows(&tag.values, value))
        };
        let has_address =
            || ranges(instance).any(|range| self.addresses.iter().any(|one| range.contains(one)));
        filter.tags.iter().all(has_tag)
            && allows(&filter.states, &instance.state)
            && allows(&filter.zones, &instance.zone)
            && allows(&filter.scopes, &instance.scope)
            && allows(&filter.scaling_groups, &instance.scaling_group)
            && (self.addresses.is_empty() || has_address())
    }

    pub fn matches_everything(&self) -> bool {
        self.asked.as_ref().is_none_or(|filter| terms(filter) == 0)
    }

    /// Empty means all.
    pub fn scopes(&self) -> &[String] {
        self.asked.as_ref().map_or(&[], |filter| &filter.scopes)
    }

    /// As the caller spelt it, so that it can compare the two.
    pub fn applied(&self) -> Option<InstanceFilter> {
        self.asked.clone()
    }

    /// An estimate of its memory.
    pub fn bytes(&self) -> usize {
        let bytes = |filter: &InstanceFilter| filter.encoded_len() + terms(filter) * TERM_BYTES;
        self.asked.as_ref().map_or(0, bytes)
    }
}

fn allows<T: PartialEq>(wanted: &[T], value: &T) -> bool {
    wanted.is_empty() || wanted.contains(value)
}

fn terms(filter: &InstanceFilter) -> usize {
    let tags: usize = filter.tags.iter().map(|tag| 1 + tag.values.len()).sum();
    tags + filter.states.len()
        + filter.zones.len()
        + filter.scopes.len()
        + filter.scaling_groups.len()
        + filter.ip_addresses.len()
}

fn check(filter: &InstanceFilter) -> Result<(), Error> {
    let refuse = |problem: String| Err(Error::invalid_argument(problem));
    for (what, count, limit) in [
        ("keys and values", terms(filter), MAX_TERMS),
        ("bytes", filter.encoded_len(), MAX_BYTES),
    ] {
        if count > limit {
            return refuse(format!(
                "the filter has {count} {what}; the limit is {limit}"
            ));
        }
    }
    if let Some(state) = (filter.states.iter()).find(|it| InstanceState::try_from(**it).is_err()) {
        return refuse(format!(
            "filter.states has {state}, which is no state that this provider knows"
        ));
    }
    // Most likely a variable that was not set, and an empty answer would hide that.
    if filter.tags.iter().any(|tag| tag.key.is_empty()) {
        return refuse("filter.tags has an empty key".into());
    }
    for (field, values) in [
        ("zones", &filter.zones),
        ("scopes", &filter.scopes),
        ("scaling_groups", &filter.scaling_groups),
    ] {
        if values.iter().any(String::is_empty) {
            return refuse(format!("filter.{field} has an empty value"));
        }
    }
    Ok(())
}
