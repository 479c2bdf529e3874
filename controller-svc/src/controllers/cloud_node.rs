//! `cloud-node`: gives a joining Node its identity, and keeps every Node's addresses current.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::cloud_node::{Blocker, Decision, decide, family_change},
    flags::Flags,
    model::{Address, Answer, Node},
};
use bulkhead_service_kit::backoff::Backoff;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, histogram::Histogram},
    registry::Registry,
};
use tracing::{info, warn};

use crate::{
    context::{Context, NodeController, NodeNext, PerNode, View},
    metrics::{Blockers, register},
    runtime::Tuning,
};

/// Covers a creation time in whole seconds, and clocks that differ.
const NAME_AGE_MARGIN: Duration = Duration::from_secs(10);

pub(super) struct Initializer {
    workers: usize,
    blockers: Blockers,
    /// By UID: the last correction of a Node's addresses, as what they were and what they became.
    corrections: Mutex<HashMap<String, [Vec<Address>; 2]>>,
    initialized: Counter,
    family_changes: Counter,
    delay: Histogram,
}

pub(super) fn build(
    flags: &Flags,
    blockers: &Blockers,
    registry: &mut Registry,
) -> impl Fn() -> PerNode<Initializer> + use<> {
    let (workers, blockers) = (flags.concurrent_node_syncs.get(), blockers.clone());
    let help = "Nodes whose taint was removed";
    let initialized = register(registry, "nodes_initialized", help, Counter::default());
    let help = "Nodes whose first InternalIP was changed to another IP family";
    let family_changes = register(registry, "address_family_changes", help, Counter::default());
    let delay = Histogram::new([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 256.0, 1024.0]);
    let help = "The age of a Node when its taint was removed";
    let delay = register(registry, "node_initialization_delay_seconds", help, delay);
    move || {
        blockers.lock().clear();
        PerNode(Initializer {
            workers,
            blockers: blockers.clone(),
            corrections: Mutex::default(),
            initialized: initialized.clone(),
            family_changes: family_changes.clone(),
            delay: delay.clone(),
        })
    }
}

#[async_trait]
impl NodeController for Initializer {
    fn tuning(&self) -> Tuning {
        Tuning {
            workers: self.workers,
            retries: Backoff {
                first: Duration::from_millis(200),
                longest: Duration::from_secs(5),
            },
            retries_per_second: 100,
        }
    }

    fn concerns(&self, cx: &Context, node: &Node) -> bool {
        let needs_upkeep = || !matches!(decide(&cx.view.facts(node)), Decision::Nothing);
        !node.is_foreign() && (node.is_uninitialized() || needs_upkeep())
    }

    async fn reconcile(&self, cx: &Context, queued: &Arc<Node>) -> anyhow::Result<NodeNext> {
        let view = &cx.view;
        let rechecked = rechecked(view, queued);
        let answer = match rechecked.clone() {
            _ if !queued.is_uninitialized() => Answer::last_seen(view.instances.of(queued)),
            Some(answer) => answer,
            None => look_up(view, queued).await,
        };
        // A Node that has changed beyond this during the lookup is in the queue again.
        let is_same = |now: &Arc<Node>| {
            (&now.uid, &now.claim) == (&queued.uid, &queued.claim)
                && now.is_uninitialized() == queued.is_uninitialized()
        };
        let Some(node) = view.nodes.get(&queued.name).filter(is_same) else {
            return Ok(NodeNext::Done);
        };
        match decide(&view.facts_with(&node, answer)) {
            Decision::Nothing => {}
            Decision::Wait(blocker) => {
                // The provider's cache may be behind, so only a fresh answer is worth a warning.
                if rechecked.is_some() || matches!(blocker, Blocker::LookupFailed { .. }) {
                    self.announce(cx, &node, &blocker);
                }
                return Ok(NodeNext::Recheck);
            }
            Decision::Initialize(wanted, instance) => {
                let written = cx.writer.assign(&node, &wanted, &instance).await;
                if let Some(reason) = written.as_ref().err().and_then(|error| error.reason()) {
                    self.blockers.lock().insert(node.uid.clone(), reason);
                }
                written?;
                if !cx.writer.is_dry_run() {
                    self.tell_of_family(cx, &node, &wanted);
                    self.blockers.lock().remove(&node.uid);
                    self.initialized.inc();
                    self.delay.observe(node.age((view.clock)()).as_secs_f64());
                    info!(provider_id = wanted.provider_id, "initialized");
                }
            }
            Decision::Maintain(wanted, blocker) => {
                self.maintain(cx, &node, *wanted).await?;
                if let Some(blocker) = blocker {
                    let message = format!("The Node's addresses are not kept current: {blocker}");
                    cx.writer.warn(&node, blocker.reason(), message);
                }
            }
        }
        Ok(NodeNext::Done)
    }

