//! `route`: a pass tells the provider which pod CIDR belongs to which instance, and each Node whose
//! `NetworkUnavailable` must change by what comes of that gets a job of its own.

mod forwarding;
mod results;
mod sync;
mod unrouted;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::route::{
        Routes, by_urgency,
        condition::{self, PROBLEM_LABELS, RouteOutcome},
    },
    facts::Policy,
    flags::Flags,
    model::{Class, Node},
};
use bulkhead_proto::v1::{Instance, InstanceState};
use bulkhead_service_kit::backoff::Backoff;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep_until};
use tracing::Span;

use self::unrouted::Cause;
use crate::{
    change::Change,
    context::{Context, Controller, Job},
    metrics::{Counters, LeaderGauges},
    runtime::{Next, Tuning},
    signal::Signal,
};

/// Each pass reads the tables, so Nodes that join together share one.
const SHORTEST_GAP: Duration = Duration::from_millis(500);

pub(super) struct Router {
    policy: Arc<Routes>,
    period: Duration,
    /// Set by every change that makes the pass under way out of date.
    outdated: Signal<bool>,
    memory: Mutex<Memory>,
    changes: Counters,
    problems: LeaderGauges,
    failing: LeaderGauges,
    unrouted: LeaderGauges,
}

#[derive(Default)]
struct Memory {
    last_pass: Option<Instant>,
    /// The kind of the warning that still stands.
    warned_of: Option<String>,
    /// The UIDs of Nodes whose last write failed. They queue behind the others.
    failed: HashSet<String>,
    /// The destinations of unwanted routes that could not be removed, once that has been logged.
    stuck: HashSet<String>,
    /// By name, until its condition is written: the Node as it was when its routes were asked for,
    /// and what came of them.
    outcomes: HashMap<Arc<str>, (Arc<Node>, RouteOutcome)>,
    /// By UID: why a Node was last told that it has no route, and when it may be told so again.
    told: HashMap<String, (Cause, Instant)>,
    /// How many tables the last route that was made went into.
    tables: usize,
}

pub(super) fn build(
    policy: Arc<Routes>,
    flags: &Flags,
    registry: &mut Registry,
) -> impl Fn() -> Router + use<> {
    let help = "Changes made to route tables";
    let actions = results::ACTION_LABELS.map(|(_, label)| label);
    let changes = Counters::new(registry, "route_changes", help, ("action", &actions));
    let help = "Destinations that the last pass could not put right";
    let labels = PROBLEM_LABELS.map(|(_, label)| label);
    let problems = LeaderGauges::new(registry, "route_problems", help, ("problem", &labels));
    let help = "1 while the provider cannot sync routes at all";
    let failing = LeaderGauges::single(registry, "route_sync_failing", help);
    let help = "Nodes with a pod CIDR that have no route and no other network";
    let labels = Cause::ALL.map(Cause::label);
    let unrouted = LeaderGauges::new(registry, "unrouted_nodes", help, ("reason", &labels));
    let period = flags.unless_once(flags.route.route_reconciliation_period);
    move || Router {
        policy: policy.clone(),
        period,
        outdated: Signal::default(),
        memory: Mutex::default(),
        changes: changes.clone(),
        problems: problems.clone(),
        failing: failing.clone(),
        unrouted: unrouted.clone(),
    }
}

#[async_trait]
impl Controller for Router {
    type Key = Job;

    fn tuning(&self) -> Tuning {
        let retries = Backoff {
            first: Duration::from_secs(1),
            longest: self.period,
        };
        Tuning {
            retries,
            ..Tuning::default()
        }
    }

    fn notice(&self, cx: &Context, change: &Change) {
        let needs_a_pass = match change {
            Change::Node { old, new } => {
                if let (Some(old), Some(new)) = (old, new) {
                    self.close_if_newly_owed(cx, old, new);
                }
                self.node_changed(old.as_deref(), new.as_deref())
            }
            Change::Instance {
                old: Some(old),
                new: Some(new),
            } => bears_on_routes(old, new),
            // A single look has no later pass that would find the Node overlooked.
            Change::Instance { old: None, .. }
                if cx.writer.is_dry_run() && self.policy.is_switched_off() =>
            {
                return cx.wake(Job::Pass);
            }
            Change::Instance { .. }
            | Change::Around(_)
            | Change::Answered { .. }
            | Change::Service { .. }
            | Change::ServiceWatch => false,
            Change::Resumed { .. } => return cx.wake(Job::Pass),
        };
        if needs_a_pass && !self.policy.is_switched_off() {
            cx.wake(Job::Pass);
        }
    }

    async fn reconcile(&self, cx: &Context, job: &Job) -> anyhow::Result<Next> {
        match job {
            Job::Node(name) => self.set_condition(cx, name).await.map(|()| Next::Done),
            Job::Pass => self.pass(cx).await,
        }
    }
}

