//! `cloud-node`: gives a joining Node its identity, and keeps every Node's addresses current.

mod addresses;
mod blocker;
mod plan;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{GetInstanceRequest, Priority};
use prometheus_client::metrics::{counter::Counter, histogram::Histogram};
use tokio::{sync::Semaphore, time::Instant};
use tracing::{info, warn};

use self::blocker::Blocker;
use crate::{
    framework::{
        Context, Explanation, Facts, Next, NodeController, Registration, Runner, Setup, Tuning,
    },
    gateway::{WriteError, describe},
    instances::{Answer, query_for},
    metrics::register,
    node::{Class, Node},
};

pub(super) const REGISTRATION: Registration = Registration {
    name: "cloud-node",
    aliases: &["cloud-node-controller"],
    on_by_default: true,
    build,
    explain,
};

/// Many Nodes are looked up at once, so that the provider's batches are large. Few are written
/// at once, so that a Node's second write follows its first, and other controllers get a turn.
const NODES_BEING_WRITTEN: usize = 32;
/// Covers a creation time in whole seconds, and clocks that differ.
const NAME_AGE_MARGIN: Duration = Duration::from_secs(10);

struct CloudNode {
    workers: usize,
    /// Another controller's part of the write depends on who else claims the instance.
    needs_all_claims: bool,
    writing: Semaphore,
    initialized: Counter,
    delay: Histogram,
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    let delay = Histogram::new([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 256.0, 1024.0]);
    Ok(Some(Runner::per_node(CloudNode {
        workers: setup.flags.concurrent_node_syncs.get(),
        needs_all_claims: setup.is_enabled("node-labels") || setup.is_enabled("node-termination"),
        writing: Semaphore::new(NODES_BEING_WRITTEN),
        initialized: register(
            setup.registry,
            "nodes_initialized",
            "Nodes whose taint was removed",
            Counter::default(),
        ),
        delay: register(
            setup.registry,
            "node_initialization_delay_seconds",
            "The age of a Node when its taint was removed",
            delay,
        ),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    let (node, instance) = (facts.node, facts.answer.instance());
    let (wanted, blocker) = match (node.is_foreign(), node.is_uninitialized()) {
        (true, _) => return Explanation::default(),
        (_, true) => match plan::initialized(node, facts.answer) {
            Ok(wanted) => (wanted, None),
            Err(blocker) => (node.clone(), Some(blocker)),
        },
        (_, false) => plan::maintained(node, instance.map(Arc::as_ref)),
    };
    let changes = describe(node, &wanted).into_iter();
    Explanation {
        would: changes.map(|(_, change)| change).collect(),
        blocked_by: blocker.map(|blocker| blocker.to_string()),
    }
}

#[async_trait]
impl NodeController for CloudNode {
    fn tuning(&self) -> Tuning {
        Tuning {
            workers: self.workers,
            first_retry: Duration::from_millis(100),
            longest_retry: Duration::from_secs(5),
            retries_per_second: Some(100),
        }
    }

    fn starts_early(&self) -> bool {
        true
    }

    fn minds_deletions(&self) -> bool {
        false
    }

    fn concerns(&self, cx: &Context, node: &Node) -> bool {
        let is_settled = || {
            let (wanted, blocker) = plan::maintained(node, cx.instances.of(node).as_deref());
            wanted == *node && blocker.is_none()
        };
        !node.is_foreign() && (node.is_uninitialized() || !is_settled())
    }

    // Hundreds of these wait at a time, so the large futures of their writes are boxed.
    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        if node.is_uninitialized() {
            return self.initialize(cx, node).await;
        }
        let (wanted, blocker) = plan::maintained(node, cx.instances.of(node).as_deref());
        let _turn = self.writing.acquire().await?;
        Box::pin(cx.update_node(node, &wanted)).await?;
        let Some(blocker) = blocker else {
            return Ok(Next::Done);
        };
        let message = format!("The Node's addresses are not kept current: {blocker}");
        cx.warn(node, blocker.reason(), message);
        Ok(Next::Done)
    }
}

impl CloudNode {
    async fn initialize(&self, cx: &Context, queued: &Node) -> anyhow::Result<Next> {
        if self.needs_all_claims || queued.class == Class::Joining {
            cx.nodes.until_synced().await;
        }
        let rechecked = rechecked(cx, queued);
        let answer = match rechecked.clone().or_else(|| self.in_a_backlog(cx, queued)) {
            Some(answer) => answer,
            None => look_up(cx, queued).await,
        };

        let _turn = self.writing.acquire().await?;
        // A Node that has changed beyond this is in the queue again.
        let same = |node: &Arc<Node>| {
            node.uid == queued.uid && node.class == queued.class && node.is_uninitialized()
        };
        let Some(node) = cx.nodes.get(&queued.name).filter(same) else {
            return Ok(Next::Done);
        };
        let mut wanted = match plan::initialized(&node, &answer) {
            Ok(wanted) => wanted,
            Err(blocker) => {
                // The provider's cache may be behind, so only a fresh answer is worth a warning.
                if rechecked.is_some() || matches!(blocker, Blocker::LookupFailed { .. }) {
                    announce(cx, &node, &blocker);
                }
                return Ok(Next::Recheck);
            }
        };
        if let Some(instance) = answer.instance() {
            cx.amend_joining(instance, &mut wanted);
        }
        let written = Box::pin(cx.update_node(&node, &wanted)).await;
        if let Err(refusal @ WriteError::Refused { .. }) = &written {
            announce(cx, &node, &Blocker::WriteRefused(refusal.to_string()));
        }
        written?;
        if !cx.is_dry_run() {
            cx.nodes.set_blocker(&node.name, None);
            self.initialized.inc();
            self.delay.observe(node.age().as_secs_f64());
            info!(provider_id = wanted.provider_id, "initialized");
        }
        Ok(Next::Done)
    }

    /// A call would bring what the watch has brought already, at a quarter of a join's CPU. Without
    /// a backlog that is cheap, and puts the provider into the Node's trace.
    fn in_a_backlog(&self, cx: &Context, node: &Node) -> Option<Answer> {
        let applies = self.writing.available_permits() == 0 && cx.provider_connection.is_up();
        let id = node.instance_id().filter(|_| applies)?;
        cx.instances.watched(id).map(Answer::Found)
    }
}

/// The answer of the shared batch, if the Node is in it, or a newer one from the watch.
fn rechecked(cx: &Context, node: &Node) -> Option<Answer> {
    let answer = cx.instances.reading(node)?.answer;
    let watched = node.instance_id().and_then(|id| cx.instances.get(id));
    Some(match (answer, watched) {
        (Answer::Found(_) | Answer::Unknown(_), Some(instance)) => Answer::Found(instance),
        (answer, _) => answer,
    })
}

/// A providerID can never be rewritten, and a name made from an IP address gets reused. So the
/// answer for a name must not date from the time of an earlier machine.
async fn look_up(cx: &Context, node: &Node) -> Answer {
    if node.provider_id.is_some() {
        return get_instance(cx, node, None).await;
    }
    if !cx.nodes.was_deleted_lately(&node.name) {
        let max_age = (node.age() + NAME_AGE_MARGIN).min(cx.nodes.watched_for());
        let answer = get_instance(cx, node, Some(max_age)).await;
        let claimed = answer.instance().map(|found| cx.rivals(node, found));
        if claimed.unwrap_or_default().is_empty() {
            return answer;
        }
    }
    get_instance(cx, node, Some(Duration::ZERO)).await
}

async fn get_instance(cx: &Context, node: &Node, max_age: Option<Duration>) -> Answer {
    let (query, asked_at) = (query_for(node), Instant::now());
    let request = GetInstanceRequest {
        provider_id: query.provider_id,
        node_name: query.node_name,
        max_age: max_age.and_then(|age| age.try_into().ok()),
        allow_stale: false,
        priority: Priority::Joining.into(),
    };
    let answer = Answer::from(cx.provider.get_instance(request).await);
    if let Some(instance) = answer.instance() {
        cx.instances.remember(instance, asked_at);
    }
    answer
}

fn announce(cx: &Context, node: &Node, blocker: &Blocker) {
    let (reason, message) = (blocker.reason(), blocker.to_string());
    cx.warn(
        node,
        reason,
        format!("The Node cannot be initialized: {message}"),
    );
    // An outage would cost a line for every Node.
    let is_news = cx.nodes.set_blocker(&node.name, Some(reason));
    if is_news && !matches!(blocker, Blocker::LookupFailed { lasting: false, .. }) {
        warn!(reason, cause = message, "cannot initialize the Node");
    }
}