    fn deleted(&self, _: &Context, node: &Node) {
        self.blockers.lock().remove(&node.uid);
        self.corrections.lock().remove(&node.uid);
    }
}

impl Initializer {
    /// Addresses that were corrected once and have come back are left: another write would only
    /// make the Node's address flap.
    async fn maintain(&self, cx: &Context, node: &Node, mut wanted: Node) -> anyhow::Result<()> {
        let correction = [node.addresses.clone(), wanted.addresses.clone()];
        if self.corrections.lock().get(&node.uid) == Some(&correction) {
            let message = "Something put the Node's own addresses back, so they are left as they \
                           are. Run its kubelet with --cloud-provider=external, and register the Node again";
            cx.writer.warn(node, "AddressesOverwritten", message);
            wanted.addresses.clone_from(&node.addresses);
        }
        cx.writer.update_node(node, &wanted).await?;
        if wanted.addresses != node.addresses && !cx.writer.is_dry_run() {
            self.corrections.lock().insert(node.uid.clone(), correction);
            self.tell_of_family(cx, node, &wanted);
        }
        Ok(())
    }

    fn tell_of_family(&self, cx: &Context, node: &Node, wanted: &Node) {
        let Some((old, new)) = family_change(node, wanted) else {
            return;
        };
        let fix = "if that is not meant, correct the provider's IP families (the chart's ipFamily)";
        warn!(%old, %new, "changed the IP family of the Node's first address; {fix}");
        let message =
            format!("The first InternalIP changed from {old} to {new}, of another family; {fix}");
        cx.writer.warn(node, "AddressFamilyChanged", message);
        self.family_changes.inc();
    }

    fn announce(&self, cx: &Context, node: &Node, blocker: &Blocker) {
        let (reason, cause) = (blocker.reason(), blocker.to_string());
        let message = format!("The Node cannot be initialized: {cause}");
        cx.writer.warn(node, reason, message);
        // An outage would cost a line for every Node.
        let is_news = self.blockers.lock().insert(node.uid.clone(), reason) != Some(reason);
        if is_news && !matches!(blocker, Blocker::LookupFailed { lasting: false, .. }) {
            warn!(reason, cause, "cannot initialize the Node");
        }
    }
}

/// The answer of the shared batch, if the Node is in it, or a newer one from the watch.
fn rechecked(view: &View, node: &Node) -> Option<Answer> {
    let answer = view.instances.reading(node)?.answer;
    let watched = node.instance_id().and_then(|id| view.instances.get(id));
    Some(match (answer, watched) {
        (Answer::Found(_) | Answer::Unknown(_), Some(instance)) => Answer::Found(instance),
        (answer, _) => answer,
    })
}

/// A providerID can never be rewritten, and a name made from an IP address gets reused. So the
/// answer for a name must not date from the time of an earlier machine.
async fn look_up(view: &View, node: &Node) -> Answer {
    if node.provider_id.is_some() {
        return view.instances.look_up(node, None).await;
    }
    if !view.nodes.was_deleted_lately(&node.name) {
        let watched_for = view.nodes.current().map(|listing| listing.began.elapsed());
        let max_age =
            (node.age((view.clock)()) + NAME_AGE_MARGIN).min(watched_for.unwrap_or_default());
        let answer = view.instances.look_up(node, Some(max_age)).await;
        if (answer.instance()).is_none_or(|found| view.nodes.claimants(&found.id).is_empty()) {
            return answer;
        }
    }
    view.instances.look_up(node, Some(Duration::ZERO)).await
}
