//! `cloud-node-lifecycle`: deletes Nodes whose machines are gone, and taints those that are stopped.

mod doubts;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{Instance, InstanceState};
use futures::future::{join, join_all};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, error, info, info_span, warn};

use self::doubts::{Doubt, Doubts, Finding};
use crate::{
    framework::{
        ClusterController, Context, Explanation, Facts, Next, Registration, Runner, Setup,
    },
    gateway::{Impact, WriteError, describe},
    gone::{Evidence, Hold, Judge, Verdict, can_be_gone, first_sight},
    instances::Reading,
    metrics::{LeaderGauges, register},
    node::{Class, Node, Taint},
};

pub(super) const REGISTRATION: Registration = Registration {
    name: "cloud-node-lifecycle",
    aliases: &["cloud-node-lifecycle-controller"],
    on_by_default: true,
    build,
    explain,
};

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

struct Lifecycle {
    period: Duration,
    judge: Judge,
    doubts: Mutex<Doubts>,
    deletions: Family<[(&'static str, &'static str); 1], Counter>,
    held: LeaderGauges,
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    let help = "Nodes deleted because their instances were gone";
    let deletions: Family<_, Counter> =
        register(setup.registry, "node_deletions", help, Family::default());
    for evidence in Evidence::LABELS {
        deletions.get_or_create_owned(&[("evidence", evidence)]);
    }
    let period = setup.flags.unless_once(setup.flags.node_monitor_period);
    Ok(Some(Runner::whole_cluster(Lifecycle {
        period,
        judge: Judge::new(setup.flags),
        doubts: Mutex::new(Doubts::new(period)),
        deletions,
        held: LeaderGauges::by_label(
            setup.registry,
            "node_deletions_held",
            "Nodes that are not Ready and are kept although no instance was found",
            "reason",
            &Hold::LABELS,
        ),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    let node = facts.node;
    let tainting = |on| Explanation {
        would: (describe(node, &with_shutdown_taint(node, on)).into_iter())
            .map(|(_, change)| change)
            .collect(),
        blocked_by: None,
    };
    if is_back(node) {
        return tainting(false);
    }
    if !is_in_doubt(node) {
        return Explanation::default();
    }
    let grace = facts.flags.gone.missing_instance_grace;
    match first_sight(node, facts.answer, &facts.cloud.naming, grace) {
        Verdict::Alive(instance) if is_stopped(&instance) => tainting(true),
        Verdict::Alive(_) => Explanation::default(),
        Verdict::Gone(evidence) => Explanation {
            would: vec![format!("delete the Node: {evidence}")],
            blocked_by: None,
        },
        Verdict::Held(hold) => Explanation {
            would: Vec::new(),
            blocked_by: Some(format!("the Node is not Ready, and is kept: {hold}")),
        },
    }
}

#[async_trait]
impl ClusterController for Lifecycle {
    fn period(&self) -> Duration {
        self.period
    }

    fn woken_by(&self, old: Option<&Node>, new: Option<&Node>) -> bool {
        let (was_in_doubt, in_doubt) = (old.is_some_and(is_in_doubt), new.is_some_and(is_in_doubt));
        // Each term begins by adding every Node, which may have been Ready since the last.
        if let (None, Some(added)) = (old, new) {
            self.judge.forget(added);
        }
        match (old, new) {
            // Seen here and not in a pass, so that the briefest sign of life restarts the grace.
            (Some(old), _) if was_in_doubt && !in_doubt => self.judge.forget(old),
            // A Node that is only starting is cloud-node's to ask about.
            (_, Some(new)) if !was_in_doubt && in_doubt && !new.is_uninitialized() => {
                self.doubts.lock().note_fallen(new, old.is_some());
                return true;
            }
            _ => {}
        }
        new.is_some_and(is_back)
    }

    fn woken_by_instance(&self, old: Option<&Instance>, new: Option<&Instance>) -> bool {
        let is_down = |instance: &Instance| is_stopped(instance) || instance.is_terminated();
        new.is_some_and(is_down) && old.map(Instance::state) != new.map(Instance::state)
    }

    async fn pass(&self, cx: &Context, _deleted: &[Arc<Node>]) -> anyhow::Result<Next> {
        let (_, next_poll) = join(retaint(cx), self.examine(cx)).await;
        Ok(Next::After(next_poll.duration_since(Instant::now())))
    }
}

impl Lifecycle {
    /// Returns when to look again.
    async fn examine(&self, cx: &Context) -> Instant {
        self.gather().await;
        let cloud = cx.cloud();
        let doubtful = (cx.nodes.all().into_iter())
            .filter(|node| is_in_doubt(node) && can_be_gone(node, &cloud.naming))
            .map(|node| Doubt {
                last_seen: cx.instances.of(&node).map(|instance| instance.state()),
                node,
            });
        let due = self
            .doubts
            .lock()
            .take_due(doubtful.collect(), cx.is_dry_run());
        if !due.is_empty() {
            let readings = cx.instances.read_afresh(&due).await;
            let settling = due.iter().zip(&readings);
            join_all(settling.map(|(node, reading)| self.settle(cx, node, reading))).await;
        }
        let mut doubts = self.doubts.lock();
        self.held.count(cx, doubts.holds().filter_map(Hold::label));
        if let Some(nodes) = doubts.alarm_due() {
            let cause = Hold::NoClusterInstance;
            error!(nodes, "keeping Nodes that are not Ready: {cause}");
        }
        doubts.next_poll()
    }

    /// Nodes tend to fall together, and then one read serves them all.
    async fn gather(&self) {
        let latest = Instant::now() + self.period;
        loop {
            let until = self.doubts.lock().quiet_at().min(latest);
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    async fn settle(&self, cx: &Context, node: &Arc<Node>, reading: &Reading) {
        let finding = match self.judge.weigh(cx, node, reading).await {
            Verdict::Gone(evidence) => {
                let span = info_span!("delete", node = &*node.name, evidence = evidence.label());
                self.delete(cx, node, &evidence).instrument(span).await
            }
            Verdict::Alive(instance) => {
                if is_stopped(&instance) {
                    set_shutdown_taint(cx, node, true).await;
                }
                Finding::Alive(instance.state())
            }
            Verdict::Held(hold) => {
                tell_of_hold(cx, node, &hold);
                Finding::Held(hold)
            }
        };
        self.doubts.lock().record(node, finding);
    }

    async fn delete(&self, cx: &Context, node: &Node, evidence: &Evidence) -> Finding {
        let (name, uid, why) = (&*node.name, &node.uid, evidence.to_string());
        match cx.delete_node(node, &why).await {
            Ok(()) if cx.is_dry_run() => return Finding::Undeleted,
            Ok(()) => {}
            Err(WriteError::Gone | WriteError::NotLeader) => return Finding::Undeleted,
            Err(WriteError::Conflict) => return Finding::Changed,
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
                cx.warn(node, "DeletingNodeFailed", message);
                return Finding::Undeleted;
            }
        }
        info!(node = name, uid, evidence = why, "deleted the Node");
        let message =
            format!("Deleting node {name} because it does not exist in the cloud provider: {why}");
        cx.inform(node, "DeletingNode", message);
        let labels = [("evidence", evidence.label())];
        self.deletions.get_or_create(&labels).inc();
        Finding::Deleted
    }
}

fn tell_of_hold(cx: &Context, node: &Node, hold: &Hold) {
    let message = format!("Keeping node {}: {hold}", node.name);
    match hold {
        Hold::Grace(grace) => {
            cx.inform(node, "NodeDeletionDelayed", message);
            let change = format!("delete the Node if its instance stays absent for {grace:?}");
            cx.report(Impact::Deletion, &node.name, change);
        }
        Hold::NoClusterInstance => cx.warn(node, "NodeDeletionBlocked", message),
        // An outage would otherwise cost an Event for every Node, and says nothing about any.
        Hold::Unknown | Hold::NotJudged => {}
    }
}

/// The changes of the taint that need no word from the provider.
async fn retaint(cx: &Context) {
    let nodes = cx.nodes.all();
    let is_stopped_and_unclaimed = |node: &Node| {
        node.class == Class::Unclaimed
            && is_in_doubt(node)
            && cx.instances.of(node).is_some_and(|one| is_stopped(&one))
    };
    let changing = (nodes.iter()).filter(|node| is_back(node) || is_stopped_and_unclaimed(node));
    join_all(changing.map(|node| set_shutdown_taint(cx, node, !node.is_ready()))).await;
}

/// One that fails is made again by a later pass.
async fn set_shutdown_taint(cx: &Context, node: &Node, on: bool) {
    if has_shutdown_taint(node) == on {
        return;
    }
    let name = &*node.name;
    match cx.update_node(node, &with_shutdown_taint(node, on)).await {
        Ok(_) if cx.is_dry_run() => {}
        Ok(_) if on => info!(
            node = name,
            "the instance is stopped; added the shutdown taint"
        ),
        Ok(_) => info!(node = name, "the Node is Ready; removed the shutdown taint"),
        Err(error @ WriteError::Refused { .. }) => {
            warn!(
                node = name,
                cause = error.to_string(),
                "failed to change the shutdown taint"
            );
        }
        Err(_) => {}
    }
}

fn with_shutdown_taint(node: &Node, on: bool) -> Node {
    let mut wanted = node.clone();
    if !on {
        wanted.taints.retain(|taint| !is_shutdown_taint(taint));
    } else if !has_shutdown_taint(node) {
        wanted.taints.push(Taint::no_schedule(SHUTDOWN_TAINT));
    }
    wanted
}

fn is_shutdown_taint(taint: &Taint) -> bool {
    taint.key == SHUTDOWN_TAINT && taint.effect == "NoSchedule"
}

fn has_shutdown_taint(node: &Node) -> bool {
    node.taints.iter().any(is_shutdown_taint)
}

/// A Node that is already being deleted waits for someone's finalizer, and not for us.
fn is_in_doubt(node: &Node) -> bool {
    !node.is_foreign() && !node.is_ready() && node.deleted.is_none()
}

fn is_back(node: &Node) -> bool {
    !node.is_foreign() && node.is_ready() && has_shutdown_taint(node)
}

fn is_stopped(instance: &Instance) -> bool {
    instance.state() == InstanceState::Stopped
}
