//! `tagging`: a pass puts `--tags` on the instances of Nodes, and takes them off those of deleted
//! ones. Each Node that is due its marker label gets a job of its own.

mod history;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::tagging::{Decision, Tagging, Tags},
    flags::Flags,
    model::{Impact, Node},
};
use bulkhead_proto::v1::{TagInstancesRequest, WriteResult};
use parking_lot::Mutex;
use tonic::Code;

use self::history::{History, TagWrite};
use crate::{
    change::Change,
    context::{Context, Controller, Job},
    pace::Pace,
    runtime::{Next, Tuning},
};

/// Nodes come and go in crowds, and each call costs the cloud a read as well as a write.
const GATHER: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_secs(300);
const UNTAG_ATTEMPTS: u32 = 10;
/// They are pruned only while the cloud can be listed.
const MOST_DEPARTED: usize = 10_000;

pub(super) struct Tagger {
    policy: Arc<Tagging>,
    marker_writes: usize,
    pace: Pace,
    state: Mutex<TagState>,
}

#[derive(Default)]
struct TagState {
    tagging: History,
    untagging: History,
    /// The providerIDs of deleted Nodes whose instances still carry the tags, by instance ID.
    departed: BTreeMap<String, String>,
    /// The rate limit, or an inventory not yet listed, has left work for another pass.
    postponed: bool,
}

pub(super) fn build(policy: Arc<Tagging>, flags: &Flags) -> impl Fn() -> Tagger + use<> {
    let flags = flags.tagging.clone();
    if flags.tagging_controller_enable_batching == Some(false) {
        tracing::info!(
            "--tagging-controller-enable-batching has no effect: tagging is always batched"
        );
    }
    let burst = flags.tagging_controller_burst_limit;
    let rate = if burst > 0 {
        flags.tagging_controller_rate_limit
    } else {
        0.0
    };
    move || Tagger {
        policy: policy.clone(),
        marker_writes: flags.tagging_controller_concurrent_node_syncs.get(),
        pace: Pace::new(rate, burst),
        state: Mutex::default(),
    }
}

#[async_trait]
impl Controller for Tagger {
    type Key = Job;

    fn tuning(&self) -> Tuning {
        Tuning {
            workers: self.marker_writes,
            ..Tuning::default()
        }
    }

    fn notice(&self, cx: &Context, change: &Change) {
        let needs_a_pass = match change {
            Change::Node {
                new: Some(node), ..
            } => node.is_ours() && !matches!(self.decide(cx, node), Decision::Nothing),
            Change::Node { old, .. } => {
                old.as_deref().is_some_and(|node| self.note_departure(node))
            }
            Change::Instance { old, new } => {
                old.as_ref().map(|it| &it.tags) != new.as_ref().map(|it| &it.tags)
            }
            Change::Around(_) | Change::Answered { .. } => false,
            Change::Resumed { .. } => true,
        };
        if needs_a_pass {
            cx.wake(Job::Pass);
        }
    }

    async fn reconcile(&self, cx: &Context, job: &Job) -> anyhow::Result<Next> {
        let Job::Node(name) = job else {
            return self.pass(cx).await;
        };
        if let Some(node) = cx.view.nodes.get(name)
            && let Decision::Mark(wanted) = self.decide(cx, &node)
        {
            cx.writer.update_node(&node, &wanted).await?;
        }
        Ok(Next::Done)
    }
}

impl Tagger {
    fn decide(&self, cx: &Context, node: &Node) -> Decision {
        let last_write = self
            .state
            .lock()
            .tagging
            .last_write(node.instance_id().unwrap_or_default());
        self.policy
            .decide(&cx.view.facts(node), last_write == TagWrite::Accepted)
    }

    /// Whether the Node had an instance.
    fn note_departure(&self, node: &Node) -> bool {
        let departed = &mut self.state.lock().departed;
        let instance = node
            .instance_id()
            .map(str::to_owned)
            .zip(node.provider_id.clone());
        departed.extend(instance.filter(|_| departed.len() < MOST_DEPARTED));
        node.is_ours()
    }

    async fn pass(&self, cx: &Context) -> anyhow::Result<Next> {
        tokio::time::sleep(GATHER).await;
        self.state.lock().postponed = false;
        // Each goes ahead whatever became of the other.
        let (tagged, untagged) = (self.tag(cx).await, self.untag(cx).await);
        tagged.and(untagged)?;
        let state = self.state.lock();
        let due = [
            state.postponed.then_some(GATHER),
            state.tagging.next_due(),
            state.untagging.next_due(),
        ];
        Ok(Next::After(
            due.into_iter().flatten().fold(PERIOD, Duration::min),
        ))
    }

