//! The instances as last seen, by ID and by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use bulkhead_decisions::model::is_live_member;
use bulkhead_proto::{short_name, v1::Instance};
use parking_lot::RwLock;
use prost::Message;
use tokio::time::Instant;

use super::trimmed;
use crate::change::{Change, Subscriber};

pub(super) struct Mirror {
    state: RwLock<State>,
    changes: Subscriber,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<Arc<str>, Mirrored>,
    /// The hash of each name, with the ID of an instance that has it.
    names: BTreeSet<(u64, Arc<str>)>,
    hasher: RandomState,
}

struct Mirrored {
    /// A fifth of the size of the decoded message.
    encoded: Box<[u8]>,
    /// When the watch last sent it. `None` if only reads have.
    watched_at: Option<Instant>,
}

impl Mirror {
    pub fn new(changes: Subscriber) -> Self {
        let state = RwLock::default();
        Self { state, changes }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Instance>> {
        self.state.read().entries.get(id)?.decode()
    }

    /// Whether the provider's listings cover it.
    pub fn is_watched_member(&self, id: &str) -> bool {
        self.is_watched(id) && self.get(id).is_some_and(|one| one.member)
    }

    fn is_watched(&self, id: &str) -> bool {
        let state = self.state.read();
        state.entries.get(id).is_some_and(Mirrored::is_watched)
    }

    pub fn has_any_watched(&self) -> bool {
        self.state.read().entries.values().any(Mirrored::is_watched)
    }

    /// The one live member of the cluster that a Node of this name belongs to.
    pub fn only_one_named(&self, node_name: &str) -> Option<Arc<Instance>> {
        let state = self.state.read();
        let with_name = |name: &str| {
            let hash = state.hasher.hash_one(name);
            let from = state.names.range((hash, Arc::default())..);
            from.take_while(move |(found, _)| *found == hash)
        };
        let candidates = with_name(node_name).chain(with_name(short_name(node_name)));
        let ids: BTreeSet<_> = candidates.map(|(_, id)| id).collect();
        let mut matches = ids
            .into_iter()
            .filter_map(|id| state.entries.get(id)?.decode())
            .filter(|one| is_live_member(one) && one.answers_to(node_name));
        matches.next().filter(|_| matches.next().is_none())
    }

    pub fn put_watched(&self, instance: Instance) {
        let (instance, now) = (Arc::new(trimmed::instance(instance)), Some(Instant::now()));
        self.put(&mut self.state.write(), &instance, now);
    }

    /// What the watch has sent since `asked_at` may be the newer, and stays.
    pub fn put_read(&self, instance: &Arc<Instance>, asked_at: Instant) {
        let mut state = self.state.write();
        let known = state.entries.get(instance.id.as_str());
        let watched_at = known.and_then(|entry| entry.watched_at);
        if watched_at.is_none_or(|at| at < asked_at) {
            self.put(&mut state, instance, watched_at);
        }
    }

    pub fn remove(&self, id: &str) {
        self.take_out(&mut self.state.write(), id);
    }

    pub fn remove_unwatched(&self, id: &str) {
        if !self.is_watched(id) {
            self.remove(id);
        }
    }

    /// Drops what an earlier watch sent and the snapshot begun at `began` did not.
    pub fn end_snapshot(&self, began: Instant) {
        let mut state = self.state.write();
        let entries = state.entries.iter();
        let left = entries.filter(|(_, entry)| entry.watched_at.is_some_and(|at| at < began));
        for id in left.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.take_out(&mut state, &id);
        }
    }

    fn put(&self, state: &mut State, instance: &Arc<Instance>, watched_at: Option<Instant>) {
        let encoded = instance.encode_to_vec().into_boxed_slice();
        if let Some(known) = state.entries.get_mut(instance.id.as_str())
            && known.encoded == encoded
        {
            known.watched_at = watched_at;
            return;
        }
        let old = state.remove(&instance.id);
        let id = Arc::from(instance.id.as_str());
        state.names.extend(state.name_keys(instance, &id));
        let entry = Mirrored {
            encoded,
            watched_at,
        };
        state.entries.insert(id, entry);
        let new = Some(instance.clone());
        let _ = self.changes.send(Change::Instance { old, new });
    }

