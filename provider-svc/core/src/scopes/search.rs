//! One query's replies from several scopes, and what they add up to.

use std::{collections::BTreeMap, sync::Arc};

use bulkhead_proto::{short_name, v1::Instance};

use super::Scope;
use crate::{
    cloud::scope::mark,
    error::{Code, Error},
    inventory::{Answer, Query},
};

pub(super) struct Search {
    pub query: Query,
    /// The scopes that could hold the instance.
    pub candidates: Vec<usize>,
    /// The scopes that are being asked.
    pub awaited: Vec<usize>,
    /// By scope.
    pub replies: BTreeMap<usize, Result<Answer, Error>>,
}

impl Search {
    /// Whether no reply that is still to come is worth waiting for. An ID is one instance's, but
    /// a name may have a twin in any scope that `may_answer`.
    pub fn is_settled(&self, may_answer: impl Fn(usize) -> bool) -> bool {
        match self.found() {
            None => self.awaited.is_empty(),
            Some((_, answer)) => {
                !self.may_have_twin(&answer.instance)
                    || !self.awaited.iter().copied().any(may_answer)
            }
        }
    }

    /// Turns to the scopes that were not asked, if the one that had the instance has lost it.
    pub fn widen(&mut self) {
        self.awaited.clear();
        if self.replies.values().all(is_absent) {
            let unasked = |at: &&usize| !self.replies.contains_key(*at);
            self.awaited = self.candidates.iter().filter(unasked).copied().collect();
        }
    }

    /// Whether every scope that could hold the instance says that it does not.
    pub fn is_absent(&self) -> bool {
        (self.candidates.iter()).all(|at| self.replies.get(at).is_some_and(is_absent))
    }

    /// `doubts` says, for a scope that vouches for no absence, why.
    pub fn verdict(
        &self,
        scopes: &[Scope],
        doubts: &BTreeMap<usize, Error>,
    ) -> Result<Answer, Error> {
        if let Some((at, answer)) = self.found() {
            self.check_no_twin(scopes, at, &answer.instance)?;
            let mut answer = answer.clone();
            // One from outside the cluster's network has not passed through the store.
            if answer.instance.scope.is_empty() {
                mark(Arc::make_mut(&mut answer.instance), &scopes[at].name);
            }
            return Ok(answer);
        }
        let errors = || (self.replies.iter()).filter_map(|(at, it)| Some((at, it.as_ref().err()?)));
        let unknown = errors().find(|(_, error)| error.code() != Code::NotFound);
        let doubt = || (self.candidates.iter()).find_map(|at| doubts.get_key_value(at));
        Err(match (unknown.or_else(doubt), errors().next()) {
            (Some((at, error)), _) => scopes[*at].blame(error.clone()),
            (None, Some((_, absent))) if self.is_absent() => {
                self.misnamed(scopes).unwrap_or_else(|| absent.clone())
            }
            _ => Error::internal("a scope gave no answer"),
        })
    }

    /// DHCP options that were copied from another region give an instance that region's domain.
    fn misnamed(&self, scopes: &[Scope]) -> Option<Error> {
        let Query::NodeName(name) = &self.query else {
            return None;
        };
        let mut unasked = (0..scopes.len()).filter(|at| !self.candidates.contains(at));
        unasked.find_map(|at| {
            let inventory = &scopes[at].provider.inventory;
            let instance = inventory.last_matches(self.query.clone()).pop()?;
            Some(Error::failed_precondition(format!(
                "the name {name:?} fits {} in scope {}, but has another region's domain; give the \
                 Node a providerID",
                instance.id, scopes[at].name
            )))
        })
    }

    fn found(&self) -> Option<(usize, &Answer)> {
        (self.replies.iter()).find_map(|(at, reply)| Some((*at, reply.as_ref().ok()?)))
    }

    fn may_have_twin(&self, found: &Instance) -> bool {
        matches!(&self.query, Query::NodeName(name) if short_name(name) != found.id)
    }

    /// A scope that gave no clear answer counts with what it last showed.
    fn check_no_twin(&self, scopes: &[Scope], home: usize, found: &Instance) -> Result<(), Error> {
        let (Query::NodeName(name), true) = (&self.query, self.may_have_twin(found)) else {
            return Ok(());
        };
        for &at in self.candidates.iter().filter(|at| **at != home) {
            let namesakes = match self.replies.get(&at) {
                Some(Ok(answer)) => vec![answer.instance.clone()],
                Some(reply) if is_absent(reply) => continue,
                _ => scopes[at]
                    .provider
                    .inventory
                    .last_matches(self.query.clone()),
            };
            if let Some(twin) = namesakes.iter().find(|other| other.id != found.id) {
                return Err(Error::failed_precondition(format!(
                    "the name {name:?} is ambiguous: it fits {} in scope {} and {} in scope {}; \
                     give the Node a providerID",
                    found.id, scopes[home].name, twin.id, scopes[at].name
                )));
            }
        }
        Ok(())
    }
}

pub(super) fn is_absent(reply: &Result<Answer, Error>) -> bool {
    matches!(reply, Err(error) if error.code() == Code::NotFound)
}
