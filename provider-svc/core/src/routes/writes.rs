//! Carries out a plan. Forwarding, and each table's removals and additions, are lanes of their
//! own: they spend different buckets, and one that fails or hangs holds up no other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use crate::error::Error;
use bulkhead_proto::v1::{Instance, RouteChange, RouteProblem};
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, FuturesUnordered},
};
use tokio::{
    sync::{Semaphore, watch},
    task::unconstrained,
    time::{Instant, timeout_at},
};

use super::{
    RouteEdit, RouteError, Routing, Table,
    plan::{Problem, Step, Write},
    quota::Room,
    sync::RouteCall,
};
use crate::cloud::ErrorKind;

/// Writes under way in one lane. Few, so that little time passes between a check and its write.
const LANE_WIDTH: usize = 8;
/// Creates wait this long for a table's removals, and longer only if the table is full.
const REMOVALS_HEAD_START: Duration = Duration::from_secs(10);
/// No write is conditional, so a route is destroyed only if a read this recent still shows it.
const RECHECK_AFTER: Duration = Duration::from_secs(3);

/// One finished write of a step. `Ok(None)` is forwarding.
pub(super) type Done = (usize, Result<Option<RouteChange>, Problem>);

type Work<'a> = FuturesUnordered<BoxFuture<'a, Vec<Done>>>;

/// Lets a few writes run at a time, in the order in which they were first polled.
struct EditQueue(Semaphore);

