//! Who has a say in each destination, and where that is more than one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use ipnet::IpNet;

use super::{Situation, TargetState, bounds::Bounds};

pub(super) struct Claimants<'a> {
    /// Instance IDs, and `None` for `keep`. A terminated instance has lost its say.
    of: BTreeMap<IpNet, BTreeSet<Option<&'a str>>>,
    /// Claimed destinations that contain another, and already have a route.
    routed_around_others: Vec<IpNet>,
}

impl<'a> Claimants<'a> {
    pub fn new(situation: Situation<'a>, bounds: &Bounds) -> Self {
        let mut of: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for claim in &situation.desired.claims {
            let state = situation.seen.of_instance(&claim.instance_id);
            if !matches!(state, TargetState::Found(found) if found.is_terminated()) {
                let claimant = Some(claim.instance_id.as_str());
                of.entry(claim.destination).or_default().insert(claimant);
            }
        }
        for kept in &situation.desired.keep {
            of.entry(*kept).or_default().insert(None);
        }
        let mut claimants = Self {
            of,
            routed_around_others: Vec::new(),
        };
        claimants.routed_around_others = (situation.tables.iter())
            .flat_map(|table| &table.routes)
            .filter(|route| route.target.is_machine() && bounds.allow(route.destination))
            .map(|route| route.destination)
            .filter(|wide| claimants.have(*wide) && claimants.claim_inside(*wide).is_some())
            .collect();
        claimants
    }

    pub fn have(&self, destination: IpNet) -> bool {
        self.of.contains_key(&destination)
    }

    /// Why the destination is contested, if it is. Of two claims that nest, the narrower wins
    /// unless the wider has its route already.
    pub fn contest(&self, destination: IpNet) -> Option<String> {
        if self.of.get(&destination)?.len() > 1 {
            return Some(format!("{destination} is claimed more than once"));
        }
        let around = |wide: &&IpNet| **wide != destination && wide.contains(&destination);
        let rival = (self.claim_inside(destination))
            .or_else(|| self.routed_around_others.iter().find(around).copied())?;
        Some(format!(
            "{destination} overlaps {rival}, which is also claimed"
        ))
    }

    /// CIDRs sort by first address, then widest first, so any that lies inside comes next.
    fn claim_inside(&self, wide: IpNet) -> Option<IpNet> {
        let (next, _) = (self.of.range((Bound::Excluded(wide), Bound::Unbounded))).next()?;
        wide.contains(next).then_some(*next)
    }
}
