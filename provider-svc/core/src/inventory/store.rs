//! The newest answer for each instance. Reads end in any order, so each is judged by when it began.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use crate::error::Error;
use bulkhead_proto::v1::Instance;
use tokio::{sync::broadcast, time::Instant};

use super::{
    Answer,
    addresses::{AddressIndex, Holder},
    late_labels::LateLabels,
    names::NameIndex,
    packed::Packed,
    sought::{LookupKey, Sought, is_candidate, is_inside},
};
use crate::cloud::{Field, Labels, scope};

/// How long an absence answers reads. It is short, since a new instance may turn up at any moment.
pub(super) const ABSENCE_HOLDS: Duration = Duration::from_secs(2);
/// How long an absence is kept, to outrank older lookups that are still under way.
const ABSENCE_KEPT: Duration = Duration::from_secs(15);
/// How long an instance that listings do not cover is kept after somebody last asked for it.
const NON_MEMBER_KEPT: Duration = Duration::from_secs(15 * 60);
const MAX_NON_MEMBERS: usize = 20_000;
/// How many changes, of up to a page each, a watcher may fall behind.
const WATCH_BACKLOG: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct InventoryChange {
    pub instances: Vec<Packed>,
    pub removed_ids: Vec<String>,
    pub listed_at: Option<Instant>,
}

struct StoredInstance {
    instance: Packed,
    member: bool,
    terminated: bool,
    read_at: Instant,
    asked_at: Instant,
    /// Reads that began before this are known to be out of date.
    valid_from: Instant,
}

impl StoredInstance {
    fn is_fresh(&self, not_before: Instant) -> bool {
        self.read_at >= not_before.max(self.valid_from)
    }

    fn answer(&self) -> Answer {
        Answer::new(self.instance.unpack(), self.read_at)
    }
}

pub(super) struct Store {
    network_id: String,
    entries: BTreeMap<Arc<str>, StoredInstance>,
    non_members: usize,
    /// When the latest complete listing began.
    listed_at: Option<Instant>,
    /// Of the live instances.
    names: NameIndex,
    /// Built when an address is first asked for: with one for each Pod, it can outgrow the entries.
    addresses: Option<AddressIndex>,
    absences: HashMap<LookupKey, Instant>,
    /// The size of the largest instance that was ever held.
    pub largest: usize,
    /// What each instance is marked with. Empty if the provider has one scope.
    pub scope: String,
    pub zones: BTreeSet<String>,
    pub late_labels: LateLabels,
    feed: broadcast::Sender<Arc<InventoryChange>>,
}

