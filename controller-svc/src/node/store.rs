//! Every Node of the cluster, and who claims which instance.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use bulkhead_proto::v1::Instance;
use parking_lot::RwLock;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    time::Instant,
};

use super::{Class, Cloud, Node, NodeSelector, Versioned};
use crate::framework::Change;

/// Far longer than a provider serves an answer from its cache.
const REMEMBER_DELETIONS: Duration = Duration::from_secs(15 * 60);

/// A relist changes Nodes in place, so it never holds two copies of the cluster.
pub(crate) struct Nodes {
    selector: NodeSelector,
    state: RwLock<State>,
    synced: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    cloud: Option<Arc<Cloud>>,
    entries: HashMap<Arc<str>, Entry>,
    claims: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// Joining and Unclaimed Nodes, which are matched by name.
    unmatched: BTreeSet<Arc<str>>,
    deletions: VecDeque<(Instant, Arc<str>)>,
    /// Counts the listings begun.
    listing: u32,
    listing_began: Option<Instant>,
    subscriber: Option<UnboundedSender<Change>>,
}

struct Entry {
    node: Arc<Node>,
    version: u64,
    /// The latest listing that showed it.
    listed_in: u32,
    /// The latest listing that had begun when `version` was learnt.
    learnt_in: u32,
    blocker: Option<&'static str>,
}

