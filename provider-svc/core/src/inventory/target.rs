//! What a query asks for, once it is checked.

use crate::error::Error;
use bulkhead_proto::{NamingRules, v1::Instance};

use super::{Answer, Query};
use crate::{
    cloud::{Cloud, Field, NameSearch},
    limits::check_text,
};

/// One value of one lookup.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub field: Field,
    pub value: String,
}

#[derive(Clone, Debug)]
pub(super) struct Sought {
    /// `None` for a name that only a listing can decide.
    pub key: Option<Key>,
    pub name: Option<String>,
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
                    key: Some(Key {
                        field: Field::Id,
                        value: parsed.id.to_owned(),
                    }),
                    name: None,
                    zone: parsed.zone.map(str::to_owned),
                })
            }
            Query::NodeName(text) => {
                check_node_name(&text)?;
                let name = text.to_ascii_lowercase();
                let key = match cloud.name_search(&name) {
                    NameSearch::Lookup(field, value) => Some(Key { field, value }),
                    NameSearch::Listing => None,
                };
                Ok(Self {
                    key,
                    name: Some(name),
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

    /// The answer, given everything that matched.
    pub fn choose(&self, mut matches: Vec<Answer>, network_id: &str) -> Result<Answer, Error> {
        let Some(name) = &self.name else {
            return matches.pop().ok_or_else(|| self.absent());
        };
        // The same words every time, so that a caller can tell a repeat.
        matches.sort_by(|one, other| one.instance.id.cmp(&other.instance.id));
        let names_an_id = self.id().is_some() && network_id.is_empty();
        let (mut inside, outside): (Vec<_>, Vec<_>) = (matches.into_iter())
            .partition(|answer| names_an_id || is_inside(&answer.instance, network_id));
        let problem = match (inside.pop(), inside.first(), outside.first()) {
            (Some(only), None, _) => return Ok(only),
            (None, _, None) => return Err(self.absent()),
            (Some(one), Some(other), _) => format!(
                "is ambiguous: it fits {} and {}",
                other.instance.id, one.instance.id
            ),
            (None, _, Some(Answer { instance, .. })) => format!(
                "fits only {}, in {}, which is not known to be the cluster's network",
                instance.id, instance.network_id
            ),
        };
        Err(Error::failed_precondition(format!(
            "the name {name:?} {problem}; give the Node a providerID"
        )))
    }
}

/// Whether names are matched against it. If the network is not known, membership stands in.
pub(super) fn is_inside(instance: &Instance, network_id: &str) -> bool {
    match network_id {
        "" => instance.member,
        ours => instance.network_id == ours || instance.network_id.is_empty(),
    }
}

/// One value that the cloud rejects would fail its whole batch, so only host names get there.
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