impl Store {
    pub fn new(network_id: String) -> Self {
        Self {
            network_id,
            entries: BTreeMap::new(),
            non_members: 0,
            listed_at: None,
            names: NameIndex::default(),
            addresses: None,
            absences: HashMap::new(),
            largest: 0,
            scope: String::new(),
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
        self.entries.get(id).map(StoredInstance::answer)
    }

    /// Whether it was terminated when last seen. `None` if it is not held.
    pub fn has_ended(&self, id: &str) -> Option<bool> {
        self.entries.get(id).map(|entry| entry.terminated)
    }

    /// The answer, if reads that began at `not_before` or later give one.
    pub fn cached(&self, sought: &Sought, not_before: Instant) -> Option<Result<Answer, Error>> {
        if let Some(reply) = self.cached_match(sought, not_before) {
            return Some(reply);
        }
        let absent_at = *self.absences.get(sought.key.as_ref()?)?;
        let contradicted = (self.matching(sought).iter()).any(|entry| entry.read_at > absent_at);
        (absent_at >= not_before && absent_at.elapsed() <= ABSENCE_HOLDS && !contradicted)
            .then(|| Err(sought.absent()))
    }

    fn cached_match(&self, sought: &Sought, not_before: Instant) -> Option<Result<Answer, Error>> {
        if let Some(id) = sought.id() {
            let entry = self.entries.get(id).filter(|e| e.is_fresh(not_before))?;
            return Some(sought.choose(vec![entry.answer()], &self.network_id));
        }
        let mut candidates = Vec::new();
        for entry in self.matching(sought) {
            let answer = entry.answer();
            if is_candidate(&answer.instance, &self.network_id) {
                candidates.push(entry.is_fresh(not_before).then_some(answer)?);
            }
        }
        // Only a match is served. Two holders of a name are usually an old and a new one, which
        // the cloud must tell apart.
        let chosen = sought.choose(candidates, &self.network_id).ok()?;
        // A match outside counts only from a complete listing: a later page may have its twin.
        let is_sure =
            is_inside(&chosen.instance, &self.network_id) || Some(chosen.read_at) == self.listed_at;
        is_sure.then_some(Ok(chosen))
    }

    /// The last instance seen, however long ago.
    pub fn stale(&self, sought: &Sought) -> Option<Answer> {
        let matches = self
            .matching(sought)
            .into_iter()
            .map(StoredInstance::answer);
        let answer = sought.choose(matches.collect(), &self.network_id).ok()?;
        Some(Answer {
            stale: true,
            ..answer
        })
    }

    /// What matches, of all that was read since a complete listing began at `listed_at`.
    pub fn listed(&self, sought: &Sought, listed_at: Instant) -> Vec<Answer> {
        let seen = (self.matching(sought).into_iter()).filter(|entry| entry.read_at >= listed_at);
        seen.map(StoredInstance::answer).collect()
    }

    /// The members that the listing of `listed_at` showed, after the ID `after`.
    pub fn members(&self, listed_at: Instant, after: &str) -> impl Iterator<Item = &Packed> {
        (self
            .entries
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded)))
        .filter(move |(_, entry)| entry.member && entry.read_at >= listed_at)
        .map(|(_, entry)| &entry.instance)
    }

    /// Those of [`members`](Self::members) that have the address.
    pub fn holders(&mut self, address: IpAddr, listed_at: Instant, stale: bool) -> Vec<Holder> {
        let index = self.addresses.get_or_insert_with(|| {
            let mut index = AddressIndex::default();
            for (id, entry) in &self.entries {
                index.insert(&entry.instance.unpack(), id);
            }
            index
        });
        (index.holders(address).into_iter())
            .filter_map(|id| self.entries.get(id))
            .filter(|entry| entry.member && entry.read_at >= listed_at)
            .map(|entry| Holder {
                instance: entry.instance.clone(),
                read_at: entry.read_at,
                stale,
            })
            .collect()
    }

    /// Whether the listing of `listed_at`, or a later read, showed it as a member.
    pub fn is_listed(&self, id: &str, listed_at: Option<Instant>) -> bool {
        (self.entries.get(id)).is_some_and(|entry| entry.member && Some(entry.read_at) >= listed_at)
    }

    pub fn valid_from(&self, sought: &Sought) -> Option<Instant> {
        self.matching(sought).iter().map(|e| e.valid_from).max()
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

    /// As [`record_seen`](Self::record_seen), for a lookup by name. That also turns up other
    /// networks' instances with the same addresses, which are returned but not kept.
    pub fn record_named(
        &mut self,
        keys: &[LookupKey],
        instances: Vec<Instance>,
        read_at: Instant,
    ) -> Vec<Answer> {
        // Any of the keys may be the one that matched, so their older absences no longer answer.
        for key in keys.iter().filter(|_| !instances.is_empty()) {
            if self.absences.get(key).is_some_and(|at| *at < read_at) {
                self.absences.remove(key);
            }
        }
        let (kept, strangers): (Vec<_>, Vec<_>) = instances.into_iter().partition(|instance| {
            is_candidate(instance, &self.network_id) || self.entries.contains_key(&*instance.id)
        });
        let mut answers = self.record_seen(kept, read_at);
        answers.extend(strangers.into_iter().map(|one| Answer::new(one, read_at)));
        answers
    }

    /// Takes in the values for which a complete lookup showed nothing.
    pub fn record_absent(&mut self, keys: Vec<LookupKey>, read_at: Instant) {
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

    /// Outdates whatever had the name before a lookup for it, and was not shown by that.
    pub fn invalidate_older_holders(&mut self, sought: &Sought, read_at: Instant) {
        let holders = self.matching(sought).into_iter();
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
        self.listed_at = Some(began);
        let mut change = InventoryChange {
            listed_at: Some(began),
            ..InventoryChange::default()
        };
        let mut unlisted = Vec::new();
        let mut expired = Vec::new();
        for (id, entry) in self.entries.iter().filter(|(_, e)| e.read_at < began) {
            let forgotten = !entry.member && entry.asked_at + NON_MEMBER_KEPT < began;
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

    fn matching(&self, sought: &Sought) -> Vec<&StoredInstance> {
        if let Some(id) = sought.id() {
            return self.entries.get(id).into_iter().collect();
        }
        let name = sought.name.as_deref().unwrap_or_default();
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
        scope::mark(&mut instance, &self.scope);
        let known = self.entries.get(instance.id.as_str());
        if let Some(entry) = known.filter(|entry| entry.read_at > read_at) {
            return entry.answer();
        }
        let key = LookupKey {
            field: Field::Id,
            value: instance.id.clone(),
        };
        let superseded = self.absences.get(&key).is_some_and(|at| *at > read_at);
        let has_room = known.is_some() || instance.member || self.non_members < MAX_NON_MEMBERS;
        if has_room && !superseded {
            self.absences.remove(&key);
            self.late_labels.complete(&mut instance, read_at);
            self.put(&instance, read_at, change);
        }
        Answer::new(instance, read_at)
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
        self.non_members += usize::from(!instance.member);
        self.zones.insert(instance.zone.clone());
        if !instance.is_terminated() {
            self.names.insert(instance, &id);
        }
        if let Some(addresses) = &mut self.addresses {
            addresses.insert(instance, &id);
        }
        change.instances.push(packed.clone());
        let entry = StoredInstance {
            instance: packed,
            member: instance.member,
            terminated: instance.is_terminated(),
            read_at,
            asked_at: old.as_ref().map_or(read_at, |old| old.asked_at),
            valid_from: old.map_or(read_at, |old| old.valid_from),
        };
        self.entries.insert(id, entry);
    }

    fn take(&mut self, id: &str) -> Option<StoredInstance> {
        let (id, entry) = self.entries.remove_entry(id)?;
        self.non_members -= usize::from(!entry.member);
        let instance = entry.instance.unpack();
        self.names.remove(&instance, &id);
        if let Some(addresses) = &mut self.addresses {
            addresses.remove(&instance, &id);
        }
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