impl EditQueue {
    fn new() -> Self {
        Self(Semaphore::new(LANE_WIDTH))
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
    ) -> BoxStream<'a, Done> {
        let forwarding = self.forwarding(steps);
        if !routing.needs_forwarding_first() {
            let work = self.add_writes(forwarding, routing, tables, steps, &HashSet::new());
            return work.flat_map(stream::iter).boxed();
        }
        let in_turn = forwarding.concat().map(move |mut done| {
            let blocked = give_up_unforwarded(&mut done, steps);
            stream::iter([done]).chain(self.add_writes(
                Work::new(),
                routing,
                tables,
                steps,
                &blocked,
            ))
        });
        in_turn.flatten_stream().flat_map(stream::iter).boxed()
    }

    fn add_writes<'a>(
        &'a self,
        work: Work<'a>,
        routing: &'a dyn Routing,
        tables: &'a [Table],
        steps: &'a [Step],
        skipped: &HashSet<usize>,
    ) -> Work<'a> {
        let writes = || {
            let steps = (steps.iter().enumerate()).filter(|(index, _)| !skipped.contains(index));
            steps.flat_map(|(index, step)| step.writes.iter().map(move |write| (index, write)))
        };
        let of_table = |table| writes().filter(move |(_, write)| write.table == table);
        let writers = tables.iter().enumerate().map(|(index, table)| {
            let removals = of_table(index).filter(|(_, write)| is_removal(write));
            Arc::new(TableWriter {
                call: self,
                routing,
                id: &table.id,
                removals: EditQueue::new(),
                additions: EditQueue::new(),
                removals_left: watch::Sender::new(removals.count()),
                head_start_ends: Instant::now() + REMOVALS_HEAD_START,
            })
        });
        let writers: Vec<_> = writers.collect();

        if routing.writes_whole_tables() {
            for (index, writer) in writers.into_iter().enumerate() {
                let writes = of_table(index).collect();
                work.push(async move { writer.write_together(writes).await }.boxed());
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
    fn forwarding<'a>(&'a self, steps: &'a [Step]) -> Work<'a> {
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
        let lane = Arc::new(EditQueue::new());
        let writes = targets.into_iter().map(|(target, steps)| {
            let lane = lane.clone();
            async move {
                let outcome = lane.run(self.forward(target)).await;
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

/// Fails the writes of each step whose forwarding failed, and returns those steps.
fn give_up_unforwarded(done: &mut Vec<Done>, steps: &[Step]) -> HashSet<usize> {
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
    let blocked = unsent.iter().map(|(step, _)| *step).collect();
    done.extend(unsent);
    blocked
}

fn is_removal(write: &Write) -> bool {
    matches!(write.change, RouteEdit::Delete(_))
}

struct TableWriter<'a> {
    call: &'a RouteCall,
    routing: &'a dyn Routing,
    id: &'a str,
    removals: EditQueue,
    additions: EditQueue,
    removals_left: watch::Sender<usize>,
    head_start_ends: Instant,
}

impl TableWriter<'_> {
    async fn write_together(&self, writes: Vec<(usize, &Write)>) -> Vec<Done> {
        let quotas = &self.call.shared.quotas;
        let makes_room = *self.removals_left.borrow() > 0;
        let mut done = Vec::new();
        let (mut steps, mut admitted) = (Vec::new(), Vec::new());
        for (step, write) in writes {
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
            let sent = steps.into_iter().zip(self.send(&admitted).await);
            done.extend(sent.map(|((step, write), outcome)| self.done(step, write, outcome)));
        }
        done
    }

    async fn write_alone(&self, write: &Write) -> Result<(), RouteError> {
        match write.change {
            RouteEdit::Create(..) => self.additions.run(self.create(write)).await,
            RouteEdit::Replace(..) => self.additions.run(self.destroy(write)).await,
            RouteEdit::Delete(_) => {
                let outcome = self.removals.run(self.destroy(write)).await;
                self.removals_left.send_modify(|left| *left -= 1);
                outcome
            }
        }
    }

    async fn create(&self, write: &Write) -> Result<(), RouteError> {
        let mut removals_left = self.removals_left.subscribe();
        let all_removed = removals_left.wait_for(|left| *left == 0).map(drop);
        let _ = timeout_at(self.head_start_ends, all_removed).await;
        loop {
            let room_is_coming = *removals_left.borrow_and_update() > 0;
            let outcome = match (self.call.shared.quotas).admit(self.id, write.change.destination())
            {
                Ok(admission) => self.send_one(write, admission).await,
                Err(full) => Err(RouteError::TableFull(full)),
            };
            if !(room_is_coming && matches!(outcome, Err(RouteError::TableFull(_)))) {
                return outcome;
            }
            let _ = removals_left.changed().await;
        }
    }

    async fn destroy(&self, write: &Write) -> Result<(), RouteError> {
        let RouteCall { shared, ticket, .. } = self.call;
        let tables = shared
            .tables
            .read(self.routing, ticket, RECHECK_AFTER)
            .await;
        let table = (tables.iter().flat_map(|tables| tables.iter())).find(|one| one.id == self.id);
        let shown = table.and_then(|table| table.route_to(write.change.destination()));
        if shown.map(|route| &route.target) != write.was.as_ref().map(|route| &route.target) {
            return Err(RouteError::Outdated);
        }
        self.send_one(write, Room::HasRoom).await
    }

    async fn send_one(&self, write: &Write, admission: Room) -> Result<(), RouteError> {
        self.send(&[(write, admission)]).await.into_iter().collect()
    }

    /// One outcome for each write.
    async fn send(&self, writes: &[(&Write, Room)]) -> Vec<Result<(), RouteError>> {
        let changes: Vec<_> = writes.iter().map(|(one, _)| one.change.clone()).collect();
        let mut outcomes = (self.routing.apply(&self.call.ticket, self.id, &changes)).await;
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
            RouteEdit::Delete(_) => "delete route",
        };
        let mut route = format!("{} {}", self.id, write.change.destination());
        if let Some(was) = &write.was {
            route += &format!(" from {}", was.target.name());
        }
        if let Some(target) = write.change.target() {
            route += &format!(" to {}", target.id);
        }
        self.call.audit(action, &route, outcome.as_ref().err());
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
        RouteError::Cloud(error) if error.kind == ErrorKind::Overloaded => {
            Problem::unknown(error.into())
        }
        RouteError::Cloud(mut error) => {
            error.message = format!("{} ({subject})", error.message);
            Problem::of(kind, error.into())
        }
    }
}
