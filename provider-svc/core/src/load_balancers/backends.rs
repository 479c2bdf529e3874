//! Puts the backends of one Service's pools right: additions first, then removals.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bulkhead_proto::v1::Instance;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    overlaps::{OVERLAP, Overlaps},
    refusals::Refusals,
    roster::{Fitness, Roster, Sighting, Verdict, sight},
    turns::Turn,
};
use crate::{
    Provider,
    caller::Priority,
    cloud::{
        CloudError, ErrorKind,
        balancing::{
            BackendEdit, BackendPool, Backends, Change, Failure, Pass, ProblemKind, Refusal,
            Selector, problem,
        },
    },
    inventory::ReadOptions,
};

/// When to look again at a backend that is not known yet, and at one that is unfit. Neither look
/// costs a call to the load balancer.
const SOON: Duration = Duration::from_secs(3);
const LATER: Duration = Duration::from_secs(30);
/// How many instances a message names.
const NAMED: usize = 5;
const NOTHING_TO_SEND: &str = "NothingToSend";

pub(super) struct Filler<'a> {
    pub provider: &'a Provider,
    pub refusals: &'a Refusals,
    pub overlaps: &'a Overlaps,
    pub pass: &'a Pass,
    pub selects: Selector,
    pub roster: &'a Arc<Roster>,
    /// `None` in a dry run.
    pub turn: Option<&'a Turn>,
    pub left_over: Mutex<LeftOver>,
}

/// What could not be put right yet.
#[derive(Clone, Copy, Default)]
pub(super) struct LeftOver {
    /// Something is not known yet.
    pub pending: bool,
    pub look_again: Option<Duration>,
}

/// What the inventory says of the members that no Node names.
type Nodeless = BTreeMap<String, Sighting>;

