//! Carries out a plan. Forwarding, and each table's removals and additions, are lanes of their
//! own: they spend different buckets, and one that fails or hangs holds up no other.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bulkhead_proto::v1::{Instance, RouteChange, RouteProblem};
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tonic::Status;

use super::{
    Change, RouteError, Routing, Table,
    plan::{Problem, Step, Write},
    quota::Admission,
    sync::Call,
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

type Lane<'a> = BoxStream<'a, Vec<Done>>;

impl Call {
    /// Yields once for each write of each step, and once for each step's forwarding.
    pub fn carry_out<'a>(
        &'a self,
        routing: &'a dyn Routing,
        tables: &'a [Table],
        steps: &'a [Step],
    ) -> BoxStream<'a, Done> {
        let mut lanes = vec![self.forwarding_lane(steps)];
        let mut by_table = vec![Vec::new(); tables.len()];
        for (index, step) in steps.iter().enumerate() {
            for write in &step.writes {
                by_table[write.table].push((index, write));
            }
        }
        for (table, writes) in tables.iter().zip(by_table) {
            let removals = writes.iter().filter(|(_, write)| is_removal(write)).count();
            let writer = TableWriter {
                call: self,
                routing,
                id: &table.id,
                removals_left: watch::Sender::new(removals),
                head_start_ends: Instant::now() + REMOVALS_HEAD_START,
            };
            lanes.extend(writer.into_lanes(writes));
        }
        stream::select_all(lanes).flat_map(stream::iter).boxed()
    }

    fn forwarding_lane<'a>(&'a self, steps: &'a [Step]) -> Lane<'a> {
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
        lane(targets.into_iter().map(|(target, steps)| {
            async move {
                let outcome = self.forward(target).await.map(|()| None).map_err(|error| {
                    let what = format!("the source/destination check of {}", target.id);
                    problem(RouteProblem::ForwardingFailed, &what, error.into())
                });
                let done = steps.into_iter().map(|step| (step, outcome.clone()));
                done.collect()
            }
            .boxed()
        }))
    }
}

fn lane<'a>(writes: impl Iterator<Item = BoxFuture<'a, Vec<Done>>>) -> Lane<'a> {
    let writes: Vec<_> = writes.collect();
    stream::iter(writes).buffer_unordered(LANE_WIDTH).boxed()
}

fn is_removal(write: &Write) -> bool {
    matches!(write.change, Change::Delete(_))
}

struct TableWriter<'a> {
    call: &'a Call,
    routing: &'a dyn Routing,
    id: &'a str,
    removals_left: watch::Sender<usize>,
    head_start_ends: Instant,
}

impl<'a> TableWriter<'a> {
    fn into_lanes(self, writes: Vec<(usize, &'a Write)>) -> Vec<Lane<'a>> {
        if self.routing.writes_whole_tables() {
            let all = async move { self.write_together(writes).await };
            return vec![all.into_stream().boxed()];
        }
        let writer = Arc::new(self);
        let one = |(step, write): (usize, &'a Write)| {
            let writer = writer.clone();
            async move { vec![writer.done(step, write, writer.write_alone(write).await)] }.boxed()
        };
        let (removals, additions): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|(_, write)| is_removal(write));
        vec![
            lane(removals.into_iter().map(one)),
            lane(additions.into_iter().map(one)),
        ]
    }

    async fn write_together(&self, writes: Vec<(usize, &Write)>) -> Vec<Done> {
        let quotas = &self.call.shared.quotas;
        let makes_room = *self.removals_left.borrow() > 0;
        let mut done = Vec::new();
        let (mut steps, mut admitted) = (Vec::new(), Vec::new());
        for (step, write) in writes {
            let admission = match write.change {
                Change::Create(destination, _) if !makes_room => quotas.admit(self.id, destination),
                _ => Ok(Admission::HasRoom),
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
            Change::Create(..) => self.create(write).await,
            Change::Replace(..) => self.destroy(write).await,
            Change::Delete(_) => {
                let outcome = self.destroy(write).await;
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
        let Call { shared, ticket, .. } = self.call;
        let tables = shared
            .tables
            .read(self.routing, ticket, RECHECK_AFTER)
            .await;
        let table = (tables.iter().flat_map(|tables| tables.iter())).find(|one| one.id == self.id);
        let shown = table.and_then(|table| table.route_to(write.change.destination()));
        if shown.map(|route| &route.target) != write.was.as_ref().map(|route| &route.target) {
            return Err(RouteError::Outdated);
        }
        self.send_one(write, Admission::HasRoom).await
    }

    async fn send_one(&self, write: &Write, admission: Admission) -> Result<(), RouteError> {
        self.send(&[(write, admission)]).await.into_iter().collect()
    }

    /// One outcome for each write.
    async fn send(&self, writes: &[(&Write, Admission)]) -> Vec<Result<(), RouteError>> {
        let changes: Vec<_> = writes.iter().map(|(one, _)| one.change.clone()).collect();
        let mut outcomes = (self.routing.apply(&self.call.ticket, self.id, &changes)).await;
        outcomes.resize(writes.len(), Err(RouteError::Outdated));
        for ((write, admission), outcome) in writes.iter().zip(&outcomes) {
            self.learn(write, *admission, outcome);
            self.audit(write, outcome);
        }
        outcomes
    }

    fn learn(&self, write: &Write, admission: Admission, outcome: &Result<(), RouteError>) {
        let (shared, destination) = (&self.call.shared, write.change.destination());
        match outcome {
            Ok(()) => {
                shared.tables.note_written(self.id, write);
                if is_removal(write) {
                    shared.quotas.note_removed(self.id, destination);
                } else if admission == Admission::Probe {
                    shared.quotas.note_probe_fitted(self.id, destination);
                }
            }
            Err(RouteError::TableFull(why)) => shared.quotas.note_full(self.id, destination, why),
            Err(_) => {}
        }
    }

    fn audit(&self, write: &Write, outcome: &Result<(), RouteError>) {
        let action = match write.change {
            Change::Create(..) => "create route",
            Change::Replace(..) => "replace route",
            Change::Delete(_) => "delete route",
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
        RouteError::Outdated => Problem::unknown(Status::aborted(format!("{subject}: {error}"))),
        RouteError::Cloud(error) if error.kind == ErrorKind::Overloaded => {
            Problem::unknown(error.into())
        }
        RouteError::Cloud(mut error) => {
            error.message = format!("{} ({subject})", error.message);
            Problem::of(kind, error.into())
        }
    }
}
