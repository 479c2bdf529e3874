//! The cloud's load balancers. Each has two parts, so that a crash can leave one without the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// What the cloud holds, by the UID of the Service.
pub(crate) type Balancers = BTreeMap<String, Parts>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Parts {
    /// Made first, and removed last.
    pub has_group: bool,
    /// A load balancer that is deleted holds its group until then.
    pub group_held_until: Duration,
    pub balancer: Option<Balancer>,
}

#[derive(Clone, Debug)]
pub(crate) struct Balancer {
    /// No two have the same.
    pub hostname: String,
    pub port: i32,
    pub members: BTreeSet<String>,
}

/// On a Service, with any value: its spec has an error.
pub(crate) const INVALID: &str = "sim.example/invalid";
/// On a Service, with any value: it is another controller's.
pub(crate) const EXTERNAL: &str = "sim.example/external";

impl Parts {
    pub fn is_empty(&self) -> bool {
        !self.has_group && self.balancer.is_none()
    }
}
