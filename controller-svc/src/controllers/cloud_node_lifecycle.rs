//! `cloud-node-lifecycle`: a pass asks the provider about the Nodes that are not Ready, and each
//! Node whose verdict calls for a write gets a job of its own.

mod kept;
mod schedule;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_decisions::{
    absence::{Evidence, Hold, Verdict, can_be_gone},
    controllers::cloud_node_lifecycle::{Decision, Kept, decide, is_in_doubt},
    flags::Flags,
    model::{Class, Impact, Node},
};
use bulkhead_proto::v1::Instance;
use futures::future::join_all;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{Instrument, Span, error, info, info_span, warn};

use self::{
    kept::KeptNodes,
    schedule::{Finding, NotReady, Schedule, is_down},
};
use crate::{
    change::Change,
    cloud::{Reading, ScopedReads},
    cluster::WriteError,
    context::{Context, Controller, Job},
    metrics::{Counters, LeaderGauges},
    runtime::Next,
};

const WAIT_FOR_A_SCOPE: Duration = Duration::from_secs(1);

pub(super) struct Examiner {
    period: Duration,
    schedule: Mutex<Schedule>,
    /// By UID: the verdicts that wait for their Node's job, and when they were reached.
    verdicts: Mutex<HashMap<String, (Verdict, Instant)>>,
    kept: Mutex<KeptNodes>,
    reads: Mutex<ScopedReads>,
    deletions: Counters,
    held: LeaderGauges,
}

pub(super) fn build(flags: &Flags, registry: &mut Registry) -> impl Fn() -> Examiner + use<> {
    let help = "Nodes deleted because their instances were gone";
    let label = ("evidence", &Evidence::LABELS[..]);
    let deletions = Counters::new(registry, "node_deletions", help, label);
    let help = "Nodes that are kept although their instance is down, unseen or claimed twice";
    let labels = [&Hold::LABELS[..], &Kept::LABELS].concat();
    let label = ("reason", &labels[..]);
    let held = LeaderGauges::new(registry, "node_deletions_held", help, label);
    let period = flags.unless_once(flags.node_monitor_period);
    move || Examiner {
        period,
        schedule: Mutex::new(Schedule::new(period)),
        verdicts: Mutex::default(),
        kept: Mutex::default(),
        reads: Mutex::default(),
        deletions: deletions.clone(),
        held: held.clone(),
    }
}

#[async_trait]
impl Controller for Examiner {
    type Key = Job;

    fn notice(&self, cx: &Context, change: &Change) {
        match change {
            Change::Node { old, new } => self.node_changed(cx, old.as_deref(), new.as_deref()),
            Change::Instance { old, new } => {
                let [was, is] = [old, new].map(|instance| instance.as_ref().map(|it| it.state()));
                let is_shared = |it: &Arc<Instance>| cx.view.nodes.claimants(&it.id).len() > 1;
                if was != is && (is_down(is) || new.as_ref().is_some_and(is_shared)) {
                    cx.wake(Job::Pass);
                }
            }
            Change::Around(name) => cx.wake_node(name),
            Change::Answered { .. } | Change::Service { .. } | Change::ServiceWatch => {}
            Change::Resumed { .. } => {
                for (uid, _) in self.verdicts.lock().drain() {
                    self.schedule.lock().record(&uid, Finding::Changed);
                }
                cx.wake(Job::Pass);
                cx.wake_every_node();
            }
        }
    }

    fn concerns(&self, cx: &Context, job: &Job) -> bool {
        let Job::Node(name) = job else { return true };
        cx.view.nodes.get(name).is_some_and(|node| {
            let verdict = unasked_verdict(cx, &node);
            self.verdicts.lock().contains_key(&node.uid)
                || !matches!(decide(&node, verdict.as_ref()), Decision::Nothing)
        })
    }

    async fn reconcile(&self, cx: &Context, job: &Job) -> anyhow::Result<Next> {
        let Job::Node(name) = job else {
            let next_poll = self.examine(cx).await;
            return Ok(Next::After(next_poll.duration_since(Instant::now())));
        };
        if let Some(node) = cx.view.nodes.get(name) {
            self.act(cx, &node).await?;
        }
        Ok(Next::Done)
    }
}

