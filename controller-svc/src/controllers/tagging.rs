//! `tagging`: a pass puts `--tags` on the instances of Nodes, and takes them off those of deleted
//! ones. Each Node that is due its marker label gets a job of its own.

mod history;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::tagging::{Decision, Tagging, Tags},
    flags::Flags,
    model::Node,
};
use parking_lot::Mutex;
use tonic::Code;
use tracing::{info, warn};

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
        info!("--tagging-controller-enable-batching has no effect: tagging is always batched");
    }
    let burst = flags.tagging_controller_burst_limit;
    let rate = flags.tagging_controller_rate_limit;
    let rate = if burst > 0 { rate } else { 0.0 };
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
            Change::Node { old, new } => match new {
                Some(node) => node.is_ours() && !matches!(self.decide(cx, node), Decision::Nothing),
                None => old.as_deref().is_some_and(|node| self.note_departure(node)),
            },
            Change::Instance { old, new } => {
                old.as_ref().map(|it| &it.tags) != new.as_ref().map(|it| &it.tags)
            }
            Change::Around(_)
            | Change::Answered { .. }
            | Change::Service { .. }
            | Change::ServiceWatch => false,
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
        let last_write = node
            .instance_id()
            .map(|id| self.state.lock().tagging.last_write(id));
        let just_tagged = last_write == Some(TagWrite::Accepted);
        self.policy.decide(&cx.view.facts(node), just_tagged)
    }

    /// Whether the Node had an instance.
    fn note_departure(&self, node: &Node) -> bool {
        let departed = &mut self.state.lock().departed;
        if let Some((id, provider_id)) = node.instance_id().zip(node.provider_id.clone())
            && departed.len() < MOST_DEPARTED
        {
            departed.insert(id.to_owned(), provider_id);
        }
        node.is_ours()
    }

    async fn pass(&self, cx: &Context) -> anyhow::Result<Next> {
        tokio::time::sleep(GATHER).await;
        self.state.lock().postponed = false;
        // Each goes ahead whatever became of the other.
        let (tagged, untagged) = (self.tag(cx).await, self.untag(cx).await);
        tagged.and(untagged)?;
        let state = self.state.lock();
        let retries = [state.tagging.next_due(), state.untagging.next_due()];
        let next_pass = if state.postponed { GATHER } else { PERIOD };
        let wait = retries.into_iter().flatten().fold(next_pass, Duration::min);
        Ok(Next::After(wait))
    }

    async fn tag(&self, cx: &Context) -> anyhow::Result<()> {
        // By instance ID, with a Node of each.
        let mut lacking = BTreeMap::new();
        for node in cx.view.nodes.all() {
            match self.policy.decide(&cx.view.facts(&node), false) {
                Decision::Nothing => {}
                Decision::NotOurs(id) => {
                    let message = format!("Instance {id} lacks the cluster's tag");
                    cx.writer.warn(&node, "TaggingFailed", message);
                }
                Decision::Tag(missing) => {
                    self.mark_if_due(cx, &node);
                    let id = node.instance_id().unwrap_or_default().to_owned();
                    lacking.insert(id, (node, missing));
                }
                Decision::Mark(_) => self.mark_if_due(cx, &node),
            }
        }
        for (set, nodes) in self.due_batches(lacking) {
            let provider_ids = nodes.iter().filter_map(|(_, it)| it.provider_id.clone());
            let results = cx
                .writer
                .tag(provider_ids.collect(), set, Tags::new())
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
                    let message = format!("Could not tag instance {id}: {}", error.message);
                    cx.writer.warn(node, "TaggingFailed", message);
                }
            }
        }
        Ok(())
    }

    /// The instances that may be tagged now, by the tags that they lack.
    fn due_batches(
        &self,
        lacking: BTreeMap<String, (Arc<Node>, Tags)>,
    ) -> BTreeMap<Tags, Vec<(String, Arc<Node>)>> {
        let (state, mut batches) = (&mut *self.state.lock(), BTreeMap::<_, Vec<_>>::new());
        state.tagging.retain(|id| lacking.contains_key(id));
        for (id, (node, missing)) in lacking {
            if state.tagging.last_write(&id) == TagWrite::None && self.may_send(state) {
                batches.entry(missing).or_default().push((id, node));
            }
        }
        batches
    }

    fn mark_if_due(&self, cx: &Context, node: &Node) {
        if matches!(self.decide(cx, node), Decision::Mark(_)) {
            cx.wake_node(&node.name);
        }
    }

    async fn untag(&self, cx: &Context) -> anyhow::Result<()> {
        let mut remove = self.policy.tags.clone();
        remove.remove(&cx.view.cloud.identity.cluster_tag);
        let (ids, provider_ids): (Vec<_>, Vec<_>) = self.due_departures(cx).into_iter().unzip();
        if ids.is_empty() || remove.is_empty() {
            return Ok(());
        }
        let results = cx.writer.tag(provider_ids, Tags::new(), remove).await?;
        let state = &mut *self.state.lock();
        for (id, result) in ids.iter().zip(results) {
            if let Some(error) = result.error.filter(|it| it.code != Code::NotFound as i32) {
                if state.untagging.failed(id) < UNTAG_ATTEMPTS {
                    continue;
                }
                warn!(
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
        // While some scope has not been listed, an instance that is missing may be one of its.
        let is_synced = view.instances.is_synced();
        state.postponed |= !is_synced && !state.departed.is_empty();
        state.departed.retain(|id, _| {
            view.instances.get(id).map_or(!is_synced, |found| {
                found.cluster_tagged
                    && !found.is_ending()
                    && view.nodes.rivals(&found, "").is_empty()
            })
        });
        state.untagging.retain(|id| state.departed.contains_key(id));
        let mut due = state.departed.clone();
        due.retain(|id, _| {
            view.instances.get(id).is_some()
                && state.untagging.last_write(id) == TagWrite::None
                && self.may_send(state)
        });
        due
    }

    fn may_send(&self, state: &mut TagState) -> bool {
        let allowed = self.pace.try_take();
        state.postponed |= !allowed;
        allowed
    }
}
