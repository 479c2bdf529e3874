//! The account's instances, indexed so that a lookup costs the same among 100,000 as among ten.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::filter::Filter;
use crate::instance::{Instance, State};
use crate::lagged::Lagged;

struct Entry {
    created: Instant,
    instance: Lagged<Instance>,
}

impl Entry {
    fn shown(&self, now: Instant) -> Option<&Arc<Instance>> {
        let current = self.instance.current();
        let known = !current.hidden && now >= self.created + current.lag;
        known.then(|| self.instance.shown(now))
    }
}

/// Filters whose values are all in `Fleet::by_name`.
const INDEXED_FILTERS: [&str; 4] = [
    "instance-id",
    "private-dns-name",
    "private-ip-address",
    "network-interface.addresses.private-ip-address",
];

#[derive(Default)]
pub(crate) struct Fleet {
    entries: BTreeMap<String, Entry>,
    /// (ID, name or address that it has or once had; ID). Only narrows a search.
    by_name: BTreeSet<(String, String)>,
    by_interface: HashMap<String, String>,
    /// When instances that are shutting down become terminated.
    deaths: BTreeSet<(Instant, String)>,
}

impl Fleet {
    pub(crate) fn insert(&mut self, mut instance: Instance) -> Instance {
        instance.shed();
        self.index(&instance);
        let entry = Entry {
            created: Instant::now(),
            instance: Lagged::new(instance.clone()),
        };
        self.entries.insert(instance.id.clone(), entry);
        instance
    }

    /// Reads show the change after `lag`.
    pub(crate) fn update(
        &mut self,
        id: &str,
        lag: Duration,
        edit: impl FnOnce(&mut Instance),
    ) -> Option<Instance> {
        let mut instance = self.get(id)?.clone();
        edit(&mut instance);
        instance.shed();
        self.index(&instance);
        self.entries
            .get_mut(id)?
            .instance
            .set(instance.clone(), lag);
        Some(instance)
    }

    pub(crate) fn remove(&mut self, id: &str) {
        self.entries.remove(id);
    }

    fn index(&mut self, instance: &Instance) {
        let id = &instance.id;
        self.by_name.insert((id.clone(), id.clone()));
        self.by_name
            .insert((instance.private_dns_name.clone(), id.clone()));
        for interface in &instance.interfaces {
            self.by_interface.insert(interface.id.clone(), id.clone());
            for ip in &interface.private_ips {
                self.by_name.insert((ip.to_string(), id.clone()));
            }
        }
    }

    /// The truth, whatever the API shows.
    pub(crate) fn get(&self, id: &str) -> Option<&Instance> {
        Some(self.entries.get(id)?.instance.current())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Instance> {
        self.entries
            .values()
            .map(|entry| &**entry.instance.current())
    }

    /// What the API shows.
    pub(crate) fn shown(&self, id: &str, now: Instant) -> Option<&Arc<Instance>> {
        self.entries.get(id)?.shown(now)
    }

    pub(crate) fn owner_of(&self, interface_id: &str) -> Option<&Instance> {
        let instance = self.get(self.by_interface.get(interface_id)?)?;
        instance
            .interfaces
            .iter()
            .any(|i| i.id == interface_id)
            .then_some(instance)
    }

    /// Shown instances with an ID above `after`, in order of ID, among them all that fit `filters`.
    pub(crate) fn candidates<'a>(
        &'a self,
        filters: &[Filter],
        after: &str,
        now: Instant,
    ) -> Box<dyn Iterator<Item = &'a Arc<Instance>> + 'a> {
        let indexed = filters
            .iter()
            .find(|f| INDEXED_FILTERS.contains(&f.name.as_str()));
        let Some(filter) = indexed else {
            let rest = self
                .entries
                .range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
            return Box::new(rest.filter_map(move |(_, entry)| entry.shown(now)));
        };
        let mut ids = BTreeSet::new();
        for prefix in filter.literal_prefixes() {
            let from = self.by_name.range((prefix.clone(), String::new())..);
            let hits = from.take_while(|(name, _)| name.starts_with(&prefix));
            ids.extend(hits.map(|(_, id)| id.as_str()).filter(|id| *id > after));
        }
        Box::new(ids.into_iter().filter_map(move |id| self.shown(id, now)))
    }

    pub(crate) fn shut_down(&mut self, id: &str, takes: Duration) {
        self.update(id, Duration::ZERO, |instance| {
            instance.state = State::ShuttingDown
        });
        self.deaths.insert((Instant::now() + takes, id.to_owned()));
    }

    /// Finishes the terminations that are due.
    pub(crate) fn settle(&mut self, now: Instant) {
        while self.deaths.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, id)) = self.deaths.pop_first() {
                self.update(&id, Duration::ZERO, |instance| {
                    instance.state = State::Terminated
                });
            }
        }
    }
}
