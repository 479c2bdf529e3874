//! The newest answer for each instance. Reads end in any order, so each is judged by when it began.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use crate::error::Error;
use bulkhead_proto::v1::Instance;
use tokio::{sync::broadcast, time::Instant};

use super::{
    Answer,
    late_labels::LateLabels,
    names::NameIndex,
    packed::Packed,
    target::{Key, Sought, is_inside},
};
use crate::cloud::{Field, Labels};

/// A new instance may turn up at any moment, so absence answers for no longer than this.
pub(super) const ABSENCE_HOLDS: Duration = Duration::from_secs(2);
/// An absence is kept beyond that only to outrank older lookups that are still under way.
const ABSENCE_KEPT: Duration = Duration::from_secs(15);
/// An instance that listings do not cover stays while somebody has asked for it this lately.
const GUEST_STAY: Duration = Duration::from_secs(15 * 60);
const MAX_GUESTS: usize = 20_000;
/// How many changes, of up to a page each, a watcher may fall behind.
const WATCH_BACKLOG: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct InventoryChange {
    pub instances: Vec<Packed>,
    pub removed_ids: Vec<String>,
    pub listed_at: Option<Instant>,
}

struct Entry {
    instance: Packed,
    member: bool,
    terminated: bool,
    read_at: Instant,
    asked_at: Instant,
    /// Reads that began before this are known to be out of date.
    valid_from: Instant,
}

impl Entry {
    fn is_fresh(&self, not_before: Instant) -> bool {
        self.read_at >= not_before.max(self.valid_from)
    }

    fn answer(&self) -> Answer {
        Answer {
            instance: Arc::new(self.instance.unpack()),
            read_at: self.read_at,
            stale: false,
        }
    }
}

pub(super) struct Store {
    network_id: String,
    entries: BTreeMap<Arc<str>, Entry>,
    guests: usize,
    /// Of the live instances in the cluster's network.
    names: NameIndex,
    absences: HashMap<Key, Instant>,
    /// The size of the largest instance that was ever held.
    pub largest: usize,
    pub zones: BTreeSet<String>,
    pub late_labels: LateLabels,
    feed: broadcast::Sender<Arc<InventoryChange>>,
}

impl Store {
    pub fn new(network_id: String) -> Self {
        Self {
            network_id,
            entries: BTreeMap::new(),
            guests: 0,
            names: NameIndex::default(),
            absences: HashMap::new(),
            largest: 0,
            zones: BTreeSet::new(),
            late_labels: LateLabels::default(),
            feed: broadcast::Sender::new(WATCH_BACKLOG),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn watchers(&self) -> usize {
        self.feed.receiver_count()
    }

    pub fn subscribe(&self) -> (Vec<Packed>, broadcast::Receiver<Arc<InventoryChange>>) {
        let snapshot = self.entries.values().map(|entry| entry.instance.clone());
        (snapshot.collect(), self.feed.subscribe())
    }

    pub fn get(&self, id: &str) -> Option<Answer> {
        self.entries.get(id).map(Entry::answer)
    }

    /// The answer, if reads that began at `not_before` or later give one.
    pub fn cached(&self, target: &Sought, not_before: Instant) -> Option<Result<Answer, Error>> {
        // Two holders of a name are usually an old and a new one, which only the cloud can tell.
        if let [entry] = self.matching(target)[..]
            && entry.is_fresh(not_before)
        {
            return Some(target.choose(vec![entry.answer()], &self.network_id));
        }
        let absent_at = *self.absences.get(target.key.as_ref()?)?;
        let contradicted = (self.matching(target).iter()).any(|entry| entry.read_at > absent_at);
        (absent_at >= not_before && absent_at.elapsed() <= ABSENCE_HOLDS && !contradicted)
            .then(|| Err(target.absent()))
    }

    /// The last instance seen, however long ago.
    pub fn stale(&self, target: &Sought) -> Option<Answer> {
        let matches = self.matching(target).into_iter().map(Entry::answer);
        let answer = target.choose(matches.collect(), &self.network_id).ok()?;
        Some(Answer {
            stale: true,
            ..answer
        })
    }

    /// The answer of a complete listing that began at `listed_at`.
    pub fn listed(&self, target: &Sought, listed_at: Instant) -> Result<Answer, Error> {
        let seen = (self.matching(target).into_iter()).filter(|entry| entry.read_at >= listed_at);
        target.choose(seen.map(Entry::answer).collect(), &self.network_id)
    }

    /// The members that the listing of `listed_at` showed, after the ID `after`.
    pub fn members(&self, listed_at: Instant, after: &str) -> impl Iterator<Item = &Packed> {
        (self
            .entries
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded)))
        .filter(move |(_, entry)| entry.member && entry.read_at >= listed_at)
        .map(|(_, entry)| &entry.instance)
    }

    /// Whether the listing of `listed_at`, or a later read, showed it as a member.
    pub fn is_listed(&self, id: &str, listed_at: Option<Instant>) -> bool {
        (self.entries.get(id)).is_some_and(|entry| entry.member && Some(entry.read_at) >= listed_at)
    }

    pub fn valid_from(&self, target: &Sought) -> Option<Instant> {
        self.matching(target).iter().map(|e| e.valid_from).max()
    }

