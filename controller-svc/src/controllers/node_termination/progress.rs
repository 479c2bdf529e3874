//! Moves one Node's drain forward. What is kept here only saves requests: a new leader starts
//! with none of it and reaches the same point from the Node and its Pods.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Context as _;
use bulkhead_decisions::{
    controllers::node_termination::drain::{self, Plan, Pod, Window},
    model::Node,
};
use bulkhead_proto::v1::Instance;
use bulkhead_service_kit::backoff::Backoff;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{
    departure::{Departure, Verdict},
    volumes::{self, Attachment, Attachments},
};
use crate::{
    cluster::{Unknown, Watch, WriteError},
    context::Context,
    pace::Pace,
};

/// The scheduler may still bind a Pod that it placed before it saw the taint.
const SETTLE: SignedDuration = SignedDuration::from_secs(5);
/// Short, since nothing that is watched here tells when a budget has room again.
const EVICTION_RETRIES: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(10),
};
const EVICTIONS_AT_ONCE: usize = 10;
/// The least time between two Events of one reason, whose message changes with each Pod.
const RETELL: Duration = Duration::from_secs(30);

/// One job's work on a drain.
pub(super) struct Drain<'a> {
    pub cx: &'a Context,
    pub node: &'a Node,
    pub instance: &'a Instance,
    pub window: Window,
    pub progress: &'a mut Progress,
    /// Shared by all drains, as is the next.
    pub attachments: &'a Attachments,
    pub eviction_retries: &'a Pace,
}

pub(super) enum Step {
    /// Nothing keeps the instance from being terminated.
    Finished,
    /// Look again after this long, unless a watch says so sooner.
    Wait(Duration),
}

#[derive(Default)]
pub(super) struct Progress {
    pods: Option<Watch<Pod>>,
    attachments: Option<Arc<Watch<Attachment>>>,
    /// UIDs of Pods on their way out, which the watch may not show yet.
    removed: HashSet<String>,
    refused: HashSet<String>,
    /// Rounds of refused evictions in a row.
    refusals: u32,
    retry_at: Option<Instant>,
    told: Option<(&'static str, Instant)>,
    volumes_detached: bool,
    departure: Departure,
}

impl Drain<'_> {
    pub async fn advance(mut self) -> anyhow::Result<Step> {
        let (window, now) = (self.window, (self.cx.view.clock)());
        if window.has_closed(now) {
            self.give_up_waiting().await?;
        } else {
            if !self.progress.volumes_detached {
                if let Some(wait) = self.drain(now).await? {
                    let left = window.deadline.map(|deadline| until(deadline, now));
                    return Ok(Step::Wait(left.map_or(wait, |left| left.min(wait))));
                }
                self.progress.volumes_detached = true;
            }
            // A watch can lag, and what comes next cannot be undone.
            let pods = self.list_pods().await?;
            if !drain::plan(&pods, window, now).awaited.is_empty() {
                *self.progress = Progress {
                    departure: self.progress.departure,
                    ..Progress::default()
                };
                return Ok(Step::Wait(EVICTION_RETRIES.first));
            }
        }
        (self.progress.pods, self.progress.attachments) = (None, None);
        Ok(Step::Finished)
    }