    fn take_out(&self, state: &mut State, id: &str) {
        if let old @ Some(_) = state.remove(id) {
            let _ = self.changes.send(Change::Instance { old, new: None });
        }
    }
}

impl State {
    fn remove(&mut self, id: &str) -> Option<Arc<Instance>> {
        let (id, entry) = self.entries.remove_entry(id)?;
        let instance = entry.decode()?;
        for key in self.name_keys(&instance, &id) {
            self.names.remove(&key);
        }
        Some(instance)
    }

    fn name_keys(&self, instance: &Instance, id: &Arc<str>) -> Vec<(u64, Arc<str>)> {
        let names = instance.names.iter().chain(&instance.short_names);
        let key = |name: &String| (self.hasher.hash_one(name.as_str()), id.clone());
        names.map(key).collect()
    }
}

impl Mirrored {
    fn decode(&self) -> Option<Arc<Instance>> {
        Instance::decode(&*self.encoded).ok().map(Arc::new)
    }

    fn is_watched(&self) -> bool {
        self.watched_at.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bulkhead_proto::v1::InstanceState;
    use tokio::{sync::mpsc::unbounded_channel, time::advance};

    use super::*;

    fn instance(id: &str, state: InstanceState) -> Instance {
        Instance {
            id: id.into(),
            short_names: vec!["host".into()],
            member: true,
            state: state.into(),
            ..Instance::default()
        }
    }

    #[test]
    fn a_name_matches_only_when_one_live_instance_has_it() {
        let mirror = Mirror::new(unbounded_channel().0);
        let matched = || Some(mirror.only_one_named("host.corp")?.id.clone());
        mirror.put_watched(instance("m1", InstanceState::Running));
        assert_eq!(matched().as_deref(), Some("m1"));
        mirror.put_watched(instance("m2", InstanceState::Running));
        assert_eq!(matched(), None);
        mirror.put_watched(instance("m1", InstanceState::Terminated));
        assert_eq!(matched().as_deref(), Some("m2"));
        mirror.remove("m1");
        mirror.remove("m2");
        assert!(mirror.state.read().names.is_empty());
    }

    #[test]
    fn what_no_controller_reads_is_neither_kept_nor_announced() {
        let (sender, changes) = unbounded_channel();
        let mirror = Mirror::new(sender);
        let mut plain = instance("m1", InstanceState::Running);
        plain.interfaces.push(Default::default());
        let mut whole = Instance {
            subnet_id: "subnet".into(),
            security_group_ids: vec!["group".into()],
            image_id: "image".into(),
            architecture: "arm64".into(),
            scaling_group: "workers".into(),
            ..plain.clone()
        };
        whole.interfaces[0].ip_addresses.push("10.0.1.5".into());
        mirror.put_watched(plain.clone());
        mirror.put_watched(whole);
        assert_eq!((&*mirror.get("m1").unwrap(), changes.len()), (&plain, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_snapshot_announces_only_differences() {
        let (sender, changes) = unbounded_channel();
        let mirror = Mirror::new(sender);
        mirror.put_watched(instance("kept", InstanceState::Running));
        mirror.put_watched(instance("left", InstanceState::Running));
        advance(Duration::from_secs(1)).await;

        let began = Instant::now();
        mirror.put_watched(instance("kept", InstanceState::Running));
        mirror.end_snapshot(began);
        assert!(mirror.get("kept").is_some() && mirror.get("left").is_none());
        assert_eq!(changes.len(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_does_not_undo_what_the_watch_sent_meanwhile() {
        let mirror = Mirror::new(unbounded_channel().0);
        let (running, asked_at) = (instance("m1", InstanceState::Running), Instant::now());
        advance(Duration::from_secs(1)).await;
        mirror.put_watched(instance("m1", InstanceState::Terminated));
        mirror.put_read(&Arc::new(running), asked_at);
        assert!(mirror.get("m1").unwrap().is_terminated());
    }
}
