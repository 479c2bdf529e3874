//! The truth about one instance and its Node.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    /// The cloud is about to deny that it exists, and its Node is not Ready.
    Hidden,
    Shown,
    /// Its Node is Ready again, and was not deleted.
    Recovered,
    OptedOut,
    /// Its Node is about to get the label that keeps it out of load balancers.
    Excluded,
    /// That label has gone.
    Readmitted,
    /// Its Node has the finalizer and a Pod, so it will stay until `Drained`.
    Occupied,
    /// Its owner is about to delete its Node.
    DeletedByUser,
    /// It has a Node again. The checker must have seen the last one go.
    RegisteredAgain,
    /// Its last Pod or volume is about to go, or it has none.
    Drained,
    /// A second Node has registered for it.
    RivalCame,
    /// That Node's owner is about to delete it.
    RivalLeft,
    /// Its owner is about to terminate it.
    Died,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub id: String,
    /// 0 for the first.
    pub scope: usize,
    pub provider_id: String,
    /// The ID of its primary interface, by which a route may name it.
    pub interface: String,
    pub node_name: String,
    pub address: String,
    pub cidr: String,
    /// Its pod CIDR is no delegated prefix.
    pub needs_route: bool,
    pub opted_in: bool,
    /// Its Node is not named after it, so the Node's claim on it proves nothing.
    pub impersonated: bool,
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} (Node {}, {})", self.id, self.node_name, self.cidr)
    }
}

pub(super) struct History {
    pub machine: Machine,
    pub facts: Vec<(Duration, Fact)>,
    /// Whether its latest Node is known to have been deleted.
    pub deletion_judged: bool,
    /// When each table was first seen to hold its route.
    pub routed: BTreeMap<String, Duration>,
    /// Removals of its route or backend that are right only if its Node turns out to be deleted.
    pub doubtful_removals: Vec<(Rule, String)>,
}

impl History {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            facts: Vec::new(),
            deletion_judged: false,
            routed: BTreeMap::new(),
            doubtful_removals: Vec::new(),
        }
    }

    /// Where the latest `fact` stands. A paused clock gives many facts one time, but not one place.
    fn place(&self, fact: Fact, by: Duration) -> Option<usize> {
        (self.facts.iter()).rposition(|(at, other)| *other == fact && *at <= by)
    }

    pub fn last(&self, fact: Fact, by: Duration) -> Option<Duration> {
        self.place(fact, by).map(|place| self.facts[place].0)
    }

    pub fn had(&self, fact: Fact, by: Duration) -> bool {
        self.place(fact, by).is_some()
    }

    /// Whether `fact` had come about, and no `end` since.
    fn holds(&self, fact: Fact, end: Fact, at: Duration) -> bool {
        self.place(fact, at) > self.place(end, at)
    }

    pub fn is_deleted_by_user(&self, at: Duration) -> bool {
        self.holds(Fact::DeletedByUser, Fact::RegisteredAgain, at)
    }

    pub fn has_rival(&self, at: Duration) -> bool {
        self.holds(Fact::RivalCame, Fact::RivalLeft, at)
    }

    /// Whether it lives, and its owner has not let its Node go. A draining Node has Pods to serve.
    pub fn is_in_use(&self, at: Duration) -> bool {
        let draining = self.holds(Fact::Occupied, Fact::Drained, at);
        !self.had(Fact::Died, at) && (draining || !self.is_deleted_by_user(at))
    }

    /// Whether it lives, and has a Node that may be a backend. A draining Node may not.
    pub fn is_eligible(&self, at: Duration) -> bool {
        !self.had(Fact::Died, at)
            && !self.is_deleted_by_user(at)
            && !self.holds(Fact::Excluded, Fact::Readmitted, at)
    }

    /// Whether the cloud denied it for the whole grace, so that nobody could tell it from a dead
    /// one, and its Node has not been Ready since. A blackout does not count, since it shows.
    pub fn looked_gone(&self, by: Duration, grace: Duration) -> bool {
        let Some(from) = self.last(Fact::Hidden, by) else {
            return false;
        };
        let to = match self.holds(Fact::Shown, Fact::Hidden, by) {
            true => self.last(Fact::Shown, by).unwrap_or(by),
            false => by,
        };
        self.holds(Fact::Hidden, Fact::Recovered, by)
            && self.holds(Fact::Hidden, Fact::RegisteredAgain, by)
            && to - from >= grace
    }
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.machine)?;
        for (at, fact) in &self.facts {
            write!(out, "; {fact:?} at {at:.1?}")?;
        }
        Ok(())
    }
}
