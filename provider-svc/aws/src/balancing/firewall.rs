//! What is remembered of the VPC's security groups, which all the Services share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bulkhead_provider_core::cloud::{CloudError, Ticket};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{api::Api, known::Known, listing::Listing, rules::Group};

#[derive(Default)]
pub(super) struct Firewall {
    listing: Listing<()>,
    slots: Mutex<BTreeMap<String, Slot>>,
    /// When each group that an instance is in, and that no listing has shown, was first missed.
    missed: Mutex<BTreeMap<String, Instant>>,
}

#[derive(Clone, Default)]
pub(super) struct Slot {
    pub known: Known<Option<Arc<Group>>>,
    /// Held from the decision to change a Node group's rules until that is done.
    pub writer: Arc<tokio::sync::Mutex<()>>,
}

/// In order of ID.
pub(super) struct Groups(Vec<Arc<Group>>);

impl Groups {
    pub fn get(&self, id: &str) -> Option<&Arc<Group>> {
        let index = self.0.binary_search_by(|group| group.id.as_str().cmp(id));
        self.0.get(index.ok()?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.0.iter()
    }
}

impl Firewall {
    /// Every group. Each of `expected` that is not among them costs one listing, once.
    pub async fn groups(
        &self,
        api: &Api,
        ticket: &Ticket,
        since: Instant,
        expected: &BTreeSet<&String>,
    ) -> Result<Groups, CloudError> {
        let read = async {
            let began = Instant::now();
            let found = api.security_groups(ticket).await?;
            self.take_in(began, found);
            Ok(())
        };
        self.listing.get(self.due(since, expected), read).await?;
        let slots = self.slots.lock();
        Ok(Groups(
            slots.values().filter_map(|it| it.known.value()).collect(),
        ))
    }

    /// That of a group which is not known is kept nowhere.
    pub fn slot(&self, id: &str) -> Slot {
        self.slots.lock().get(id).cloned().unwrap_or_default()
    }

    pub fn created(&self, group: Arc<Group>) {
        let mut slots = self.slots.lock();
        let slot = slots.entry(group.id.clone()).or_default();
        slot.known.created(Some(group));
    }

    fn due(&self, since: Instant, expected: &BTreeSet<&String>) -> Instant {
        let (slots, mut missed) = (self.slots.lock(), self.missed.lock());
        missed.retain(|id, _| !slots.contains_key(id));
        let missing = expected.iter().filter(|id| !slots.contains_key(**id));
        // Before the first listing every group is missing, and `since` will do.
        let missing = missing.filter(|_| !slots.is_empty());
        let missed_at = missing.map(|id| *missed.entry((*id).clone()).or_insert(Instant::now()));
        let due = slots.values().filter_map(|slot| slot.known.due(since));
        due.chain(missed_at).fold(since, Instant::max)
    }

    fn take_in(&self, began: Instant, found: Vec<Group>) {
        let mut found = BTreeMap::from_iter(found.into_iter().map(|it| (it.id.clone(), it)));
        let mut slots = self.slots.lock();
        for id in found.keys() {
            slots.entry(id.clone()).or_default();
        }
        slots.retain(|id, Slot { known, .. }| {
            known.offer(began, found.remove(id).map(Arc::new));
            known.value().is_some() || known.may_lag() || known.doubt().is_some()
        });
    }
}
