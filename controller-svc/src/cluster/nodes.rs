//! Every Node of the cluster, who claims which instance, and whether that knowledge is current.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use bulkhead_decisions::model::{Claims, Cloud, Networks, Node, NodeSelector, Rival, Versioned};
use bulkhead_proto::v1::Instance;
use kube::runtime::{
    reflector::{self, ObjectRef, Store, store},
    watcher::Event,
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::trimmed::{Trimmed, map_event};
use crate::{
    change::{Change, Subscriber},
    signal::Signal,
};

/// Far longer than a provider serves an answer from its cache.
const REMEMBER_DELETIONS: Duration = Duration::from_secs(15 * 60);

/// Nothing is known of Nodes that went before a listing, so this many of the next ones to get a
/// pod CIDR may be comebacks. With no bound, steady arrivals would stop every route sync.
const POSSIBLE_COMEBACKS: u8 = 3;

/// A Node, and its `resourceVersion`.
type Stored = Trimmed<(Arc<Node>, u64)>;

pub(crate) struct Nodes {
    selector: NodeSelector,
    store: Store<Stored>,
    state: Mutex<State>,
    /// The naming by which Nodes are classed.
    pub cloud: Signal<Option<Arc<Cloud>>>,
    /// The listing that the view rests on. `None` from a break of its watch until the next one ends.
    pub(super) current: Signal<Option<Listing>>,
    /// Rung for each change of a Node, but for heartbeats.
    pub(super) changed: Notify,
    /// Rung for the watch, which must then list again.
    pub(super) outdated: Notify,
}

/// One listing of the Nodes, and the unbroken watch that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Listing {
    serial: u64,
    pub began: Instant,
}

struct State {
    writer: store::Writer<Stored>,
    claims: Claims,
    networks: Networks,
    /// Only the listing of this number may make the view current.
    serial: u64,
    /// The names of Nodes that were deleted lately, and their [`routes_of`]. Hashes suffice, since
    /// a false match costs only a fresh read or a new sync.
    deleted: BTreeMap<u64, Instant>,
    swept_at: Instant,
    /// How many of those Nodes have come back with the same pod CIDR.
    comebacks: u64,
    possible_comebacks: u8,
    subscriber: Option<Subscriber>,
}

