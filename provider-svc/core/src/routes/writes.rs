//! Carries out a plan. Forwarding, and each table's removals and additions, are queues of their
//! own: they spend different buckets, and one that fails or hangs holds up no other.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bulkhead_proto::v1::{Instance, RouteChange, RouteProblem};
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, FuturesUnordered},
};
use ipnet::IpNet;
use tokio::{
    sync::{Notify, Semaphore, mpsc},
    task::unconstrained,
    time::{Instant, timeout_at},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{
    RouteEdit, RouteError, Routing, Table, dead_ends,
    plan::{Problem, Step, Write},
    quota::Room,
    sync::RouteCall,
};
use crate::{cloud::Ticket, error::Error};

/// Writes under way in one queue.
const QUEUE_WIDTH: usize = 8;
/// Creates wait this long for a table's removals, and longer only if the table is full.
const REMOVALS_HEAD_START: Duration = Duration::from_secs(10);
/// How long routes whose targets have begun to forward gather for one write.
const GATHER_FORWARDED: Duration = Duration::from_secs(2);

/// One finished write of a step. `Ok(None)` is forwarding.
pub(super) type Done = (usize, Result<Option<RouteChange>, Problem>);

type Work<'a> = FuturesUnordered<BoxFuture<'a, Vec<Done>>>;

#[derive(Clone, Copy)]
struct Job<'a> {
    routing: &'a dyn Routing,
    tables: &'a [Table],
    steps: &'a [Step],
    scope: &'a [IpNet],
}

/// Lets a few writes run at a time, in the order in which they were first polled.
struct EditQueue(Semaphore);

impl EditQueue {
    fn new() -> Self {
        Self(Semaphore::new(QUEUE_WIDTH))
    }

    async fn run<T>(&self, write: impl Future<Output = T>) -> T {
        // Being made to yield here would cost the write its place.
        let _place = unconstrained(self.0.acquire()).await;
        write.await
    }
}