    pub fn note_asked(&mut self, id: &str, now: Instant) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.asked_at = now;
        }
    }

    pub fn invalidate(&mut self, id: &str, now: Instant) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.valid_from = now;
        }
    }

    /// Takes in what a read showed, and returns the newest answer for each of its instances.
    pub fn record_seen(&mut self, instances: Vec<Instance>, read_at: Instant) -> Vec<Answer> {
        let mut change = InventoryChange::default();
        let answers = (instances.into_iter())
            .map(|instance| self.upsert(instance, read_at, &mut change))
            .collect();
        self.publish(change);
        answers
    }

    /// Takes in the values for which a complete lookup showed nothing.
    pub fn record_absent(&mut self, keys: Vec<Key>, read_at: Instant) {
        let mut change = InventoryChange::default();
        for key in keys {
            if key.field == Field::Id {
                match self.entries.get(key.value.as_str()) {
                    Some(entry) if entry.read_at > read_at => continue,
                    Some(_) => self.remove(&key.value, &mut change),
                    None => {}
                }
            }
            let absent_at = self.absences.entry(key).or_insert(read_at);
            *absent_at = read_at.max(*absent_at);
        }
        self.publish(change);
    }

    /// After a lookup by name: whatever had the name before and was not shown has lost it.
    pub fn doubt_older_holders(&mut self, target: &Sought, read_at: Instant) {
        let holders = self.matching(target).into_iter();
        let older = holders.filter(|entry| entry.read_at < read_at);
        for id in older
            .map(|entry| entry.instance.unpack().id)
            .collect::<Vec<_>>()
        {
            self.invalidate(&id, read_at);
        }
    }

    /// Ends a listing. It proves nothing about what it left out, so the IDs of those that are
    /// still of interest are returned, to be asked for by ID.
    pub fn finish_listing(&mut self, began: Instant) -> Vec<String> {
        let mut change = InventoryChange {
            listed_at: Some(began),
            ..InventoryChange::default()
        };
        let mut unlisted = Vec::new();
        let mut expired = Vec::new();
        for (id, entry) in self.entries.iter().filter(|(_, e)| e.read_at < began) {
            let forgotten = !entry.member && entry.asked_at + GUEST_STAY < began;
            if forgotten || entry.terminated {
                expired.push(id.to_string());
            } else {
                unlisted.push(id.to_string());
            }
        }
        for id in expired {
            self.remove(&id, &mut change);
        }
        self.publish(change);
        unlisted
    }

    pub fn add_late_labels(&mut self, labels_by_id: BTreeMap<String, Labels>) {
        let mut change = InventoryChange::default();
        for (id, labels) in labels_by_id {
            if let Some(entry) = self.entries.get_mut(id.as_str()) {
                let mut instance = entry.instance.unpack();
                self.late_labels.settle(&mut instance, labels);
                entry.instance = Packed::of(&instance);
                change.instances.push(entry.instance.clone());
            }
        }
        self.publish(change);
    }

    pub fn forget_absences(&mut self, now: Instant, listing_began: Option<Instant>) {
        self.absences.retain(|_, absent_at| {
            *absent_at + ABSENCE_KEPT > now || listing_began.is_some_and(|at| at < *absent_at)
        });
    }

    fn matching(&self, target: &Sought) -> Vec<&Entry> {
        if let Some(id) = target.id() {
            return self.entries.get(id).into_iter().collect();
        }
        let name = target.name.as_deref().unwrap_or_default();
        (self.names.candidates(name).into_iter())
            .filter_map(|id| self.entries.get(id))
            .filter(|entry| entry.instance.unpack().answers_to(name))
            .collect()
    }

    fn upsert(
        &mut self,
        mut instance: Instance,
        read_at: Instant,
        change: &mut InventoryChange,
    ) -> Answer {
        let known = self.entries.get(instance.id.as_str());
        if let Some(entry) = known.filter(|entry| entry.read_at > read_at) {
            return entry.answer();
        }
        let key = Key {
            field: Field::Id,
            value: instance.id.clone(),
        };
        let superseded = self.absences.get(&key).is_some_and(|at| *at > read_at);
        let has_room = known.is_some() || instance.member || self.guests < MAX_GUESTS;
        if has_room && !superseded {
            self.absences.remove(&key);
            self.late_labels.complete(&mut instance, read_at);
            self.put(&instance, read_at, change);
        }
        Answer {
            instance: Arc::new(instance),
            read_at,
            stale: false,
        }
    }

    fn put(&mut self, instance: &Instance, read_at: Instant, change: &mut InventoryChange) {
        let packed = Packed::of(instance);
        if let Some(entry) = self.entries.get_mut(instance.id.as_str())
            && entry.instance == packed
        {
            entry.read_at = read_at;
            return;
        }
        self.largest = self.largest.max(packed.len());
        let old = self.take(&instance.id);
        let id = Arc::from(instance.id.as_str());
        self.guests += usize::from(!instance.member);
        self.zones.insert(instance.zone.clone());
        if !instance.is_terminated() && is_inside(instance, &self.network_id) {
            self.names.insert(instance, &id);
        }
        change.instances.push(packed.clone());
        let entry = Entry {
            instance: packed,
            member: instance.member,
            terminated: instance.is_terminated(),
            read_at,
            asked_at: old.as_ref().map_or(read_at, |old| old.asked_at),
            valid_from: old.map_or(read_at, |old| old.valid_from),
        };
        self.entries.insert(id, entry);
    }

    fn take(&mut self, id: &str) -> Option<Entry> {
        let (id, entry) = self.entries.remove_entry(id)?;
        self.guests -= usize::from(!entry.member);
        self.names.remove(&entry.instance.unpack(), &id);
        Some(entry)
    }

    fn remove(&mut self, id: &str, change: &mut InventoryChange) {
        self.take(id);
        self.late_labels.forget(id);
        change.removed_ids.push(id.to_owned());
    }

    fn publish(&self, change: InventoryChange) {
        let unchanged = change.instances.is_empty() && change.removed_ids.is_empty();
        if !unchanged || change.listed_at.is_some() {
            // Fails only when nobody watches.
            let _ = self.feed.send(Arc::new(change));
        }
    }
}
