//! Moves one Node's drain forward. What is kept here only saves requests: a new leader starts
//! with none of it and reaches the same point from the Node and its Pods.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use governor::DefaultDirectRateLimiter;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Api, api::ListParams};
use tokio::time::Instant;

use super::drain::{self, Plan, Pod, Window};
use super::volumes::{self, Attachment, Attachments};
use super::watch::{Unknown, Watch};
use crate::{framework::Context, gateway::WriteError, node::Node};

/// The scheduler may still bind a Pod that it placed before it saw the taint.
const SETTLE: SignedDuration = SignedDuration::from_secs(5);
const FIRST_EVICTION_RETRY: Duration = Duration::from_secs(1);
/// Short, since nothing that is watched here tells when a budget has room again.
const LONGEST_EVICTION_RETRY: Duration = Duration::from_secs(10);
const EVICTIONS_AT_ONCE: usize = 10;
/// The least time between two Events of one reason, whose message changes with each Pod.
const RETELL: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// What all drains share.
pub(super) struct Shared {
    pub attachments: Attachments,
    pub eviction_retries: DefaultDirectRateLimiter,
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
    retry_delay: Duration,
    retry_at: Option<Instant>,
    told: Option<(&'static str, Instant)>,
    volumes_detached: bool,
}

impl Progress {
    pub async fn advance(
        &mut self,
        cx: &Context,
        shared: &Shared,
        node: &Node,
        window: Window,
    ) -> anyhow::Result<Step> {
        let now = Timestamp::now();
        if window.has_closed(now) {
            self.give_up_waiting(cx, node, window).await?;
        } else {
            if !self.volumes_detached {
                if let Some(wait) = self.drain(cx, shared, node, window, now).await? {
                    let until_deadline = window.deadline.map(|deadline| until(deadline, now));
                    return Ok(Step::Wait(
                        until_deadline.map_or(wait, |left| left.min(wait)),
                    ));
                }
                self.volumes_detached = true;
            }
            // A watch can lag, and what comes next cannot be undone.
            let pods = list_pods(cx, node).await?;
            if !drain::plan(&pods, window, now).awaited.is_empty() {
                *self = Self::default();
                return Ok(Step::Wait(FIRST_EVICTION_RETRY));
            }
        }
        (self.pods, self.attachments) = (None, None);
        Ok(Step::Finished)
    }

    /// How long to wait, or `None` once Pods and volumes are gone.
    async fn drain(
        &mut self,
        cx: &Context,
        shared: &Shared,
        node: &Node,
        window: Window,
        now: Timestamp,
    ) -> anyhow::Result<Option<Duration>> {
        let watch = self.pods.get_or_insert_with(|| watch_pods(cx, node));
        let pods = match watch.matching(|_| true) {
            Ok(pods) => pods,
            Err(unknown) => return Ok(Some(self.wait_for_watch(cx, node, "Pods", unknown))),
        };
        let plan = drain::plan(&pods, window, now);
        if !plan.awaited.is_empty() {
            self.delete_overdue(cx, node, &plan).await?;
            let retry = self.evict(cx, shared, node, &plan.evict).await?;
            if retry.is_none() && self.is_news("WaitingForPods") {
                let pods = some_of(plan.awaited.iter().map(|pod| pod.path()));
                cx.inform(
                    node,
                    "WaitingForPods",
                    format!("Waiting for these Pods to end: {pods}"),
                );
            }
            let change = plan.changes_at.map(|at| until(at, now));
            return Ok([retry, change, Some(RETELL)].into_iter().flatten().min());
        }

        let watch = (self.attachments).get_or_insert_with(|| shared.attachments.watch(cx));
        let attached = match watch.matching(|attachment| *attachment.node == *node.name) {
            Ok(attached) => attached,
            Err(unknown) => {
                return Ok(Some(self.wait_for_watch(
                    cx,
                    node,
                    "VolumeAttachments",
                    unknown,
                )));
            }
        };
        let volumes = volumes::awaited(cx, attached, &pods, now).await?;
        if !volumes.is_empty() {
            if self.is_news("WaitingForVolumes") {
                let volumes = some_of(volumes.into_iter());
                let message = format!("Waiting for these volumes to detach: {volumes}");
                cx.inform(node, "WaitingForVolumes", message);
            }
            return Ok(Some(RETELL));
        }
        let settled = window.began.checked_add(SETTLE)?;
        Ok((now < settled).then(|| until(settled, now)))
    }