    /// How long to wait, or `None` once Pods and volumes are gone.
    async fn drain(&mut self, now: Timestamp) -> anyhow::Result<Option<Duration>> {
        if let Some(wait) = self.leave_load_balancers() {
            return Ok(Some(wait));
        }
        let (cx, node) = (self.cx, self.node);
        let watch = (self.progress.pods).get_or_insert_with(|| watch_pods(cx, node));
        let pods = match watch.matching(|_| true) {
            Ok(pods) => pods,
            Err(why) => return Ok(Some(self.wait_for_watch("Pods", why))),
        };
        let plan = drain::plan(&pods, self.window, now);
        if !plan.awaited.is_empty() {
            self.delete_overdue(&plan).await?;
            let retry = self.evict(&plan.evict).await?;
            if retry.is_none() && self.progress.is_news("WaitingForPods") {
                let pods = some_of(plan.awaited.iter().map(|pod| pod.path()));
                let message = format!("Waiting for these Pods to end: {pods}");
                cx.writer.inform(node, "WaitingForPods", message);
            }
            let change = plan.changes_at.map(|at| until(at, now));
            return Ok([retry, change, Some(RETELL)].into_iter().flatten().min());
        }

        let watch = (self.progress.attachments).get_or_insert_with(|| self.attachments.watch(cx));
        let attached = match watch.matching(|attachment| *attachment.node == *node.name) {
            Ok(attached) => attached,
            Err(why) => return Ok(Some(self.wait_for_watch("VolumeAttachments", why))),
        };
        let volumes = volumes::awaited(cx, attached, &pods, now).await?;
        if !volumes.is_empty() {
            if self.progress.is_news("WaitingForVolumes") {
                let volumes = some_of(volumes.into_iter());
                let message = format!("Waiting for these volumes to detach: {volumes}");
                cx.writer.inform(node, "WaitingForVolumes", message);
            }
            return Ok(Some(RETELL));
        }
        let settled = self.window.began.checked_add(SETTLE)?;
        let wait = until(settled, now).max(self.progress.departure.lingers_for());
        Ok(Some(wait).filter(|wait| !wait.is_zero()))
    }

    /// How long to wait, or `None` once Pods may go. Those that take traffic need it to stop first.
    fn leave_load_balancers(&mut self) -> Option<Duration> {
        let (writer, node) = (&self.cx.writer, self.node);
        let using = self.cx.view.load_balancers_using(node)?;
        let is_out = using.as_ref().is_ok_and(Vec::is_empty);
        let awaited = || match &using {
            Ok(paths) => format!("those of {}", some_of(paths.iter().cloned())),
            Err(why) => format!("the Services are not known: {why}"),
        };
        match self.progress.departure.advance(is_out) {
            Verdict::Go => None,
            Verdict::GiveUp => {
                let message = format!(
                    "Draining, though load balancers may still use the Node: {}",
                    awaited()
                );
                writer.warn(node, "LoadBalancersNotLeft", message);
                None
            }
            Verdict::Wait(wait) => {
                if self.progress.departure.is_slow()
                    && self.progress.is_news("WaitingForLoadBalancers")
                {
                    let message = format!("Waiting to leave the load balancers: {}", awaited());
                    writer.inform(node, "WaitingForLoadBalancers", message);
                }
                Some(wait)
            }
        }
    }

