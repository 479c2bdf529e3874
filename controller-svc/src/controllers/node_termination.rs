//! `node-termination`: deleting an opted-in Node drains it and terminates its instance.
//!
//! Every job starts from the top and finds its place from the Node, its Pods and the cloud:
//! taint, leave the load balancers, evict, wait for volumes, terminate, wait for the cloud, release
//! the finalizer.

mod departure;
mod drains;
mod progress;
mod slots;
mod volumes;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_client::Error;
use bulkhead_decisions::{
    absence::Verdict,
    controllers::node_termination::{
        Decision,
        claim::{self, Exemption},
        decide,
        drain::Window,
    },
    flags::Flags,
    model::{Answer, Impact, Node},
};
use bulkhead_proto::v1::Instance;
use bulkhead_service_kit::backoff::Backoff;
use prometheus_client::{
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};
use tonic::{Code, Status};
use tracing::{info, warn};

use self::{drains::Drains, progress::Step};
use crate::{
    cluster::WriteError,
    context::{Context, NodeController, NodeNext, PerNode},
    metrics::{Counters, LeaderGauges, register},
    runtime::Tuning,
};

const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// A rival that only shares an address with the instance wakes no one when it goes.
const LOOK_FOR_RIVALS_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Terminator {
    deadline: Option<Duration>,
    drains: Drains,
    releases: Counters,
    durations: Histogram,
}

pub(super) fn build(
    flags: &Flags,
    registry: &mut Registry,
) -> impl Fn() -> PerNode<Terminator> + use<> {
    let help = "Nodes that drain, or wait to";
    let label = ("state", &["active", "queued"][..]);
    let by_state = LeaderGauges::new(registry, "node_drains", help, label);
    let help = "Deleted Nodes whose finalizer was released";
    let label = ("outcome", &["terminated", "abandoned"][..]);
    let releases = Counters::new(registry, "node_terminations", help, label);
    let name = "node_termination_duration_seconds";
    let help = "From a Node's deletion until its instance was gone";
    let durations = Histogram::new(exponential_buckets(4.0, 2.0, 12));
    let durations = register(registry, name, help, durations);
    let flags = flags.node_termination.clone();
    move || {
        PerNode(Terminator {
            deadline: Some(flags.termination_deadline).filter(|deadline| !deadline.is_zero()),
            drains: Drains::new(flags.concurrent_node_drains.get(), by_state.clone()),
            releases: releases.clone(),
            durations: durations.clone(),
        })
    }
}

#[async_trait]
impl NodeController for Terminator {
    fn tuning(&self) -> Tuning {
        Tuning {
            retries: Backoff {
                first: Duration::from_secs(1),
                longest: Duration::from_secs(60),
            },
            retries_per_second: 10,
            ..Tuning::default()
        }
    }