impl RouteCall {
    /// Yields once for each write of each step, and once for each step's forwarding. Writes queue
    /// for the budget step by step, so that a route is finished in every table before the next.
    pub(super) fn carry_out<'a>(
        &'a self,
        routing: &'a dyn Routing,
        tables: &'a [Table],
        steps: &'a [Step],
        scope: &'a [IpNet],
    ) -> BoxStream<'a, Done> {
        let job = Job {
            routing,
            tables,
            steps,
            scope,
        };
        let forwarding = self.forwarding(steps);
        if routing.needs_forwarding_first() {
            return self.forward_then_write(forwarding, job);
        }
        let work = self.add_writes(Work::from_iter(forwarding), job, |_, _| true);
        work.flat_map(stream::iter).boxed()
    }

    /// Each table first gets the writes that wait for no forwarding, and then the others as their
    /// targets begin to forward.
    fn forward_then_write<'a>(
        &'a self,
        forwarding: Vec<BoxFuture<'a, Vec<Done>>>,
        job: Job<'a>,
    ) -> BoxStream<'a, Done> {
        let Job { tables, steps, .. } = job;
        let at_once = Vec::from_iter((0..steps.len()).filter(|at| steps[*at].forward.is_none()));
        let (mut streams, mut senders) = (Vec::new(), Vec::new());
        for table in 0..tables.len() {
            let (sender, forwarded) = mpsc::unbounded_channel();
            senders.push(sender);
            let forwarded = UnboundedReceiverStream::new(forwarded);
            let later = tokio_stream::StreamExt::chunks_timeout(
                forwarded,
                steps.len().max(1),
                GATHER_FORWARDED,
            );
            let write = move |ready: Vec<usize>| {
                let ready = BTreeSet::from_iter(ready);
                let is_due = |step, of_table| of_table == table && ready.contains(&step);
                self.add_writes(Work::new(), job, is_due)
            };
            streams.push(
                stream::iter([at_once.clone()])
                    .chain(later)
                    .flat_map(write)
                    .boxed(),
            );
        }
        let work = Work::new();
        for write in forwarding {
            let senders = senders.clone();
            let hand_on = async move {
                let mut done = write.await;
                fail_unforwarded(&mut done, steps);
                for (step, _) in done.iter().filter(|(_, outcome)| outcome.is_ok()) {
                    for sender in &senders {
                        let _ = sender.send(*step);
                    }
                }
                done
            };
            work.push(hand_on.boxed());
        }
        streams.push(work.boxed());
        stream::select_all(streams).flat_map(stream::iter).boxed()
    }

    /// Adds the writes that `is_due` picks by their step and table.
    fn add_writes<'a>(
        &'a self,
        work: Work<'a>,
        job: Job<'a>,
        is_due: impl Fn(usize, usize) -> bool,
    ) -> Work<'a> {
        let Job {
            routing,
            tables,
            steps,
            scope,
        } = job;
        let writes = || {
            (steps.iter().enumerate())
                .flat_map(|(index, step)| step.writes.iter().map(move |write| (index, write)))
                .filter(|(index, write)| is_due(*index, write.table))
        };
        let of_table = |table| writes().filter(move |(_, write)| write.table == table);
        let writers = tables.iter().enumerate().map(|(index, table)| {
            let removals = of_table(index).filter(|(_, write)| is_removal(write));
            Arc::new(TableWriter {
                call: self,
                routing,
                id: &table.id,
                scope,
                removals: EditQueue::new(),
                additions: EditQueue::new(),
                removals_left: AtomicUsize::new(removals.count()),
                removed: Notify::new(),
                head_start_ends: Instant::now() + REMOVALS_HEAD_START,
            })
        });
        let writers: Vec<_> = writers.collect();

        if routing.writes_whole_tables() {
            for (index, writer) in writers.into_iter().enumerate() {
                let writes = of_table(index).collect();
                work.push(
                    async move { writer.write_together(&tables[index], writes).await }.boxed(),
                );
            }
        } else {
            for (step, write) in writes() {
                let writer = writers[write.table].clone();
                let alone =
                    async move { vec![writer.done(step, write, writer.write_alone(write).await)] };
                work.push(alone.boxed());
            }
        }
        work
    }

    /// One write for each target, however many steps need it.
    fn forwarding<'a>(&'a self, steps: &'a [Step]) -> Vec<BoxFuture<'a, Vec<Done>>> {
        let mut targets: Vec<(&Instance, Vec<usize>)> = Vec::new();
        let mut place_of = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            let Some(target) = &step.forward else {
                continue;
            };
            let place = *place_of.entry(&target.id).or_insert_with(|| {
                targets.push((target, Vec::new()));
                targets.len() - 1
            });
            targets[place].1.push(index);
        }
        let queue = Arc::new(EditQueue::new());
        let writes = targets.into_iter().map(|(target, steps)| {
            let queue = queue.clone();
            async move {
                let outcome = queue.run(self.forward(target)).await;
                let outcome = outcome.map(|()| None).map_err(|error| {
                    let what = format!("the source/destination check of {}", target.id);
                    problem(RouteProblem::ForwardingFailed, &what, error.into())
                });
                let done = steps.into_iter().map(|step| (step, outcome.clone()));
                done.collect()
            }
            .boxed()
        });
        writes.collect()
    }
}

/// Fails the writes of each step whose forwarding failed.
fn fail_unforwarded(done: &mut Vec<Done>, steps: &[Step]) {
    let mut unsent = Vec::new();
    for (step, outcome) in done.iter_mut() {
        for _ in &steps[*step].writes {
            let Err(problem) = outcome else { break };
            // That kind promises that the routes exist.
            if problem.kind == RouteProblem::ForwardingFailed {
                problem.kind = RouteProblem::WriteFailed;
            }
            unsent.push((*step, Err(problem.clone())));
        }
    }
    done.extend(unsent);
}

fn destroys(write: &Write) -> bool {
    write.change.expected().is_some()
}

fn is_removal(write: &Write) -> bool {
    matches!(write.change, RouteEdit::Delete(..))
}