impl Nodes {
    pub fn new(selector: NodeSelector) -> Self {
        Self {
            selector,
            state: RwLock::default(),
            synced: watch::Sender::new(false),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        Some(self.state.read().entries.get(name)?.node.clone())
    }

    pub fn get_versioned(&self, name: &str) -> Option<(Arc<Node>, u64)> {
        let state = self.state.read();
        let entry = state.entries.get(name)?;
        Some((entry.node.clone(), entry.version))
    }

    pub fn all(&self) -> Vec<Arc<Node>> {
        let state = self.state.read();
        let entries = state.entries.values();
        entries.map(|entry| entry.node.clone()).collect()
    }

    /// The names of the Nodes whose providerID names this instance.
    pub fn claimants(&self, instance_id: &str) -> Vec<Arc<str>> {
        let state = self.state.read();
        state.claims.get(instance_id).cloned().unwrap_or_default()
    }

    /// The Joining and Unclaimed Nodes that are named as this instance is.
    pub fn namesakes(&self, instance: &Instance) -> Vec<Arc<str>> {
        let state = self.state.read();
        let starting_with = |prefix: &String| -> Vec<Arc<str>> {
            let from = (Bound::Included(prefix.as_str()), Bound::Unbounded);
            let names = state.unmatched.range::<str, _>(from);
            let names = names.take_while(|name| name.starts_with(prefix.as_str()));
            names.cloned().collect()
        };
        let prefixes = instance.names.iter().chain(&instance.short_names);
        let names = prefixes.flat_map(starting_with);
        names.filter(|name| instance.answers_to(name)).collect()
    }

    pub fn was_deleted_lately(&self, name: &str) -> bool {
        let state = self.state.read();
        let mut deletions = state.deletions.iter();
        deletions.any(|(at, deleted)| **deleted == *name && at.elapsed() < REMEMBER_DELETIONS)
    }

    /// For how long no deletion can have gone unseen.
    pub fn watched_for(&self) -> Duration {
        let began = self.state.read().listing_began;
        began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    /// Ends once the first listing has.
    pub async fn until_synced(&self) {
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    pub fn cloud(&self) -> Option<Arc<Cloud>> {
        self.state.read().cloud.clone()
    }

    /// Judges every Node again, if the provider's identity is new.
    pub fn set_cloud(&self, cloud: Cloud) {
        let mut state = self.state.write();
        if state.cloud.as_ref().map(|known| &known.identity) == Some(&cloud.identity) {
            return;
        }
        state.cloud = Some(Arc::new(cloud));
        let entries = state.entries.values();
        let known: Vec<_> = entries.map(|one| (one.node.clone(), one.version)).collect();
        for (node, version) in known {
            let node = Arc::unwrap_or_clone(node);
            state.put(Versioned { node, version }, &self.selector);
        }
    }

    /// Announces every Node as added, then each change, until the receiver is dropped.
    pub fn subscribe(&self, subscriber: UnboundedSender<Change>) {
        let mut state = self.state.write();
        for entry in state.entries.values_mut() {
            entry.blocker = None;
            let new = Some(entry.node.clone());
            let _ = subscriber.send(Change::Node { old: None, new });
        }
        state.subscriber = Some(subscriber);
    }

    /// Records what keeps the Node tainted, and says whether that is news.
    pub fn set_blocker(&self, name: &str, blocker: Option<&'static str>) -> bool {
        let mut state = self.state.write();
        let entry = state.entries.get_mut(name);
        entry.is_some_and(|entry| std::mem::replace(&mut entry.blocker, blocker) != blocker)
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Node, Option<&'static str>)) {
        for entry in self.state.read().entries.values() {
            visit(&entry.node, entry.blocker);
        }
    }

    /// Takes in the answer to a request of our own, so that nobody acts on the Node as it was
    /// while the watch catches up. Only the watch adds and removes Nodes.
    pub fn refresh(&self, mut seen: Versioned) -> Arc<Node> {
        let mut state = self.state.write();
        let known = state.entries.get(&seen.node.name);
        if known.is_some_and(|it| it.node.uid == seen.node.uid && it.version <= seen.version) {
            return state.put(seen, &self.selector);
        }
        seen.node.class = Class::of(&seen.node, state.cloud.as_deref(), &self.selector);
        Arc::new(seen.node)
    }

    pub(super) fn has_learnt(&self, name: &str, version: u64) -> bool {
        self.state.read().has_learnt(name, version)
    }

    pub(super) fn observe(&self, seen: Versioned) {
        let mut state = self.state.write();
        let name = seen.node.name.clone();
        if !state.has_learnt(&name, seen.version) {
            state.put(seen, &self.selector);
        }
        state.keep(&name);
    }

    /// Spares a Node that was listed but could not be read from being taken for deleted.
    pub(super) fn keep(&self, name: &str) {
        self.state.write().keep(name);
    }

    pub(super) fn remove(&self, name: &str) {
        self.state.write().remove(name);
    }

    pub(super) fn begin_listing(&self) {
        let mut state = self.state.write();
        state.listing += 1;
        state.listing_began = Some(Instant::now());
    }

    /// Announces the deletions that no watch saw.
    pub(super) fn end_listing(&self) {
        let mut state = self.state.write();
        let entries = state.entries.values();
        let unlisted = entries.filter(|entry| entry.listed_in != state.listing);
        let names: Vec<_> = unlisted.map(|entry| entry.node.name.clone()).collect();
        names.iter().for_each(|name| state.remove(name));
        self.synced.send_replace(true);
    }
}

impl State {
    /// An older version from a later listing is news: the database may have been restored.
    fn has_learnt(&self, name: &str, version: u64) -> bool {
        let known = self.entries.get(name);
        known.is_some_and(|it| it.learnt_in == self.listing && it.version >= version)
    }

    fn put(&mut self, seen: Versioned, selector: &NodeSelector) -> Arc<Node> {
        let Versioned { mut node, version } = seen;
        node.class = Class::of(&node, self.cloud.as_deref(), selector);
        let known = self.entries.get(&node.name);
        if known.is_some_and(|entry| entry.node.uid != node.uid) {
            self.remove(&node.name);
        }
        let Some(entry) = self.entries.get_mut(&node.name) else {
            return self.add(Arc::new(node), version);
        };
        (entry.version, entry.learnt_in) = (version, self.listing);
        if *entry.node == node {
            return entry.node.clone();
        }
        node.name = entry.node.name.clone();
        let new = Arc::new(node);
        let old = std::mem::replace(&mut entry.node, new.clone());
        self.changed(Some(old), Some(new.clone()));
        new
    }

    fn add(&mut self, node: Arc<Node>, version: u64) -> Arc<Node> {
        let entry = Entry {
            node: node.clone(),
            version,
            listed_in: self.listing,
            learnt_in: self.listing,
            blocker: None,
        };
        self.entries.insert(node.name.clone(), entry);
        self.changed(None, Some(node.clone()));
        node
    }

    fn keep(&mut self, name: &str) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.listed_in = self.listing;
        }
    }

    fn remove(&mut self, name: &str) {
        let Some(Entry { node, .. }) = self.entries.remove(name) else {
            return;
        };
        let forgotten = |(at, _): &mut (Instant, _)| at.elapsed() >= REMEMBER_DELETIONS;
        while self.deletions.pop_front_if(forgotten).is_some() {}
        if !node.is_foreign() {
            let deletion = (Instant::now(), node.name.clone());
            self.deletions.push_back(deletion);
        }
        self.changed(Some(node), None);
    }

    fn changed(&mut self, old: Option<Arc<Node>>, new: Option<Arc<Node>>) {
        if let Some(old) = &old {
            self.unmatched.remove(&old.name);
            if let Some(id) = old.instance_id()
                && let Some(names) = self.claims.get_mut(id)
            {
                names.retain(|name| *name != old.name);
                if names.is_empty() {
                    self.claims.remove(id);
                }
            }
        }
        match new.as_ref().map(|new| (&new.class, new.name.clone())) {
            Some((Class::Ours { instance_id }, name)) => {
                let names = self.claims.entry(instance_id.clone());
                names.or_insert_with(|| Vec::with_capacity(1)).push(name);
            }
            Some((Class::Joining | Class::Unclaimed, name)) => drop(self.unmatched.insert(name)),
            Some((Class::Foreign(_), _)) | None => {}
        }
        if let Some(subscriber) = &self.subscriber {
            let _ = subscriber.send(Change::Node { old, new });
        }
    }
}

#[cfg(test)]
mod tests;