impl Examiner {
    fn node_changed(&self, cx: &Context, old: Option<&Node>, new: Option<&Node>) {
        let (was_in_doubt, in_doubt) = (old.is_some_and(is_in_doubt), new.is_some_and(is_in_doubt));
        match (old, new) {
            // Seen here and not in a pass, so that the briefest sign of life restarts the grace.
            (Some(old), _)
                if was_in_doubt && (!in_doubt || new.is_some_and(|new| new.claim != old.claim)) =>
            {
                cx.view.absences.forget(old);
                if self.verdicts.lock().remove(&old.uid).is_some() {
                    self.schedule.lock().record(&old.uid, Finding::Changed);
                }
            }
            // A Node that is only starting is cloud-node's to ask about.
            (_, Some(new)) if !was_in_doubt && in_doubt && !new.is_uninitialized() => {
                self.schedule.lock().note_not_ready(new, old.is_some());
                cx.wake(Job::Pass);
            }
            _ => {}
        }
        if let Some(node) = new {
            cx.wake_node(&node.name);
        }
    }

    /// Returns when to look again.
    async fn examine(&self, cx: &Context) -> Instant {
        self.gather().await;
        let view = &cx.view;
        let doubtful = (view.nodes.all().into_iter())
            .filter(|node| is_in_doubt(node) && can_be_gone(node, &view.cloud.naming))
            .map(|node| NotReady {
                last_seen: view.instances.of(&node).map(|instance| instance.state()),
                age: node.age((view.clock)()),
                node,
            });
        let (doubtful, is_dry_run) = (doubtful.collect(), cx.writer.is_dry_run());
        let due = self.schedule.lock().take_due(doubtful, is_dry_run);
        if !view.cloud.identity.scopes.is_empty() && !is_dry_run {
            self.examine_by_scope(cx, due).await;
        } else if !due.is_empty() {
            let readings = view.instances.read_afresh(&due).await;
            let answered = due.iter().zip(&readings);
            join_all(answered.map(|(node, reading)| self.weigh(cx, node, reading))).await;
        }
        let kept = self.kept.lock().review(cx);
        let mut schedule = self.schedule.lock();
        self.held
            .count(schedule.holds().filter_map(Hold::label).chain(kept));
        if let Some(nodes) = schedule.alarm_due() {
            let why = Hold::NoClusterInstance;
            error!(nodes, "keeping Nodes that are not Ready: {why}");
        }
        schedule.next_poll()
    }

    /// Weighs each scope's answers as they come, and leaves a slow one's to a later pass.
    async fn examine_by_scope(&self, cx: &Context, due: Vec<Arc<Node>>) {
        let mut reads = std::mem::take(&mut *self.reads.lock());
        reads.begin(&cx.view.instances, due);
        let deadline = Instant::now() + WAIT_FOR_A_SCOPE.min(self.period);
        while let Ok(Some(answers)) = timeout_at(deadline, reads.next()).await {
            join_all((answers.iter()).map(|(node, reading)| self.weigh(cx, node, reading))).await;
        }
        *self.reads.lock() = reads;
    }