    fn concerns(&self, _: &Context, node: &Node) -> bool {
        node.has_termination_finalizer() || node.deleted.is_some() || node.is_ours()
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<NodeNext> {
        let (view, writer) = (&cx.view, &cx.writer);
        let is_asked_for = node.deleted.is_some() && node.has_termination_finalizer();
        let (answer, verdict) = match view.instances.reading(node) {
            Some(reading) if is_asked_for => (
                reading.answer.clone(),
                Some(view.absences.weigh(node, &reading).await),
            ),
            reading => (
                Answer::last_seen(view.instances.of(node)),
                reading.and_then(|it| it.answer.live_instance().cloned().map(Verdict::Alive)),
            ),
        };
        match decide(&view.facts_with(node, answer), verdict.as_ref()) {
            // Someone may have released it by hand, while another finalizer keeps the Node.
            Decision::Nothing => self.drains.end(cx, node),
            Decision::Hold(wanted) => drop(writer.update_node(node, &wanted).await?),
            Decision::Exempt(why, released) => {
                if matches!(why, Exemption::Identity(_)) {
                    let message =
                        format!("Deleting the Node will not terminate an instance: {why}");
                    writer.warn(node, "TerminationWithheld", message);
                }
                match released {
                    Some(wanted) => {
                        writer.because(&why).update_node(node, &wanted).await?;
                        if !writer.is_dry_run() {
                            info!(why = why.to_string(), "removed the finalizer");
                        }
                    }
                    None if why.is_passing() => return Ok(NodeNext::After(LOOK_FOR_RIVALS_EVERY)),
                    None => {}
                }
            }
            Decision::AskTheCloud => return Ok(NodeNext::RecheckWithin(CONFIRM_WITHIN)),
            Decision::Abandon(why) => {
                let why = why.to_string();
                self.release(cx, node, false, &why).await?;
                if !writer.is_dry_run() {
                    warn!(why, "released the Node, and left its instance alone");
                }
                let message = format!("Released the Node without terminating an instance: {why}");
                writer.warn(node, "TerminationAbandoned", message);
            }
            Decision::Finish(evidence) => {
                self.release(cx, node, true, &evidence.to_string()).await?;
                if !writer.is_dry_run() {
                    info!(evidence = evidence.to_string(), "released the Node");
                }
            }
            Decision::AwaitProof(why) => {
                self.drains.pause(cx, node);
                let message = format!("Keeping the Node, since {why}");
                writer.inform(node, "WaitingForInstance", message);
                return Ok(NodeNext::RecheckWithin(view.absences.period));
            }
            Decision::AwaitShutdown(id) => {
                self.drains.end(cx, node);
                let message = format!("Waiting for instance {id} to shut down");
                writer.inform(node, "WaitingForInstance", message);
                return Ok(NodeNext::RecheckWithin(CONFIRM_WITHIN));
            }
            Decision::Withhold(obstacle) => {
                self.drains.pause(cx, node);
                let message = format!("Waiting, since {obstacle}");
                writer.warn(node, "TerminationWithheld", message);
                return Ok(NodeNext::After(LOOK_FOR_RIVALS_EVERY));
            }
            Decision::DrainAndTerminate(instance) => return self.drain(cx, node, &instance).await,
        }
        Ok(NodeNext::Done)
    }

    fn deleted(&self, cx: &Context, node: &Node) {
        self.drains.end(cx, node);
    }
}

impl Terminator {
    async fn drain(
        &self,
        cx: &Context,
        node: &Node,
        instance: &Instance,
    ) -> anyhow::Result<NodeNext> {
        let change = format!("drain it and terminate instance {}", instance.id);
        let reason = "the Node was deleted, and its instance has opted in to ending with it";
        if cx.writer.report(Impact::Deletion, node, change, reason) {
            return Ok(NodeNext::Done);
        }
        let Some(began) = claim::drain_began(node) else {
            return self.begin_drain(cx, node).await;
        };
        let deadline = (self.deadline).and_then(|deadline| began.checked_add(deadline).ok());
        let window = Window { began, deadline };
        match self.drains.advance(cx, (node, instance), window).await? {
            Step::Wait(wait) => Ok(NodeNext::After(wait)),
            Step::Finished => terminate(cx, node, instance).await,
        }
    }

    async fn begin_drain(&self, cx: &Context, node: &Node) -> anyhow::Result<NodeNext> {
        if !self.drains.admit(cx, node) {
            let message = "Waiting for another drain to end; see --concurrent-node-drains";
            cx.writer.inform(node, "DrainQueued", message);
            return Ok(NodeNext::Done);
        }
        let cordoned = claim::cordoned(node, (cx.view.clock)());
        cx.writer.update_node(node, &cordoned).await?;
        let message = "Draining the Node, then terminating its instance";
        cx.writer.inform(node, "Draining", message);
        Ok(NodeNext::After(Duration::ZERO))
    }

    async fn release(
        &self,
        cx: &Context,
        node: &Node,
        machine_is_gone: bool,
        why: &str,
    ) -> anyhow::Result<()> {
        self.drains.end(cx, node);
        let released = claim::released(node, machine_is_gone);
        match cx.writer.because(why).update_node(node, &released).await {
            Ok(_) if cx.writer.is_dry_run() => {}
            Ok(_) if machine_is_gone => {
                self.releases.inc("terminated");
                let now = (cx.view.clock)();
                let took = now.duration_since(node.deleted.unwrap_or(now));
                self.durations.observe(took.as_secs_f64().max(0.0));
            }
            Ok(_) => self.releases.inc("abandoned"),
            Err(WriteError::Gone) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

async fn terminate(cx: &Context, node: &Node, instance: &Instance) -> anyhow::Result<NodeNext> {
    let result = cx.writer.terminate(node, instance).await?.pop();
    let result = result.ok_or_else(|| anyhow::anyhow!("the provider gave no result"))?;
    match result.error.map(Status::from) {
        None if result.changed => {
            let message = format!("Terminating instance {}", instance.id);
            cx.writer.inform(node, "TerminatingInstance", message);
        }
        // An absence is weighed once it has been read afresh.
        Some(status) if status.code() != Code::NotFound => {
            let message = format!("Could not terminate the instance: {}", status.message());
            cx.writer.warn(node, "TerminationFailed", message);
            return Err(WriteError::Provider(Error::Provider(status)).into());
        }
        None | Some(_) => {}
    }
    Ok(NodeNext::RecheckWithin(CONFIRM_WITHIN))
}
