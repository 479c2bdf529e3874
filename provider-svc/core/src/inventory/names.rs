//! Finds instances by the names that they answer to.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use bulkhead_proto::{short_name, v1::Instance};

/// Holds hashes, so the caller checks each candidate against the name.
#[derive(Default)]
pub(super) struct NameIndex {
    ids_by_hash: BTreeSet<(u64, Arc<str>)>,
    hasher: RandomState,
}

impl NameIndex {
    pub fn insert(&mut self, instance: &Instance, id: &Arc<str>) {
        for hash in self.hashes(instance) {
            self.ids_by_hash.insert((hash, id.clone()));
        }
    }

    pub fn remove(&mut self, instance: &Instance, id: &Arc<str>) {
        for hash in self.hashes(instance) {
            self.ids_by_hash.remove(&(hash, id.clone()));
        }
    }

    pub fn candidates(&self, node_name: &str) -> BTreeSet<&str> {
        let with_hash = |hash| {
            let from = self.ids_by_hash.range((hash, Arc::default())..);
            from.take_while(move |(found, _)| *found == hash)
                .map(|(_, id)| &**id)
        };
        let hashes = [node_name, short_name(node_name)].map(|name| self.hasher.hash_one(name));
        hashes.into_iter().flat_map(with_hash).collect()
    }

    fn hashes(&self, instance: &Instance) -> Vec<u64> {
        let names = instance.names.iter().chain(&instance.short_names);
        names
            .map(|name| self.hasher.hash_one(name.as_str()))
            .collect()
    }
}