struct TableWriter<'a> {
    call: &'a RouteCall,
    routing: &'a dyn Routing,
    id: &'a str,
    scope: &'a [IpNet],
    removals: EditQueue,
    additions: EditQueue,
    removals_left: AtomicUsize,
    /// Wakes the additions in the order in which they began to wait, which a `watch` would not.
    removed: Notify,
    head_start_ends: Instant,
}

impl TableWriter<'_> {
    async fn write_together(&self, table: &Table, writes: Vec<(usize, &Write)>) -> Vec<Done> {
        let quotas = &self.call.shared.quotas;
        let makes_room = self.removals_left.load(Relaxed) > 0;
        let mut done = Vec::new();
        let (mut steps, mut admitted) = (Vec::new(), Vec::new());
        for (step, write) in writes {
            // Left out here, so that the new routes in the same request still go.
            if let (true, Err(stuck)) = (destroys(write), crate::caller::check_log()) {
                done.push(self.done(step, write, Err(stuck.into())));
                continue;
            }
            let admission = match write.change {
                RouteEdit::Create(destination, _) if !makes_room => {
                    quotas.admit(self.id, destination)
                }
                _ => Ok(Room::HasRoom),
            };
            match admission {
                Ok(admission) => {
                    steps.push((step, write));
                    admitted.push((write, admission));
                }
                Err(full) => done.push(self.done(step, write, Err(RouteError::TableFull(full)))),
            }
        }
        if !admitted.is_empty() {
            let sent = steps
                .into_iter()
                .zip(self.send_past_dead_ends(table, admitted).await);
            done.extend(sent.map(|((step, write), outcome)| self.done(step, write, outcome)));
        }
        done
    }

    /// If the cloud refuses every write, sends them again beside the removal of the dead ends.
    async fn send_past_dead_ends(
        &self,
        table: &Table,
        writes: Vec<(&Write, Room)>,
    ) -> Vec<Result<(), RouteError>> {
        let mut outcomes = self.send(&self.call.ticket, &writes).await;
        if !dead_ends::may_explain(&outcomes) {
            return outcomes;
        }
        let mut dead = self.call.dead_ends(self.routing, table).await;
        let removes = |destination| {
            (writes.iter())
                .any(|(one, _)| is_removal(one) && one.change.destination() == destination)
        };
        dead.retain(|route| !removes(route.destination));
        let in_scope = |destination| self.scope.iter().any(|it| it.contains(&destination));
        let outside = Vec::from_iter(dead.extract_if(.., |route| !in_scope(route.destination)));
        if !dead.is_empty() {
            let removals = Vec::from_iter(dead.iter().map(|&route| Write {
                table: writes[0].0.table,
                change: RouteEdit::Delete(route.destination, route.target.clone()),
                was: Some(route.clone()),
            }));
            let all = removals.iter().map(|one| (one, Room::HasRoom));
            let all = Vec::from_iter(all.chain(writes.iter().copied()));
            outcomes = (self.send(&self.call.ticket, &all).await).split_off(removals.len());
        }
        dead_ends::blame(&outside, &mut outcomes);
        outcomes
    }

    async fn write_alone(&self, write: &Write) -> Result<(), RouteError> {
        match write.change {
            RouteEdit::Create(..) => self.additions.run(self.create(write)).await,
            RouteEdit::Replace(..) => {
                self.additions
                    .run(self.send_one(write, Room::HasRoom))
                    .await
            }
            RouteEdit::Delete(..) => {
                let outcome = self.removals.run(self.send_one(write, Room::HasRoom)).await;
                self.removals_left.fetch_sub(1, Relaxed);
                self.removed.notify_waiters();
                outcome
            }
        }
    }

    async fn create(&self, write: &Write) -> Result<(), RouteError> {
        let all_removed = self.until_fewer_removals_than(1);
        let _ = timeout_at(self.head_start_ends, all_removed).await;
        loop {
            let removals_left = self.removals_left.load(Relaxed);
            let outcome = match (self.call.shared.quotas).admit(self.id, write.change.destination())
            {
                Ok(admission) => self.send_one(write, admission).await,
                Err(full) => Err(RouteError::TableFull(full)),
            };
            if !(removals_left > 0 && matches!(outcome, Err(RouteError::TableFull(_)))) {
                return outcome;
            }
            self.until_fewer_removals_than(removals_left).await;
        }
    }

    async fn until_fewer_removals_than(&self, count: usize) {
        loop {
            let removed = self.removed.notified();
            if self.removals_left.load(Relaxed) < count {
                return;
            }
            removed.await;
        }
    }

    /// A lone write is not conditional, so the route that it destroys gets a last look.
    async fn send_one(&self, write: &Write, admission: Room) -> Result<(), RouteError> {
        let destination = write.change.destination();
        let expecting = |expected| self.call.ticket_expecting(self.id, destination, expected);
        let guarded = write.change.expected().map(expecting);
        let ticket = guarded.as_ref().unwrap_or(&self.call.ticket);
        self.send(ticket, &[(write, admission)])
            .await
            .into_iter()
            .collect()
    }

    /// One outcome for each write.
    async fn send(
        &self,
        ticket: &Ticket,
        writes: &[(&Write, Room)],
    ) -> Vec<Result<(), RouteError>> {
        let changes: Vec<_> = writes.iter().map(|(one, _)| one.change.clone()).collect();
        let ticket = ticket.destroying(writes.iter().any(|(write, _)| destroys(write)));
        let mut outcomes = (self.routing.apply(&ticket, self.id, &changes)).await;
        outcomes.resize(writes.len(), Err(RouteError::Outdated));
        for ((write, admission), outcome) in writes.iter().zip(&outcomes) {
            self.learn(write, *admission, outcome);
            self.audit(write, outcome);
        }
        outcomes
    }

    fn learn(&self, write: &Write, admission: Room, outcome: &Result<(), RouteError>) {
        let (shared, destination) = (&self.call.shared, write.change.destination());
        match outcome {
            Ok(()) => {
                shared.tables.note_written(self.id, write);
                if is_removal(write) {
                    shared.quotas.note_removed(self.id, destination);
                } else if admission == Room::Probe {
                    shared.quotas.note_probe_fitted(self.id, destination);
                }
            }
            Err(RouteError::TableFull(why)) => shared.quotas.note_full(self.id, destination, why),
            Err(_) => {}
        }
    }

    fn audit(&self, write: &Write, outcome: &Result<(), RouteError>) {
        let action = match write.change {
            RouteEdit::Create(..) => "create route",
            RouteEdit::Replace(..) => "replace route",
            RouteEdit::Delete(..) => "delete route",
        };
        let mut route = format!("{} {}", self.id, write.change.destination());
        if let Some(was) = &write.was {
            route += &format!(" from {}", was.target.name());
        }
        if let Some(target) = write.change.target() {
            route += &format!(" to {}", target.id);
        }
        self.call
            .audit(action, &route, outcome.as_ref().err(), destroys(write));
    }

    fn done(&self, step: usize, write: &Write, outcome: Result<(), RouteError>) -> Done {
        let outcome = outcome.map(|()| Some(write.as_change(self.id)));
        let failed = |error| problem(RouteProblem::WriteFailed, self.id, error);
        (step, outcome.map_err(failed))
    }
}

impl Write {
    pub fn as_change(&self, table_id: &str) -> RouteChange {
        RouteChange {
            table_id: table_id.to_owned(),
            action: self.change.action().into(),
        }
    }
}

/// `kind` applies if the cloud did fail the write. One that it never got says nothing.
fn problem(kind: RouteProblem, subject: &str, error: RouteError) -> Problem {
    match error {
        RouteError::TableFull(why) => {
            Problem::new(RouteProblem::TableFull, format!("{subject} is full: {why}"))
        }
        RouteError::Outdated => Problem::unknown(Error::aborted(format!("{subject}: {error}"))),
        RouteError::Cloud(error) if error.kind.is_own() => Problem::unknown(error.into()),
        RouteError::Cloud(mut error) => {
            error.message = format!("{} ({subject})", error.message);
            Problem::of(kind, error.into())
        }
    }
}