    /// How long until refused evictions are tried again, if there are any.
    async fn evict(&mut self, pods: &[&Pod]) -> anyhow::Result<Option<Duration>> {
        let (writer, node, instance) = (&self.cx.writer, self.node, self.instance);
        let progress = &mut *self.progress;
        if progress.retry_at.is_some_and(|at| at <= Instant::now()) {
            progress.retry_at = None;
            self.eviction_retries.wait().await;
            progress.refused.clear();
        }
        let mut due = pods.to_vec();
        due.retain(|it| !progress.removed.contains(&it.uid) && !progress.refused.contains(&it.uid));
        let attempts = (due.iter()).map(|pod| writer.remove_pod((node, instance), pod, None));
        let attempts = stream::iter(Vec::from_iter(attempts)).buffered(EVICTIONS_AT_ONCE);
        let outcomes: Vec<_> = attempts.collect().await;
        for (pod, outcome) in due.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => {
                    let message = format!("Evicted, since Node {} is being deleted", node.name);
                    writer.inform_pod(pod, "Evicted", message);
                    progress.removed.insert(pod.uid.clone());
                    progress.refusals = 0;
                }
                Err(WriteError::Gone) => drop(progress.removed.insert(pod.uid.clone())),
                // Another Pod has its name, as the watch is about to show, or a budget was busy.
                Err(WriteError::Conflict | WriteError::Hanging { .. }) => {
                    progress.refused.insert(pod.uid.clone());
                }
                Err(WriteError::Refused { message, .. }) => {
                    progress.refused.insert(pod.uid.clone());
                    if progress.is_news("EvictionRefused") {
                        let message = format!("Waiting to evict Pod {}: {message}", pod.path());
                        writer.warn(node, "EvictionRefused", message);
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }

        if !pods.iter().any(|pod| progress.refused.contains(&pod.uid)) {
            return Ok(None);
        }
        let retry_at = *progress.retry_at.get_or_insert_with(|| {
            progress.refusals += 1;
            Instant::now() + EVICTION_RETRIES.after(progress.refusals)
        });
        Ok(Some(retry_at.saturating_duration_since(Instant::now())))
    }

    async fn delete_overdue(&mut self, plan: &Plan<'_>) -> Result<(), WriteError> {
        let (writer, node) = (&self.cx.writer, self.node);
        for (pod, grace) in &plan.delete {
            if self.progress.removed.contains(&pod.uid) {
                continue;
            }
            let deletion = writer.remove_pod((node, self.instance), pod, Some(*grace));
            match deletion.await {
                Ok(()) => {
                    let message = format!("Deleted for the drain deadline of Node {}", node.name);
                    writer.inform_pod(pod, "Disrupted", message);
                }
                Err(WriteError::Gone | WriteError::Conflict) => {}
                // The deadline holds even against an admission rule.
                Err(WriteError::Refused { message, .. }) => {
                    let message = format!("Could not delete Pod {}: {message}", pod.path());
                    writer.warn(node, "EvictionRefused", message);
                }
                Err(error) => return Err(error),
            }
            self.progress.removed.insert(pod.uid.clone());
        }
        Ok(())
    }

    async fn give_up_waiting(&mut self) -> Result<(), WriteError> {
        let (cx, node) = (self.cx, self.node);
        if !self.progress.volumes_detached {
            // Only a courtesy to the Pods, so the deadline does not wait for it.
            let pods = self.list_pods().await.unwrap_or_default();
            let plan = drain::plan(&pods, self.window, (cx.view.clock)());
            self.delete_overdue(&plan).await?;
            let message = "The deadline has passed: no longer waiting for Pods or volumes";
            cx.writer.warn(node, "DrainDeadlinePassed", message);
        }
        Ok(())
    }

    fn wait_for_watch(&mut self, kind: &str, why: Unknown) -> Duration {
        if let Unknown::Failed(error) = why
            && self.progress.is_news("DrainBlocked")
        {
            let message = format!("Cannot watch {kind}: {error}");
            self.cx.writer.warn(self.node, "DrainBlocked", message);
        }
        RETELL
    }

    async fn list_pods(&self) -> anyhow::Result<Vec<Pod>> {
        let (reader, fields) = (&self.cx.view.reader, pods_of(self.node));
        let pods = reader.list::<core::Pod>(&fields).await;
        let pods = pods.context("listing the Node's Pods")?;
        Ok(pods.into_iter().map(Pod::from).collect())
    }
}

impl Progress {
    fn is_news(&mut self, reason: &'static str) -> bool {
        let is_news = (self.told).is_none_or(|(last, at)| last != reason || at.elapsed() >= RETELL);
        if is_news {
            self.told = Some((reason, Instant::now()));
        }
        is_news
    }
}

fn pods_of(node: &Node) -> String {
    format!("spec.nodeName={}", node.name)
}

fn watch_pods(cx: &Context, node: &Node) -> Watch<Pod> {
    let (waker, name) = (cx.clone(), node.name.clone());
    (cx.view.reader).watch::<core::Pod, _>(&pods_of(node), move |_| waker.wake_node(&name))
}

fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}

/// Names a few, since an Event's message is short.
fn some_of(names: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let mut names = Vec::from_iter(names);
    names.sort();
    match names.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
