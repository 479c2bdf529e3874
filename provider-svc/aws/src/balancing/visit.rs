//! One pass over one Service's load balancer: its way to read and write, and what came of it.

use std::{ops::Deref, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{LoadBalancerProblem, LoadBalancerSpec};
use bulkhead_provider_core::cloud::{
    Action, CloudError, ErrorKind, Ticket,
    balancing::{Change, Failure, LastLook, Pass, ProblemKind, Progress, problem},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    api::Request,
    elb::Elb,
    known::Known,
    model::Pairs,
    names::{self, Names, SERVICE_TAG},
    problems::{ends_the_pass, explain, invalid, is_surprise},
    view::{Notes, View},
};

/// How long a surprise is put down to lag, and how long the cloud may hold on to a resource,
/// before either is reported.
const PATIENCE_WITH_LAG: Duration = Duration::from_secs(30);
const PATIENCE_WITH_HOLDS: Duration = Duration::from_secs(600);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(super) struct Visit {
    pub elb: Arc<Elb>,
    pub pass: Pass,
    pub names: Names,
    pub view: Arc<View>,
    /// A read that places a load balancer, or shows that the Service names nothing, is no older.
    pub began: Instant,
    /// The Service's, whatever is wrong with its spec.
    pub ports: Vec<i32>,
    pub node_ports: Vec<i32>,
    outcome: Arc<Mutex<Outcome>>,
}

#[derive(Default)]
struct Outcome {
    errors: Vec<LoadBalancerProblem>,
    wait: Option<Duration>,
    held_up: bool,
    has_written: bool,
}

/// A pass's copy of something remembered. A dry run's edits change only the copy.
pub(super) struct Held<T, Stored = T> {
    pub known: Known<Stored>,
    value: T,
    is_real: bool,
}

impl<T, Stored> Deref for Held<T, Stored> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Clone, Stored: From<T> + Clone + Default + PartialEq> Held<T, Stored> {
    /// Notes a write that succeeded.
    pub fn edit(&mut self, edit: impl FnOnce(&mut T)) {
        edit(&mut self.value);
        if self.is_real {
            self.known.wrote(self.value.clone().into());
        }
    }
}

/// No look, for a removal that the spec alone calls for, whatever the cloud holds by then, or that
/// the cloud refuses while the thing is in use.
pub(super) struct Regardless;

#[async_trait]
impl LastLook for Regardless {
    async fn confirm(&self, _: Duration) -> Result<(), CloudError> {
        Ok(())
    }
}

impl Visit {
    pub fn new(elb: &Arc<Elb>, pass: &Pass, spec: &LoadBalancerSpec) -> Result<Self, Failure> {
        let names = Names::new(elb.api.cluster.id(), spec);
        // Any other name could be that of a load balancer which is no Service's.
        if !names::is_for_a_service(&names.balancer) {
            return Err(invalid("uid", "is not a UUID"));
        }
        Ok(Self {
            elb: elb.clone(),
            pass: pass.clone(),
            view: elb.views.get(&names.balancer),
            began: Instant::now(),
            names,
            ports: spec.ports.iter().map(|port| port.port).collect(),
            node_ports: spec.ports.iter().map(|port| port.node_port).collect(),
            outcome: Arc::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.names.balancer
    }

    /// For writes that must not be parted.
    pub fn uninterrupted(&self) -> Self {
        Self {
            pass: self.pass.uninterrupted(),
            ..self.clone()
        }
    }

    /// For a listing. Other Services wait for it, so it goes first and outlasts this caller.
    pub fn shared_ticket(&self) -> Ticket {
        self.pass.uninterrupted().ticket()
    }

    /// When a read must have begun.
    pub fn since(&self) -> Instant {
        let (surprised_at, asked) = (self.view.notes.lock().surprised_at, self.pass.not_before());
        surprised_at.map_or(asked, |at| at.max(asked))
    }

    pub fn notes(&self) -> Notes {
        self.view.notes.lock().clone()
    }

    /// Does nothing in a dry run.
    pub fn note(&self, edit: impl FnOnce(&mut Notes)) {
        if !self.pass.is_dry_run() {
            edit(&mut self.view.notes.lock());
        }
    }

    /// What is remembered, after `read` if that is too old.
    pub async fn recall<T: Clone + Default + PartialEq>(
        &self,
        known: &Known<T>,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<Held<T>, CloudError> {
        if known.due(self.since()).is_some() {
            known.offer(Instant::now(), Box::pin(read).await?);
        }
        Ok(self.hold(known, known.value()))
    }

    /// A pass that works from something doubted is not the last.
    pub fn hold<T, Stored: Clone + Default + PartialEq>(
        &self,
        known: &Known<Stored>,
        value: T,
    ) -> Held<T, Stored> {
        if let Some(doubt) = known.doubt() {
            self.wait(doubt);
        }
        Held {
            known: known.clone(),
            value,
            is_real: !self.pass.is_dry_run(),
        }
    }

    /// Holds something that this pass has just made.
    pub fn created<T: Clone, Stored: From<T> + Clone + Default + PartialEq>(
        &self,
        known: &Known<Stored>,
        value: T,
    ) -> Held<T, Stored> {
        if self.pass.is_dry_run() {
            let stand_in = Known::default();
            stand_in.created(value.clone().into());
            return self.hold(&stand_in, value);
        }
        known.created(value.clone().into());
        self.hold(known, value)
    }

    /// Notes that something was deleted.
    pub fn deleted<T: Clone + Default + PartialEq>(&self, known: &Known<T>) {
        if !self.pass.is_dry_run() {
            known.wrote(T::default());
        }
    }

    /// A change to the load balancer itself.
    pub fn change(&self, action: Action, detail: impl Into<String>) -> Change {
        Change::new(action, self.name(), detail)
    }

    /// Sends a write that changes `known`. A dry run gives `None`.
    pub async fn write<T: Clone + Default + PartialEq, R>(
        &self,
        known: &Known<T>,
        change: Change,
        request: Request<R>,
    ) -> Result<Option<R>, CloudError> {
        let sent = self.pass.write(change.clone(), || known.during(request()));
        self.sent(&change, Box::pin(sent).await)
    }

    pub async fn destroy<T: Clone + Default + PartialEq>(
        &self,
        known: &Known<T>,
        change: Change,
        last_look: impl LastLook + 'static,
        request: Request<()>,
    ) -> Result<(), CloudError> {
        let sent = (self.pass).destroy(change.clone(), last_look, || known.during(request()));
        self.sent(&change, Box::pin(sent).await).map(drop)
    }

    fn sent<R>(&self, change: &Change, outcome: Result<R, CloudError>) -> Result<R, CloudError> {
        self.outcome.lock().has_written |= outcome.is_ok();
        outcome.map_err(|mut error| {
            if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Abandoned) {
                self.view.distrust();
            }
            let (resource, detail) = (&change.resource, &change.detail);
            error.message = format!("{resource}: cannot {detail}: {}", error.message);
            error
        })
    }

    /// Whether there was a write since this was last asked.
    pub fn take_written(&self) -> bool {
        std::mem::take(&mut self.outcome.lock().has_written)
    }

    /// The user's tags under those that mark a resource as the cluster's.
    pub fn tags(&self, users: &Pairs, with_service: bool) -> Pairs {
        let mut tags = users.clone();
        if with_service {
            tags.insert(SERVICE_TAG.to_owned(), self.names.service.clone());
        }
        tags.extend(self.elb.api.cluster.owned(self.elb.config.legacy_tag));
        tags
    }

    /// Warns of a setting that the existing load balancer does not follow.
    pub fn not_in_effect(&self, field: &str, why: impl AsRef<str>) {
        let message = format!("{field} is not in effect: {}", why.as_ref());
        (self.pass).warn(problem(ProblemKind::Immutable, field, message));
    }

    /// Asks for another pass.
    pub fn wait(&self, wait: Duration) {
        let (asked, wait) = (&mut self.outcome.lock().wait, wait.max(SHORTEST_WAIT));
        *asked = Some(asked.map_or(wait, |other| other.min(wait)));
    }

    /// Asks for another pass, later each time, unless that has gone on for longer than `patience`.
    fn wait_for_the_cloud(&self, patience: Duration) -> bool {
        let waited = (self.notes().waiting_since).map_or(Duration::ZERO, |since| since.elapsed());
        self.outcome.lock().held_up = true;
        self.wait((waited / 2).min(LONGEST_WAIT));
        waited < patience
    }

    /// For the deletion of something that the cloud lets go of in its own time. Says if it is gone.
    pub fn released(&self, deletion: Result<(), CloudError>) -> Result<bool, CloudError> {
        let Err(error) = deletion else {
            return Ok(true);
        };
        match &*error.code {
            "ResourceInUse" | "DependencyViolation"
                if self.wait_for_the_cloud(PATIENCE_WITH_HOLDS) =>
            {
                Ok(false)
            }
            _ => Err(error),
        }
    }

    /// Notes the failure of a step, so that the pass can go on with those that do not depend on
    /// it. Says whether it succeeded, and fails only if the pass must end.
    pub fn step(&self, outcome: Result<(), impl Into<Failure>>) -> Result<bool, Failure> {
        let problems = match outcome.map_err(Into::into) {
            Ok(()) => return Ok(true),
            Err(Failure::Problems(problems)) => problems,
            Err(Failure::Cloud(error)) if ends_the_pass(&error) => return Err(error.into()),
            Err(Failure::Cloud(error)) => {
                if is_surprise(&error) {
                    self.view.distrust();
                    if self.wait_for_the_cloud(PATIENCE_WITH_LAG) {
                        return Ok(false);
                    }
                }
                explain(error)
            }
        };
        self.outcome.lock().errors.extend(problems);
        Ok(false)
    }

    /// Whether no step has failed or asked for another pass.
    pub fn is_settled(&self) -> bool {
        let outcome = self.outcome.lock();
        outcome.errors.is_empty() && outcome.wait.is_none()
    }

    pub fn finish(&self, last_step: Result<(), Failure>) -> Result<Progress, Failure> {
        self.step(last_step)?;
        let outcome = std::mem::take(&mut *self.outcome.lock());
        self.note(|notes| {
            let since = notes.waiting_since.unwrap_or_else(Instant::now);
            notes.waiting_since = outcome.held_up.then_some(since);
        });
        match outcome.errors.is_empty() {
            true => Ok(outcome.wait.map_or(Progress::Done, Progress::Waiting)),
            false => Err(Failure::Problems(outcome.errors)),
        }
    }
}
