//! What a query asks for, once it is checked.

use crate::error::Error;
use bulkhead_proto::{NamingRules, v1::Instance};

use super::{Answer, Query};
use crate::{
    cloud::{Cloud, Field, NameSearch},
    limits::check_text,
};

/// One value of one lookup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LookupKey {
    pub field: Field,
    pub value: String,
}

#[derive(Clone, Debug)]
pub(super) struct Sought {
    /// `None` for a name that only a listing can decide.
    pub key: Option<LookupKey>,
    pub name: Option<String>,
    pub first_name_wins: bool,
    /// What the providerID says, which only matters during a zone's outage.
    pub zone: Option<String>,
}

impl Sought {
    pub fn of(query: Query, naming: &NamingRules, cloud: &dyn Cloud) -> Result<Self, Error> {
        match query {
            Query::ProviderId(text) => {
                check_text("provider_id", &text)?;
                let parsed = naming.parse_provider_id(&text).map_err(|reason| {
                    Error::invalid_argument(format!("provider_id {text:?} {reason}"))
                })?;
                Ok(Self {
                    key: Some(LookupKey {
                        field: Field::Id,
                        value: parsed.id.to_owned(),
                    }),
                    name: None,
                    first_name_wins: false,
                    zone: parsed.zone.map(str::to_owned),
                })
            }
            Query::NodeName(text) => {
                check_node_name(&text)?;
                let name = text.to_ascii_lowercase();
                let key = match cloud.name_search(&name) {
                    NameSearch::Lookup(field, value) => Some(LookupKey { field, value }),
                    NameSearch::Listing => None,
                };
                Ok(Self {
                    key,
                    name: Some(name),
                    first_name_wins: cloud.first_name_wins(),
                    zone: None,
                })
            }
        }
    }

    /// The instance's ID, if the query tells it.
    pub fn id(&self) -> Option<&str> {
        let key = self.key.as_ref()?;
        (key.field == Field::Id).then_some(key.value.as_str())
    }

    pub fn absent(&self) -> Error {
        let sought = self.name.as_deref().or(self.id()).unwrap_or_default();
        Error::not_found(format!("the cloud shows no instance {sought:?}"))
    }

    /// Whether the instance is alive and answers to the name that is sought.
    pub fn fits_by_name(&self, instance: &Instance) -> bool {
        !instance.is_terminated() && (self.name.as_ref()).is_some_and(|n| instance.answers_to(n))
    }

    /// The answer, given everything that matched. A name goes to its one match inside the
    /// cluster's network, or with none there, to its one match with the cluster's tag. Whatever
    /// else matches makes it unknown: only a name that nothing has is absent.
    pub fn choose(&self, mut matches: Vec<Answer>, network_id: &str) -> Result<Answer, Error> {
        let Some(name) = &self.name else {
            return matches.pop().ok_or_else(|| self.absent());
        };
        // Sorted, so that an error has the same words each time, and a caller can tell a repeat.
        matches.sort_by(|one, other| one.instance.id.cmp(&other.instance.id));
        let names_an_id = self.id().is_some() && network_id.is_empty();
        let (mut candidates, outside): (Vec<_>, Vec<_>) = (matches.into_iter())
            .partition(|answer| names_an_id || is_inside(&answer.instance, network_id));
        let is_tagged = |answer: &Answer| answer.instance.cluster_tagged;
        let (tagged, strangers): (Vec<_>, Vec<_>) = outside.into_iter().partition(is_tagged);
        // A tagged match outside is a rival even to one inside, unless that is tagged too.
        if !candidates.iter().any(is_tagged) {
            candidates.extend(tagged);
        }
        // A first name never wins over the cluster's tag.
        let any_tagged = candidates.iter().any(is_tagged);
        let wins =
            |one: &Answer| one.instance.names.first() == Some(name) && is_tagged(one) == any_tagged;
        if self.first_name_wins && candidates.iter().filter(|one| wins(one)).count() == 1 {
            candidates.retain(wins);
        }
        let problem = match (candidates.pop(), candidates.first(), strangers.first()) {
            (Some(only), None, _) => return Ok(only),
            (None, _, None) => return Err(self.absent()),
            (Some(one), Some(other), _) => format!(
                "is ambiguous: it fits {} and {}",
                other.instance.id, one.instance.id
            ),
            (None, _, Some(Answer { instance, .. })) => format!(
                "fits {}, which lacks the cluster's tag, and whose network {:?} is not known to \
                 be the cluster's",
                instance.id, instance.network_id
            ),
        };
        Err(Error::failed_precondition(format!(
            "the name {name:?} {problem}; give the Node a providerID"
        )))
    }
}

/// Whether it is in the cluster's network. If that is not known, membership stands in.
pub(super) fn is_inside(instance: &Instance, network_id: &str) -> bool {
    match (network_id, instance.network_id.as_str()) {
        ("", _) => instance.member,
        // An instance loses its network as it ends.
        (_, "") => instance.is_ending(),
        (ours, its) => ours == its,
    }
}

/// Whether a name can ever go to it.
pub(super) fn is_candidate(instance: &Instance, network_id: &str) -> bool {
    instance.cluster_tagged || is_inside(instance, network_id)
}

/// Lets only host names through, since one value that the cloud rejects fails its whole batch.
fn check_node_name(name: &str) -> Result<(), Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    check_text("node_name", name)?;
    if name.is_empty() || name.len() > 253 || !name.bytes().all(allowed) {
        return Err(Error::invalid_argument(format!(
            "node_name {name:?} is not a Node's name: the limit is 253 letters, digits, - . and _"
        )));
    }
    Ok(())
}
