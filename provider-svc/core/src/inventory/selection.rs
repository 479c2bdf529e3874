//! One watcher's part of the inventory's changes.

use std::collections::HashSet;

use bulkhead_proto::v1::WatchInstancesResponse;

use super::Filter;

/// What an ID in the set costs, beside its text.
const ID_BYTES: usize = 64;

pub(crate) struct Selection {
    filter: Filter,
    /// The IDs that the watcher holds, which alone are announced as removed.
    held: HashSet<Box<str>>,
    held_bytes: usize,
}

impl Selection {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            held: HashSet::new(),
            held_bytes: 0,
        }
    }

    /// Cuts a message of the whole inventory down. An instance that has stopped matching
    /// becomes a removed ID.
    pub fn narrow(&mut self, message: &mut WatchInstancesResponse) {
        if self.filter.matches_everything() {
            return;
        }
        let mut removed = Vec::new();
        message.instances.retain(|instance| {
            let matches = self.filter.matches(instance);
            if matches {
                self.hold(&instance.id);
            } else if self.release(&instance.id) {
                removed.push(instance.id.clone());
            }
            matches
        });
        // A page of the cloud's may show one instance twice, and the later showing counts.
        removed.retain(|id| !self.held.contains(id.as_str()));
        message.removed_ids.retain(|id| self.release(id));
        message.removed_ids.extend(removed);
    }

    /// An estimate of its memory.
    pub fn bytes(&self) -> usize {
        self.filter.bytes() + self.held_bytes
    }

    fn hold(&mut self, id: &str) {
        if self.held.insert(id.into()) {
            self.held_bytes += ID_BYTES + id.len();
        }
    }

    fn release(&mut self, id: &str) -> bool {
        let was_held = self.held.remove(id);
        if was_held {
            self.held_bytes -= ID_BYTES + id.len();
        }
        was_held
    }
}