    async fn tag(&self, cx: &Context) -> anyhow::Result<()> {
        // By instance ID, with a Node of each.
        let mut lacking = BTreeMap::new();
        for node in cx.view.nodes.all() {
            match self.policy.decide(&cx.view.facts(&node), false) {
                Decision::Nothing => {}
                Decision::NotOurs(id) => {
                    cx.writer.warn(
                        &node,
                        "TaggingFailed",
                        format!("Instance {id} lacks the cluster's tag"),
                    );
                }
                Decision::Tag(missing) => {
                    self.mark_if_due(cx, &node);
                    lacking.insert(
                        node.instance_id().unwrap_or_default().to_owned(),
                        (node, missing),
                    );
                }
                Decision::Mark(_) => self.mark_if_due(cx, &node),
            }
        }
        let mut batches = BTreeMap::<Tags, Vec<_>>::new();
        self.state
            .lock()
            .tagging
            .retain(|id| lacking.contains_key(id));
        for (id, (node, missing)) in lacking {
            let state = &mut *self.state.lock();
            if state.tagging.last_write(&id) == TagWrite::None && self.may_send(state) {
                batches.entry(missing).or_default().push((id, node));
            }
        }
        for (set_tags, nodes) in batches {
            let provider_ids = nodes
                .iter()
                .filter_map(|(_, node)| node.provider_id.clone())
                .collect();
            let results = send(
                cx,
                TagInstancesRequest {
                    provider_ids,
                    set_tags,
                    ..Default::default()
                },
            )
            .await?;
            for ((id, node), result) in nodes.iter().zip(results) {
                let Some(error) = result.error else {
                    self.state.lock().tagging.succeeded(id);
                    self.mark_if_due(cx, node);
                    continue;
                };
                // A new instance is often invisible for a moment, and an outage is told of once.
                let failures = self.state.lock().tagging.failed(id);
                if error.code == Code::FailedPrecondition as i32 || failures > 5 {
                    cx.writer.warn(
                        node,
                        "TaggingFailed",
                        format!("Could not tag instance {id}: {}", error.message),
                    );
                }
            }
        }
        Ok(())
    }

    fn mark_if_due(&self, cx: &Context, node: &Node) {
        if matches!(self.decide(cx, node), Decision::Mark(_)) {
            cx.wake_node(&node.name);
        }
    }

    async fn untag(&self, cx: &Context) -> anyhow::Result<()> {
        let mut remove_tags = self.policy.tags.clone();
        remove_tags.remove(&cx.view.cloud.identity.cluster_tag);
        let (ids, provider_ids): (Vec<_>, Vec<_>) = self.due_departures(cx).into_iter().unzip();
        if ids.is_empty() || remove_tags.is_empty() {
            return Ok(());
        }
        let results = send(
            cx,
            TagInstancesRequest {
                provider_ids,
                remove_tags,
                ..Default::default()
            },
        )
        .await?;
        let state = &mut *self.state.lock();
        for (id, result) in ids.iter().zip(results) {
            if let Some(error) = result
                .error
                .filter(|error| error.code != Code::NotFound as i32)
            {
                if state.untagging.failed(id) < UNTAG_ATTEMPTS {
                    continue;
                }
                tracing::warn!(
                    instance = id,
                    error = error.message,
                    "gave up removing the tags of a deleted Node"
                );
            }
            state.departed.remove(id);
        }
        Ok(())
    }

    /// Forgets those whose instance is ending, or is another Node's.
    fn due_departures(&self, cx: &Context) -> BTreeMap<String, String> {
        let (view, state) = (&cx.view, &mut *self.state.lock());
        if !view.instances.is_synced() {
            state.postponed |= !state.departed.is_empty();
            return BTreeMap::new();
        }
        state.departed.retain(|id, _| {
            let instance = view
                .instances
                .get(id)
                .filter(|found| found.cluster_tagged && !found.is_ending());
            instance.is_some_and(|found| view.nodes.rivals(&found, "").is_empty())
        });
        state.untagging.retain(|id| state.departed.contains_key(id));
        let mut due = state.departed.clone();
        due.retain(|id, _| {
            state.untagging.last_write(id) == TagWrite::None && self.may_send(state)
        });
        due
    }

    fn may_send(&self, state: &mut TagState) -> bool {
        let allowed = self.pace.try_take();
        state.postponed |= !allowed;
        allowed
    }
}

async fn send(cx: &Context, request: TagInstancesRequest) -> anyhow::Result<Vec<WriteResult>> {
    let change = match &request.set_tags {
        set if set.is_empty() => format!("remove the tags {:?}", request.remove_tags),
        set => format!("set the tags {set:?}"),
    };
    let results = cx.writer.tag(request).await?;
    for result in results.iter().filter(|result| result.changed) {
        cx.writer
            .report(Impact::Change, &result.provider_id, &change);
    }
    Ok(results)
}
