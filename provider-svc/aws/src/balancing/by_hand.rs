//! Tells the listeners and security groups that people added from those that the Service gave up.
//! AWS does not record who made either. Earlier passes' notes say so, and else there are signs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use bulkhead_provider_core::cloud::balancing::{ProblemKind, problem};

use super::{firewall::Groups, model::Port, visit::Visit, wish::Wish};

/// What a listener itself shows of its maker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sign {
    Ours,
    /// Ours, unless it is a second way to a node port of the Service's.
    LikeOurs,
    Theirs,
}

/// Each listener's node port and sign, by its port.
pub(super) type Signs = BTreeMap<i32, (i32, Sign)>;

impl Visit {
    /// The ports of the listeners that people added.
    pub fn listeners_by_hand(&self, wish: &Wish, signs: &Signs) -> BTreeSet<i32> {
        let noted = self.notes().listeners;
        let has_a_listener = |wanted: &Port| {
            let to = wanted.node_port;
            signs.get(&wanted.port).is_some_and(|it| it.0 == to)
                || noted.iter().any(|it| it.1 == to)
        };
        let mut ours = BTreeSet::from_iter(wish.ports.iter().map(|it| (it.port, it.node_port)));
        let mut by_hand = BTreeSet::new();
        for (&port, &(to, sign)) in signs {
            let is_second = (wish.ports.iter()).any(|it| it.node_port == to && has_a_listener(it));
            let is_ours = wish.has_port(port)
                || noted.contains(&(port, to))
                || sign == Sign::Ours
                || (sign == Sign::LikeOurs && !is_second);
            if is_ours {
                ours.insert((port, to));
            } else {
                self.tell_it_stays(format!("the listener on port {port}"));
                by_hand.insert(port);
            }
        }
        self.note(|notes| notes.listeners = ours);
        by_hand
    }

    /// Those of `attached` that people added. Without notes, a load balancer that lacks a group
    /// which it should have is amid an edit, and all of its groups count as the Service's.
    pub fn groups_by_hand(
        &self,
        wish: &Wish,
        groups: &Groups,
        attached: &BTreeSet<String>,
    ) -> BTreeSet<String> {
        let (own, named) = (self.own_groups(groups, attached, wish), wish.named_groups());
        let lacks_its_own =
            wish.groups.is_empty() && own.iter().all(|it| !attached.contains(&it.id));
        let mut ours = match self.notes().named_groups {
            Some(noted) => &noted & attached,
            None if lacks_its_own || !named.is_subset(attached) => attached.clone(),
            None => BTreeSet::new(),
        };
        ours.extend(named);
        let mut by_hand = attached - &ours;
        by_hand.retain(|id| own.iter().all(|group| group.id != *id));
        self.note(|notes| notes.named_groups = Some(ours));
        by_hand
    }

    pub fn tell_it_stays(&self, what: impl Display) {
        let message = format!("{what} seems to have been added by hand, and stays");
        self.pass.warn(problem(ProblemKind::Immutable, "", message));
    }
}