impl Router {
    /// Whether it calls for a pass.
    fn node_changed(&self, old: Option<&Node>, new: Option<&Node>) -> bool {
        if let (Some(deleted), None) = (old, new) {
            let mut memory = self.memory.lock();
            memory.failed.remove(&deleted.uid);
            memory.told.remove(&deleted.uid);
            memory.outcomes.remove(&deleted.name);
        }
        let matters = |node: &&Node| self.policy.forwards_everywhere || !node.pod_cidrs.is_empty();
        let (old, new) = (old.filter(matters), new.filter(matters));
        // The end of its wait for cloud-node shows that the cloud now knows the instance.
        let has_joined = old.zip(new).is_some_and(|(old, new)| {
            old.is_uninitialized() && !new.is_uninitialized() && !new.has_network()
        });
        let changed = has_joined || old.map(what_routes_rest_on) != new.map(what_routes_rest_on);
        if changed {
            self.outdated.set(true);
        }
        changed && old.into_iter().chain(new).any(|node| !node.is_foreign())
    }

    /// A pod CIDR may come only after the write that initialises the Node.
    fn close_if_newly_owed(&self, cx: &Context, old: &Node, new: &Arc<Node>) {
        let (instances, nodes) = (&cx.view.instances, &cx.view.nodes);
        if old.pod_cidrs.is_empty()
            && !new.pod_cidrs.is_empty()
            && (self.policy).owes_a_route(new, instances.of(new).as_deref(), nodes.networks())
            && !self.memory.lock().outcomes.contains_key(&new.name)
        {
            self.conclude(cx, new, RouteOutcome::Pending);
        }
    }

    /// Has the condition put right. `node` is as it was when its routes were asked for.
    fn conclude(&self, cx: &Context, node: &Arc<Node>, outcome: RouteOutcome) {
        let latest = cx.view.nodes.get(&node.name);
        let Some(latest) = latest.filter(|now| now.uid == node.uid) else {
            return;
        };
        let outcomes = &mut self.memory.lock().outcomes;
        // A write that is under way may be about to change the Node.
        if condition::change(&latest, outcome).is_some() || outcomes.contains_key(&node.name) {
            outcomes.insert(node.name.clone(), (node.clone(), outcome));
            cx.wake_within(Job::Node(node.name.clone()), Span::current());
        }
    }

    async fn pass(&self, cx: &Context) -> anyhow::Result<Next> {
        let last_pass = self.memory.lock().last_pass;
        if let Some(last) = last_pass {
            sleep_until(last + SHORTEST_GAP.min(self.period)).await;
        }
        let began = Instant::now();
        self.memory.lock().last_pass = Some(began);
        self.outdated.set(false);
        let nodes = cx.view.nodes.all();

        let mut finished = self.sync(cx, &nodes).await;
        if self.policy.forwards_everywhere && !matches!(finished, Ok(false)) {
            let forwarded = self.forward(cx, &nodes).await;
            finished = finished.and(forwarded);
        }
        Ok(Next::After(match finished? {
            true => self.period.saturating_sub(began.elapsed()),
            false => Duration::ZERO,
        }))
    }

    async fn set_condition(&self, cx: &Context, name: &str) -> anyhow::Result<()> {
        let found = self.memory.lock().outcomes.get(name).cloned();
        let Some(((asked_for, outcome), node)) = found.zip(cx.view.nodes.get(name)) else {
            return Ok(());
        };
        if what_routes_rest_on(&node) == what_routes_rest_on(&asked_for)
            && let Some(wanted) = condition::change(&node, outcome)
        {
            cx.writer.update_node(&node, &wanted).await?;
        }
        // A later pass may have found something else meanwhile, and has woken this job again.
        let outcomes = &mut self.memory.lock().outcomes;
        if outcomes.get(name).map(|(_, latest)| *latest) == Some(outcome) {
            outcomes.remove(name);
        }
        Ok(())
    }

    fn by_urgency<'a>(&self, nodes: &'a [Arc<Node>]) -> Vec<&'a Arc<Node>> {
        by_urgency(nodes, &self.memory.lock().failed)
    }

    fn note_write(&self, node: &Node, has_failed: bool) {
        let failed = &mut self.memory.lock().failed;
        match has_failed {
            true => failed.insert(node.uid.clone()),
            false => failed.remove(&node.uid),
        };
    }
}

fn what_routes_rest_on(node: &Node) -> (&str, &Class, &Option<Arc<str>>, &[String]) {
    (&node.uid, &node.class, &node.claim, &node.pod_cidrs)
}

fn bears_on_routes(old: &Instance, new: &Instance) -> bool {
    let prefixes = |instance: &Instance| -> Vec<_> {
        let interfaces = instance.interfaces.iter();
        (interfaces.flat_map(|one| one.delegated_prefixes.clone())).collect()
    };
    let has_started_or_ended = old.state != new.state
        && matches!(
            new.state(),
            InstanceState::Running | InstanceState::Terminated
        );
    has_started_or_ended || prefixes(old) != prefixes(new)
}