#[async_trait]
impl Backends for Filler<'_> {
    fn wanted(&self) -> Vec<Arc<Instance>> {
        let roster = self.newest();
        let selected = roster.selected(&self.selects);
        Vec::from_iter(
            selected.filter_map(|(_, machine)| match roster.fitness(machine) {
                Fitness::Fit(instance) => Some(instance.clone()),
                _ => None,
            }),
        )
    }

    fn of_every_node(&self) -> Option<Vec<Arc<Instance>>> {
        self.newest().every_instance()
    }

    async fn fill(&self, pool: &dyn BackendPool) -> Result<(), Failure> {
        let add = || {
            self.edit(pool, BackendEdit::Add, |members| {
                self.missing(pool, members)
            })
        };
        let is_full = |error: &CloudError| pool.refusal(error, &[]) == Refusal::Full;
        let was_served = self.is_served(&pool.members());
        let mut added = add().await;
        if !was_served && self.has_unselected(pool) {
            self.overlaps.begin(pool.name());
        }
        // Read before the removal, so that an overlap which ends meanwhile still gets another look.
        let overlap_end = self.overlaps.end_of(pool.name());
        let nodeless = self.sight_nodeless(pool).await;
        let needs_room = added.as_ref().is_err_and(is_full);
        let surplus = |members: &_| self.surplus(pool, members, &nodeless);
        let removed = self.edit(pool, BackendEdit::Remove, surplus).await;
        if needs_room && removed.as_ref().is_ok_and(|count| *count > 0) {
            added = add().await;
        }
        self.tell_what_is_left(pool, &nodeless, overlap_end);
        match added.and(removed) {
            Ok(_) => Ok(()),
            Err(error) if is_full(&error) => {
                let name = pool.name();
                let message = format!(
                    "{name} takes no more backends ({error}). Select fewer Nodes, or have the \
                     quota raised"
                );
                Err(Failure::new(ProblemKind::Quota, "", message))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Filler<'_> {
    fn newest(&self) -> Arc<Roster> {
        (self.turn.and_then(Turn::newest_roster)).unwrap_or_else(|| self.roster.clone())
    }

    fn missing(&self, pool: &dyn BackendPool, members: &BTreeSet<String>) -> Vec<String> {
        let roster = self.newest();
        let missing = roster.selected(&self.selects).filter(|(id, machine)| {
            !members.contains(*id)
                && matches!(roster.fitness(machine), Fitness::Fit(_))
                && !self.refusals.stands(pool.name(), id)
        });
        missing.map(|(id, _)| id.clone()).collect()
    }

    /// Whether a selected Node is among the members. A dry run has added nothing, so there those
    /// that it would add count.
    fn is_served(&self, members: &BTreeSet<String>) -> bool {
        let roster = self.newest();
        roster.selected(&self.selects).any(|(id, machine)| {
            (members.contains(id) || self.pass.is_dry_run())
                && matches!(roster.fitness(machine), Fitness::Fit(_))
        })
    }

    fn has_unselected(&self, pool: &dyn BackendPool) -> bool {
        let roster = self.newest();
        let is_unselected =
            |id: &String| roster.verdict(id, &self.selects, None) == Verdict::Unselected;
        !self.pass.is_dry_run() && pool.members().iter().any(is_unselected)
    }

    fn surplus(
        &self,
        pool: &dyn BackendPool,
        members: &BTreeSet<String>,
        nodeless: &Nodeless,
    ) -> Vec<String> {
        let roster = self.newest();
        let replaced = roster.no_nodes || self.is_served(members);
        let overlaps = self.overlaps.end_of(pool.name()).is_some();
        let goes = |id: &&String| match roster.verdict(id, &self.selects, nodeless.get(*id)) {
            Verdict::Goes => true,
            Verdict::Unselected => replaced && !overlaps,
            Verdict::GoesIfReplaced => replaced,
            Verdict::Stays | Verdict::Stranger | Verdict::Unknown => false,
        };
        let is_open = |id: &&String| !self.refusals.stands(&removals(pool), id);
        members
            .iter()
            .filter(goes)
            .filter(is_open)
            .cloned()
            .collect()
    }

    async fn sight_nodeless(&self, pool: &dyn BackendPool) -> Nodeless {
        let (roster, members) = (self.newest(), pool.members());
        let ids = Vec::from_iter(
            members
                .iter()
                .filter(|id| !roster.machines.contains_key(*id)),
        );
        let caller = self.pass.requester.caller();
        let sightings = sight(self.provider, &ids, ReadOptions::default(), &caller).await;
        (ids.into_iter().cloned().zip(sightings.unwrap_or_default())).collect()
    }

    /// Edits the instances that `choose` picks from the members, and counts them. It picks once a
    /// token is there, so Nodes that come meanwhile share the request, and one that is back stays.
    async fn edit(
        &self,
        pool: &dyn BackendPool,
        edit: BackendEdit,
        choose: impl Fn(&BTreeSet<String>) -> Vec<String> + Sync,
    ) -> Result<usize, CloudError> {
        let destroys = edit == BackendEdit::Remove;
        let pass = Pass {
            priority: Priority::Joining,
            ..self.pass.clone()
        };
        let (ticket, action) = (pass.ticket().destroying(destroys), pool.action(edit));
        let change = |ids: &[String]| {
            let verb = if destroys { "remove" } else { "add" };
            Change::new(action, pool.name(), format!("{verb} {}", ids.join(", ")))
        };
        let (mut limit, mut count) = (pool.batch(), 0);
        // Each instance is taken or refused once at most, whatever the pool then shows. Refusals
        // can run out faster than a slow budget gets through them, and the pass must end.
        let mut done = BTreeSet::new();
        loop {
            let open = || {
                let mut ids = choose(&pool.members());
                ids.retain(|id| !done.contains(id));
                ids
            };
            let ids = open();
            if ids.is_empty() {
                return Ok(count);
            }
            if pass.is_dry_run() {
                for batch in ids.chunks(limit) {
                    pass.note(change(batch), destroys, None);
                }
                return Ok(ids.len());
            }
            let sent = Mutex::new(Vec::new());
            let attempt = || async {
                let mut ids = open();
                ids.truncate(limit);
                if ids.is_empty() {
                    return Err(CloudError::new(ErrorKind::Withheld, NOTHING_TO_SEND, ""));
                }
                sent.lock().clone_from(&ids);
                pool.send(edit, &ids).await
            };
            let outcome = Box::pin(ticket.send(action, attempt)).await;
            let sent = sent.into_inner();
            pass.note(change(&sent), destroys, outcome.as_ref().err());
            let error = match outcome {
                Ok(()) if sent.len() < limit => return Ok(count + sent.len()),
                Ok(()) => {
                    count += sent.len();
                    done.extend(sent);
                    continue;
                }
                Err(error) if error.code == NOTHING_TO_SEND => return Ok(count),
                Err(error) => error,
            };
            let Refusal::Instances(mut refused) = pool.refusal(&error, &sent) else {
                return Err(error);
            };
            refused.retain(|id| sent.contains(id));
            match sent.len() {
                0 => return Err(error),
                1 => refused = sent,
                several if refused.is_empty() => limit = several / 2,
                _ => {}
            }
            for id in &refused {
                let name = match edit {
                    BackendEdit::Add => pool.name().to_owned(),
                    BackendEdit::Remove => removals(pool),
                };
                self.refusals.note(&name, id, error.to_string());
                self.provider.inventory.invalidate(id);
                limit = pool.batch();
            }
            done.extend(refused);
        }
    }

    /// Warns of each backend that is not as wanted, and notes when to look again.
    fn tell_what_is_left(
        &self,
        pool: &dyn BackendPool,
        nodeless: &Nodeless,
        overlap_end: Option<Instant>,
    ) {
        let (roster, members) = (self.newest(), pool.members());
        let mut troubles = BTreeMap::<String, Vec<&str>>::new();
        let mut left = *self.left_over.lock();
        let mut note = |why: Option<String>, name, wait: Duration| {
            left.pending |= why.is_none();
            left.look_again = Some(left.look_again.map_or(wait, |other| other.min(wait)));
            why.into_iter()
                .for_each(|why| troubles.entry(why).or_default().push(name));
        };
        let until = |at: Instant| at.saturating_duration_since(Instant::now()).max(SOON);
        let selected = roster.selected(&self.selects);
        for (id, machine) in selected.filter(|(id, _)| !members.contains(*id)) {
            let name = &*machine.nodes[0].name;
            let skipped = |why: &str| Some(format!("a Node is no backend, because {why}"));
            match (
                roster.fitness(machine),
                self.refusals.latest(pool.name(), id),
            ) {
                (Fitness::Gone, _) | (Fitness::Fit(_), None) => {}
                (Fitness::NotYet, _) => note(None, name, SOON),
                (Fitness::Unfit(why), _) => note(skipped(why), name, LATER),
                (Fitness::Fit(_), Some(refused)) => {
                    let why = format!("the cloud refused its instance ({})", refused.why);
                    note(skipped(&why), name, until(refused.until));
                }
            }
        }
        let overlap_end = overlap_end.filter(|_| self.is_served(&members));
        let mut strangers = Vec::new();
        for id in &members {
            match roster.verdict(id, &self.selects, nodeless.get(id)) {
                Verdict::Stays => {}
                Verdict::Stranger => strangers.push(&**id),
                Verdict::Unknown => note(None, id, SOON),
                Verdict::Unselected if let Some(end) = overlap_end => {
                    let why = format!(
                        "a backend that is no longer selected stays for {} minutes, while the \
                         new ones pass their health checks",
                        OVERLAP.as_secs() / 60
                    );
                    note(Some(why), id, until(end));
                }
                Verdict::Goes | Verdict::Unselected | Verdict::GoesIfReplaced => {
                    if let Some(refused) = self.refusals.latest(&removals(pool), id) {
                        let why = format!("the cloud would not remove a backend ({})", refused.why);
                        note(Some(why), id, until(refused.until));
                    }
                }
            }
        }
        if !strangers.is_empty() {
            let why = "a backend that has no Node and lacks the cluster's tag is left in place";
            troubles.insert(why.into(), strangers);
        }
        *self.left_over.lock() = left;
        for (why, names) in troubles {
            self.warn(format!("{why}: {}", some_of(&names)));
        }
        if roster.selected(&self.selects).next().is_none() {
            self.warn("no Node is eligible as a backend, or selected by this Service".into());
        }
    }

    fn warn(&self, message: String) {
        self.pass.warn(problem(ProblemKind::Backend, "", message));
    }
}

/// Refused removals are kept apart: an instance that could not be added must still be removable.
fn removals(pool: &dyn BackendPool) -> String {
    format!("{} removals", pool.name())
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