impl Nodes {
    pub fn new(selector: NodeSelector) -> Self {
        let (store, writer) = reflector::store();
        Self {
            selector,
            store,
            state: Mutex::new(State {
                writer,
                claims: Claims::default(),
                networks: Networks::default(),
                serial: 0,
                deleted: BTreeMap::new(),
                swept_at: Instant::now(),
                comebacks: 0,
                possible_comebacks: 0,
                subscriber: None,
            }),
            cloud: Signal::default(),
            current: Signal::default(),
            changed: Notify::new(),
            outdated: Notify::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        Some(self.get_versioned(name)?.0)
    }

    pub(super) fn get_versioned(&self, name: &str) -> Option<(Arc<Node>, u64)> {
        Some(self.store.get(&ObjectRef::new(name))?.value.clone())
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Node>> {
        let mut all = Vec::from_iter(self.store.state().iter().map(|one| one.value.0.clone()));
        all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn count(&self) -> usize {
        self.store.len()
    }

    /// The names of the Nodes, of any class, whose providerID names this instance.
    pub fn claimants(&self, instance_id: &str) -> Vec<Arc<str>> {
        self.state.lock().claims.by_provider_id(instance_id)
    }

    /// Every Node that claims the instance in any way, but for the one of this name.
    pub fn rivals(&self, instance: &Instance, except: &str) -> Vec<Rival> {
        self.state.lock().claims.rivals(instance, except)
    }

    pub fn networks(&self) -> Networks {
        self.state.lock().networks
    }

    pub fn was_deleted_lately(&self, name: &str) -> bool {
        self.state.lock().deleted.contains_key(&hash(name))
    }

    pub(super) fn comebacks(&self) -> u64 {
        self.state.lock().comebacks
    }

    pub fn current(&self) -> Option<Listing> {
        self.current.get()
    }

    pub async fn until_current(&self) {
        self.current.until(Option::is_some).await;
    }

    /// Ends at the first change of a Node after this call, even one before it is awaited.
    pub fn next_change(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    /// Nothing that is known counts as current until a listing begun after this has ended.
    pub fn list_again(&self) {
        self.lose_currency();
        self.outdated.notify_one();
    }

    /// Has every Node classed anew, if the provider's identity is new.
    pub fn set_cloud(&self, cloud: Cloud) {
        if (self.cloud.get()).is_none_or(|known| known.identity != cloud.identity) {
            self.cloud.set(Some(Arc::new(cloud)));
            self.list_again();
        }
    }

    /// Replaces the last subscriber.
    pub fn subscribe(&self, subscriber: Subscriber) {
        self.state.lock().subscriber = Some(subscriber);
    }

    /// Returns the listing that may make the view current again.
    pub(super) fn lose_currency(&self) -> Listing {
        let mut state = self.state.lock();
        (state.serial, state.possible_comebacks) = (state.serial + 1, 0);
        self.current.set(None);
        Listing {
            serial: state.serial,
            began: Instant::now(),
        }
    }

    /// Takes in an event of the watcher. Says whether it ended a listing that found a Node added
    /// or deleted.
    pub(super) fn apply(&self, event: Event<Versioned>, listing: Listing) -> bool {
        let state = &mut *self.state.lock();
        match map_event(event, |seen| self.stored(seen)) {
            Event::Apply(seen) => self.put(state, seen),
            Event::Delete(seen) => {
                let old = self.get(&seen.key);
                state.writer.apply_watcher_event(&Event::Delete(seen));
                self.announce(state, old, None);
            }
            Event::InitDone => return self.end_listing(state, listing),
            partial => state.writer.apply_watcher_event(&partial),
        }
        false
    }

    /// Takes in the answer to a request of our own, so that nobody acts on the Node as it was
    /// while the watch catches up. Only the watch adds and removes Nodes.
    pub(super) fn refresh(&self, seen: Versioned, asked_under: Option<Listing>) -> Arc<Node> {
        let state = &mut *self.state.lock();
        let seen = self.stored(seen);
        let node = seen.value.0.clone();
        let is_known = self
            .get(&node.name)
            .is_some_and(|known| known.uid == node.uid);
        // A version from before a listing may be of a database that has been restored since.
        if is_known && asked_under.is_some() && asked_under == self.current() {
            self.put(state, seen);
        }
        node
    }

    /// A Node that has not changed is shared with its last version.
    fn stored(&self, Versioned { mut node, version }: Versioned) -> Stored {
        node.classify(self.cloud.get().as_deref(), &self.selector);
        let known = self.get(&node.name).filter(|known| **known == node);
        let node = known.unwrap_or_else(|| Arc::new(node));
        Trimmed {
            key: node.name.clone(),
            value: (node, version),
        }
    }

    fn put(&self, state: &mut State, seen: Stored) {
        let (old, known_version) = self.get_versioned(&seen.key).unzip();
        let (new, version) = seen.value.clone();
        if known_version <= Some(version) || new.unreadable {
            state.writer.apply_watcher_event(&Event::Apply(seen));
            self.announce(state, old, Some(new));
        }
    }

    fn end_listing(&self, state: &mut State, listing: Listing) -> bool {
        let by_name = self.all().into_iter().map(|node| (node.name.clone(), node));
        let (mut before, mut differs) = (BTreeMap::from_iter(by_name), false);
        state.writer.apply_watcher_event(&Event::InitDone);
        for new in self.all() {
            let old = before.remove(&new.name);
            differs |= old.is_none();
            self.announce(state, old, Some(new));
        }
        differs |= !before.is_empty();
        for old in before.into_values() {
            self.announce(state, Some(old), None);
        }
        if listing.serial == state.serial {
            state.possible_comebacks = POSSIBLE_COMEBACKS;
            self.current.set(Some(listing));
            state.tell(Change::Resumed { listed: true });
        }
        differs
    }

    fn announce(&self, state: &mut State, old: Option<Arc<Node>>, new: Option<Arc<Node>>) {
        match (&old, &new) {
            _ if old == new => return,
            (Some(before), Some(after)) if before.uid != after.uid => {
                self.announce(state, old, None);
                return self.announce(state, None, new);
            }
            (Some(deleted), None) => state.note_deletion(deleted),
            (_, Some(node)) if old.as_ref().is_none_or(|old| old.pod_cidrs.is_empty()) => {
                state.note_arrival(node);
            }
            _ => {}
        }
        if let Some(old) = &old {
            state.claims.remove(old);
            state.networks.remove(old);
        }
        if let Some(new) = &new {
            state.claims.add(new);
            state.networks.add(new);
        }
        self.changed.notify_waiters();
        state.tell(Change::Node { old, new });
    }
}

impl State {
    fn tell(&self, change: Change) {
        if let Some(subscriber) = &self.subscriber {
            let _ = subscriber.send(change);
        }
    }

    fn note_deletion(&mut self, node: &Node) {
        if self.swept_at.elapsed() >= REMEMBER_DELETIONS / 10 {
            self.deleted
                .retain(|_, at| at.elapsed() < REMEMBER_DELETIONS);
            self.swept_at = Instant::now();
        }
        let traces = routes_of(node).chain([hash(&*node.name)]);
        self.deleted.extend(traces.map(|key| (key, Instant::now())));
    }

    fn note_arrival(&mut self, node: &Node) {
        if routes_of(node).any(|key| self.deleted.contains_key(&key)) {
            self.comebacks += 1;
        } else if self.possible_comebacks > 0 && !node.pod_cidrs.is_empty() {
            self.possible_comebacks -= 1;
            self.comebacks += 1;
        }
    }
}

/// Each pod CIDR with the Node's instance, and with its name, for when it comes back without a
/// providerID.
fn routes_of(node: &Node) -> impl Iterator<Item = u64> {
    let holders = node.claim.iter().chain([&node.name]);
    holders.flat_map(|holder| node.pod_cidrs.iter().map(move |cidr| hash((cidr, holder))))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests;