    /// How long until refused evictions are tried again, if there are any.
    async fn evict(
        &mut self,
        cx: &Context,
        shared: &Shared,
        node: &Node,
        pods: &[&Pod],
    ) -> anyhow::Result<Option<Duration>> {
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            shared.eviction_retries.until_ready().await;
            self.refused.clear();
        }
        let tried = |pod: &Pod| self.removed.contains(&pod.uid) || self.refused.contains(&pod.uid);
        let attempts = pods.iter().filter(|pod| !tried(pod)).map(|pod| async move {
            (
                *pod,
                cx.evict_pod(&pod.namespace, &pod.name, &pod.uid).await,
            )
        });
        let attempts = stream::iter(Vec::from_iter(attempts)).buffered(EVICTIONS_AT_ONCE);
        for (pod, outcome) in attempts.collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => {
                    let message = format!("Evicted, since Node {} is being deleted", node.name);
                    cx.inform_pod(&pod.namespace, &pod.name, &pod.uid, "Evicted", message);
                    self.removed.insert(pod.uid.clone());
                    self.retry_delay = Duration::ZERO;
                }
                Err(WriteError::Gone) => drop(self.removed.insert(pod.uid.clone())),
                // Another Pod has its name, as the watch is about to show, or a budget was busy.
                Err(WriteError::Conflict) => drop(self.refused.insert(pod.uid.clone())),
                Err(WriteError::Refused { message, .. }) => {
                    self.refused.insert(pod.uid.clone());
                    if self.is_news("EvictionRefused") {
                        let message = format!("Waiting to evict Pod {}: {message}", pod.path());
                        cx.warn(node, "EvictionRefused", message);
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }

        if !pods.iter().any(|pod| self.refused.contains(&pod.uid)) {
            return Ok(None);
        }
        let retry_at = *self.retry_at.get_or_insert_with(|| {
            let doubled = self.retry_delay * 2;
            self.retry_delay = doubled.clamp(FIRST_EVICTION_RETRY, LONGEST_EVICTION_RETRY);
            Instant::now() + self.retry_delay
        });
        Ok(Some(retry_at.saturating_duration_since(Instant::now())))
    }

    async fn delete_overdue(
        &mut self,
        cx: &Context,
        node: &Node,
        plan: &Plan<'_>,
    ) -> Result<(), WriteError> {
        for (pod, grace) in &plan.delete {
            if self.removed.contains(&pod.uid) {
                continue;
            }
            match cx
                .delete_pod(&pod.namespace, &pod.name, &pod.uid, *grace)
                .await
            {
                Ok(()) => {
                    let message = format!("Deleted for the drain deadline of Node {}", node.name);
                    cx.inform_pod(&pod.namespace, &pod.name, &pod.uid, "Disrupted", message);
                }
                Err(WriteError::Gone | WriteError::Conflict) => {}
                // The deadline holds even against an admission rule.
                Err(WriteError::Refused { message, .. }) => {
                    let message = format!("Could not delete Pod {}: {message}", pod.path());
                    cx.warn(node, "EvictionRefused", message);
                }
                Err(error) => return Err(error),
            }
            self.removed.insert(pod.uid.clone());
        }
        Ok(())
    }

    async fn give_up_waiting(
        &mut self,
        cx: &Context,
        node: &Node,
        window: Window,
    ) -> anyhow::Result<()> {
        if !self.volumes_detached {
            // Only a courtesy to the Pods, so the deadline does not wait for it.
            let pods = list_pods(cx, node).await.unwrap_or_default();
            let plan = drain::plan(&pods, window, Timestamp::now());
            self.delete_overdue(cx, node, &plan).await?;
            let message = "The deadline has passed: no longer waiting for Pods or volumes";
            cx.warn(node, "DrainDeadlinePassed", message);
        }
        Ok(())
    }

    fn wait_for_watch(&mut self, cx: &Context, node: &Node, kind: &str, why: Unknown) -> Duration {
        if let Unknown::Failed(error) = why
            && self.is_news("DrainBlocked")
        {
            cx.warn(
                node,
                "DrainBlocked",
                format!("Cannot watch {kind}: {error}"),
            );
        }
        RETELL
    }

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
    let (api, cx, name) = (
        Api::<core::Pod>::all(cx.kube()),
        cx.clone(),
        node.name.clone(),
    );
    Watch::start(api, &pods_of(node), move |_| cx.wake(&name))
}

async fn list_pods(cx: &Context, node: &Node) -> anyhow::Result<Vec<Pod>> {
    let (api, params) = (
        Api::<core::Pod>::all(cx.kube()),
        ListParams::default().fields(&pods_of(node)),
    );
    let pods = in_time(api.list(&params)).await;
    let pods = pods.context("listing the Node's Pods")?;
    Ok(pods.into_iter().map(Pod::from).collect())
}

pub(super) async fn in_time<T>(read: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(READ_TIMEOUT, read).await;
    Ok(answer.context("the API server did not answer")??)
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
