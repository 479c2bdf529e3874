//! The choice between scopes. Each is a [`Provider`] of its own, and shares only the leader's
//! terms with the others. With one scope, every call passes straight through.

mod backends;
mod listings;
mod reads;
mod routes;
mod search;
#[cfg(test)]
mod tests;
mod writes;

use std::{fmt::Display, sync::Arc, time::Duration};

use anyhow::Context;
use bulkhead_proto::{NamingRules, v1::Naming};

use crate::{
    Provider,
    error::{Code, Error},
    inventory::Query,
    limits::check_text,
};

/// How long an answer that is at hand waits for a scope that could only add to it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Scopes {
    /// Never empty.
    all: Arc<[Scope]>,
    /// Accepts what any scope's does.
    pub(crate) naming: NamingRules,
}

pub(crate) struct Scope {
    /// Empty if it is the only one.
    pub name: String,
    pub provider: Provider,
}

impl Scope {
    /// The text, with the scope's name if there are several.
    pub fn says(&self, text: impl Display) -> String {
        match self.name.as_str() {
            "" => text.to_string(),
            name => format!("in scope {name}, {text}"),
        }
    }

    /// The error, saying where it arose. A fault of the request is no scope's.
    pub fn blame(&self, error: Error) -> Error {
        match error.code() {
            Code::InvalidArgument => error,
            _ => error.reworded(self.says(&error)),
        }
    }
}

impl From<Provider> for Scopes {
    fn from(provider: Provider) -> Self {
        let (name, naming) = (String::new(), provider.naming.clone());
        let all = Arc::from([Scope { name, provider }]);
        Self { all, naming }
    }
}

impl Scopes {
    /// Takes each provider with its name, before any has been asked anything.
    pub fn new(providers: Vec<(String, Provider)>) -> anyhow::Result<Self> {
        let (_, first) = providers.first().context("there is no scope")?;
        if providers.len() == 1 {
            return Ok(first.clone().into());
        }
        let terms = first.terms.clone();
        let all = Arc::from_iter(providers.into_iter().map(|(name, mut provider)| {
            provider.inventory.name_scope(&name);
            provider.terms = terms.clone();
            Scope { name, provider }
        }));
        let naming = NamingRules::new(&joint_naming(&all))?;
        Ok(Self { all, naming })
    }

    pub(crate) fn all(&self) -> &[Scope] {
        &self.all
    }

    pub(crate) fn first(&self) -> &Provider {
        &self.all[0].provider
    }

    pub(crate) fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    pub(crate) fn joint_naming(&self) -> Naming {
        joint_naming(&self.all)
    }

    /// The scopes with these names, or all for none. A mistyped name is refused, since it would
    /// read as a scope with nothing in it.
    pub(crate) fn named(&self, names: &[String]) -> Result<Vec<usize>, Error> {
        let known = Vec::from_iter(self.all.iter().map(|scope| scope.name.as_str()));
        for name in names {
            check_text("scope", name)?;
            let hint = match self.are_several() {
                true if known.contains(&name.as_str()) => continue,
                true => format!("the scopes are {}", known.join(", ")),
                false => "this provider was given no --scope".to_owned(),
            };
            let message = format!("there is no scope {name:?}: {hint}");
            return Err(Error::invalid_argument(message));
        }
        Ok(self.those(|scope| names.is_empty() || names.contains(&scope.name)))
    }

    /// The scopes that could hold the instance, by the region in its providerID or its name.
    /// A query that is of none goes to the first, which refuses it.
    fn could_hold(&self, query: &Query) -> Vec<usize> {
        let (Query::ProviderId(text) | Query::NodeName(text)) = query;
        let fitting = match query {
            _ if check_text("", text).is_err() => Vec::new(),
            Query::ProviderId(_) => {
                self.those(|it| it.provider.naming.parse_provider_id(text).is_ok())
            }
            Query::NodeName(_) => {
                let name = text.to_ascii_lowercase();
                let is_anyones = !self.naming.gives_out(&name);
                self.those(|it| is_anyones || it.provider.naming.gives_out(&name))
            }
        };
        if fitting.is_empty() { vec![0] } else { fitting }
    }

    /// As [`could_hold`](Self::could_hold), but only the scope that has shown the ID, if one
    /// has: an instance never moves.
    pub(crate) fn likely_hold(&self, query: &Query) -> Vec<usize> {
        let fitting = self.could_hold(query);
        let holder = match query {
            Query::ProviderId(text) if fitting.len() > 1 => {
                let id = self.naming.parse_provider_id(text).map_or("", |it| it.id);
                let holds = |at: &usize| self.all[*at].provider.inventory.has_ended(id).is_some();
                fitting.iter().copied().find(holds)
            }
            _ => None,
        };
        holder.map_or(fitting, |holder| vec![holder])
    }

    /// Whether its breaker is open, so that no answer is worth waiting for.
    fn is_down(&self, at: usize) -> bool {
        self.all[at].provider.inventory.is_cloud_down()
    }

    fn those(&self, fits: impl Fn(&Scope) -> bool) -> Vec<usize> {
        let places = 0..self.all.len();
        places.filter(|at| fits(&self.all[*at])).collect()
    }
}

/// The scopes are of one cloud, so their providerIDs differ only in the region.
fn joint_naming(scopes: &[Scope]) -> Naming {
    let mut joint = Naming::default();
    let add = |all: &mut Vec<String>, more: &[String]| {
        let new = Vec::from_iter(more.iter().filter(|one| !all.contains(one)).cloned());
        all.extend(new);
    };
    for scope in scopes {
        let own = &scope.provider.cloud.profile().naming;
        add(&mut joint.provider_id_patterns, &own.provider_id_patterns);
        add(&mut joint.regions, &own.regions);
        add(&mut joint.node_name_patterns, &own.node_name_patterns);
    }
    joint
}
