//! The truth about one instance and its Node.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use bulkhead_lab::ec2::Instance;

use super::OPT_IN_TAG;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fact {
    /// EC2 denies that it exists, and its Node is not Ready.
    Hidden,
    Shown,
    /// Its Node is Ready again, and was not deleted.
    Recovered,
    OptedOut,
    DeletedByUser,
    /// Its last Pod or volume is about to go.
    Drained,
    Died,
}

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub id: String,
    pub provider_id: String,
    pub node_name: String,
    pub address: String,
    pub cidr: String,
    /// Its pod CIDR is no delegated prefix.
    pub needs_route: bool,
    pub opted_in: bool,
    /// Its Node is not named after it, so the Node's claim on it proves nothing.
    pub impersonated: bool,
    pub(super) facts: Vec<(Instant, Fact)>,
    pub(super) deletion_judged: bool,
    /// When each table was first seen to hold its route.
    pub(super) routed: BTreeMap<String, Instant>,
}

impl Machine {
    pub fn new(instance: &Instance, node_name: &str, cidr: &str) -> Self {
        let address = instance.private_ip().map(|ip| ip.to_string());
        Self {
            id: instance.id.clone(),
            provider_id: instance.provider_id(),
            node_name: node_name.into(),
            address: address.unwrap_or_default(),
            cidr: cidr.into(),
            needs_route: instance
                .interfaces
                .iter()
                .all(|i| i.ipv6_prefixes.is_empty()),
            opted_in: instance.tags.contains_key(OPT_IN_TAG),
            impersonated: node_name != instance.private_dns_name,
            facts: Vec::new(),
            deletion_judged: false,
            routed: BTreeMap::new(),
        }
    }

    fn last(&self, fact: Fact, by: Instant) -> Option<Instant> {
        let found = self.facts.iter().rfind(|(at, f)| *f == fact && *at <= by);
        found.map(|(at, _)| *at)
    }

    pub(super) fn had(&self, fact: Fact, by: Instant) -> bool {
        self.last(fact, by).is_some()
    }

    /// Whether EC2 denied it for the whole grace, so that nobody could tell it from a dead one.
    ///
    /// The workload hides for less, unless it runs late. A blackout does not count, since it shows.
    pub(super) fn looked_gone(&self, by: Instant, grace: Duration) -> bool {
        let Some(from) = self.last(Fact::Hidden, by) else {
            return false;
        };
        let since = |fact| self.last(fact, by).filter(|at| *at >= from);
        let to = since(Fact::Shown).unwrap_or(by);
        since(Fact::Recovered).is_none() && to - from >= grace
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} (Node {}, {}", self.id, self.node_name, self.cidr)?;
        for (at, fact) in &self.facts {
            let time = humantime::format_rfc3339_millis(SystemTime::now() - at.elapsed());
            write!(out, "; {fact:?} {time}")?;
        }
        write!(out, ")")
    }
}
