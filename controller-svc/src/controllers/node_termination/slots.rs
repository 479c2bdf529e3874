//! The cap on how many Nodes drain at once. The others wait in the order in which they asked.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use bulkhead_decisions::model::Node;

pub(super) struct DrainSlots {
    limit: usize,
    /// By UID.
    active: HashSet<String>,
    queued: VecDeque<(String, Arc<str>)>,
}

impl DrainSlots {
    /// `draining` began under an earlier leader, and go on even if they are over the limit.
    pub fn new<'a>(limit: usize, draining: impl Iterator<Item = &'a Node>) -> Self {
        Self {
            limit,
            active: draining.map(|node| node.uid.clone()).collect(),
            queued: VecDeque::new(),
        }
    }

    /// Whether the Node has a slot. If not, it has a place in the queue.
    pub fn admit(&mut self, node: &Node) -> bool {
        if self.active.len() < self.limit {
            self.active.insert(node.uid.clone());
        }
        let admitted = self.active.contains(&node.uid);
        if !admitted && !self.queued.iter().any(|(uid, _)| *uid == node.uid) {
            self.queued.push_back((node.uid.clone(), node.name.clone()));
        }
        admitted
    }

    /// Gives up the Node's slot or place, and names the Node that gets the slot.
    pub fn leave(&mut self, node: &Node) -> Option<Arc<str>> {
        self.queued.retain(|(uid, _)| *uid != node.uid);
        self.active.remove(&node.uid);
        if self.active.len() >= self.limit {
            return None;
        }
        let (uid, name) = self.queued.pop_front()?;
        self.active.insert(uid);
        Some(name)
    }

    /// How many drain, and how many wait to.
    pub fn counts(&self) -> (usize, usize) {
        (self.active.len(), self.queued.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inherited_drains_count_and_a_freed_slot_goes_to_the_longest_waiter() {
        let [old, older, a, b, c] = ["old", "older", "a", "b", "c"].map(Node::named);
        let mut slots = DrainSlots::new(1, [&old, &older].into_iter());
        assert!(slots.admit(&old) && slots.admit(&older));
        for node in [&a, &b, &c, &a] {
            assert!(!slots.admit(node));
        }
        assert_eq!(slots.counts(), (2, 3));

        assert_eq!(slots.leave(&old), None);
        assert_eq!(slots.leave(&b), None);
        assert_eq!(slots.leave(&older), Some("a".into()));
        assert!(!slots.admit(&c) && slots.admit(&a));
        assert_eq!(slots.leave(&a), Some("c".into()));
        assert_eq!(slots.leave(&c), None);
        assert_eq!(slots.counts(), (0, 0));
    }
}