    /// Nodes tend to fail together, and then one read serves them all.
    async fn gather(&self) {
        let latest = Instant::now() + self.period;
        loop {
            let until = self.schedule.lock().quiet_at().min(latest);
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    async fn weigh(&self, cx: &Context, asked_about: &Node, reading: &Reading) {
        let verdict = cx.view.absences.weigh(asked_about, reading).await;
        let is_same =
            |now: &Arc<Node>| (&now.uid, &now.claim) == (&asked_about.uid, &asked_about.claim);
        let Some(node) =
            (cx.view.nodes.get(&asked_about.name)).filter(|now| is_same(now) && is_in_doubt(now))
        else {
            return cx.view.absences.forget(asked_about);
        };
        let finding = match &verdict {
            Verdict::Gone(_) => Finding::Deleting,
            Verdict::Alive(instance) => Finding::Alive(instance.state()),
            Verdict::Held(hold) => Finding::Held(hold.clone()),
        };
        self.schedule.lock().record(&node.uid, finding);
        match decide(&node, Some(&verdict)) {
            Decision::Nothing => {}
            Decision::Keep(hold) => tell_of_hold(cx, &node, &hold),
            Decision::Retaint(_) | Decision::Delete(_) => {
                let reached = (verdict, Instant::now());
                self.verdicts.lock().insert(node.uid.clone(), reached);
                cx.wake_within(Job::Node(node.name.clone()), Span::current());
            }
        }
    }

    async fn act(&self, cx: &Context, node: &Node) -> Result<(), WriteError> {
        let (verdict, reached_at) = self.verdicts.lock().remove(&node.uid).unzip();
        let was_gone = matches!(verdict, Some(Verdict::Gone(_)));
        let mut finding = Finding::Changed;
        let result = match decide(node, verdict.or_else(|| unasked_verdict(cx, node)).as_ref()) {
            Decision::Delete(evidence) => {
                let span = info_span!("delete", node = &*node.name, evidence = evidence.label());
                let read_at = reached_at.unwrap_or_else(Instant::now);
                let deletion = self.delete(cx, node, &evidence, read_at);
                finding = deletion.instrument(span).await;
                Ok(())
            }
            Decision::Retaint(wanted) => retaint(cx, node, &wanted).await,
            Decision::Nothing | Decision::Keep(_) => Ok(()),
        };
        if was_gone {
            self.schedule.lock().record(&node.uid, finding);
        }
        result
    }

    /// One that fails is tried again after a new read.
    async fn delete(
        &self,
        cx: &Context,
        node: &Node,
        evidence: &Evidence,
        read_at: Instant,
    ) -> Finding {
        let (name, uid, why) = (&*node.name, &node.uid, evidence.to_string());
        match cx.writer.delete_node(node, evidence, read_at).await {
            Ok(()) if cx.writer.is_dry_run() => return Finding::Undeleted,
            Ok(()) => {}
            Err(WriteError::Gone | WriteError::NotLeader) => return Finding::Undeleted,
            Err(WriteError::Conflict | WriteError::Outdated) => return Finding::Changed,
            Err(WriteError::Hanging { cause: None }) => return Finding::Undeleted,
            Err(error) => {
                let cause = error.to_string();
                warn!(
                    node = name,
                    uid,
                    evidence = why,
                    cause,
                    "failed to delete the Node"
                );
                let message = format!("Failed deleting node {name}: {cause} ({why})");
                cx.writer.warn(node, "DeletingNodeFailed", message);
                return Finding::Undeleted;
            }
        }
        info!(node = name, uid, evidence = why, "deleted the Node");
        let message =
            format!("Deleting node {name} because it does not exist in the cloud provider: {why}");
        cx.writer.inform(node, "DeletingNode", message);
        self.deletions.inc(evidence.label());
        Finding::Deleted
    }
}

/// The provider is never asked about an Unclaimed Node, so the inventory speaks for it.
fn unasked_verdict(cx: &Context, node: &Node) -> Option<Verdict> {
    (node.class == Class::Unclaimed).then(|| cx.view.instances.of(node).map(Verdict::Alive))?
}

async fn retaint(cx: &Context, node: &Node, wanted: &Node) -> Result<(), WriteError> {
    cx.writer.update_node(node, wanted).await?;
    match node.is_ready() {
        _ if cx.writer.is_dry_run() => {}
        true => info!("the Node is Ready; removed the shutdown taint"),
        false => info!("the instance is stopped; added the shutdown taint"),
    }
    Ok(())
}

fn tell_of_hold(cx: &Context, node: &Node, hold: &Hold) {
    let message = format!("Keeping node {}: {hold}", node.name);
    match hold {
        Hold::Grace(grace) => {
            cx.writer.inform(node, "NodeDeletionDelayed", message);
            let change = format!("delete the Node if its instance stays absent for {grace:?}");
            let reason = format!("it is not Ready, and {hold}");
            cx.writer.report(Impact::Deletion, node, change, reason);
        }
        Hold::NoClusterInstance | Hold::ScopeLacking(_) => {
            cx.writer.warn(node, "NodeDeletionBlocked", message)
        }
        // An outage would otherwise cost an Event for every Node, and says nothing about any.
        Hold::Unknown | Hold::NotJudged => {}
    }
}
