//! `tagging`: keeps `--tags` on the instance of every Node, and takes them off when it leaves.

mod flags;
mod ledger;

use std::collections::{BTreeMap, HashSet};
use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::ensure;
use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance, TagInstancesRequest, WriteResult};
use futures::{StreamExt, stream};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tonic::Code;

pub(crate) use self::flags::TaggingFlags;
use self::flags::{Tags, marker};
use self::ledger::{Ledger, Standing};
use crate::framework::{
    ClusterController, Context, Explanation, Facts, Next, Registration, Runner, Setup,
};
use crate::gateway::{Impact, WriteError};
use crate::node::Node;

pub(super) const REGISTRATION: Registration = Registration {
    name: "tagging",
    aliases: &[],
    on_by_default: false,
    build,
    explain,
};

/// Nodes come and go in crowds, and each call costs the cloud a read as well as a write.
const GATHER: Duration = Duration::from_millis(500);
const UNTAG_ATTEMPTS: u32 = 10;

struct Tagging {
    tags: Tags,
    marker: String,
    marker_writes: usize,
    waits_for_joining: bool,
    limiter: Option<DefaultDirectRateLimiter>,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    tagging: Ledger,
    untagging: Ledger,
    /// Deleted Nodes whose instances still carry the tags, by instance ID.
    departed: BTreeMap<String, Arc<Node>>,
    /// The rate limit, or an inventory not yet listed, has left work for another pass.
    postponed: bool,
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    let flags = &setup.flags.tagging;
    let tags = flags.tags();
    ensure!(
        !tags.is_empty(),
        "the tagging controller needs --tags=KEY=VALUE,..."
    );
    if flags.tagging_controller_enable_batching == Some(false) {
        tracing::info!(
            "--tagging-controller-enable-batching has no effect: tagging is always batched"
        );
    }
    let period = Duration::try_from_secs_f64(flags.tagging_controller_rate_limit.recip());
    let quota = period.ok().and_then(Quota::with_period);
    let burst = NonZeroU32::new(flags.tagging_controller_burst_limit);
    Ok(Some(Runner::whole_cluster(Tagging {
        marker: marker(&tags),
        tags,
        marker_writes: flags.tagging_controller_concurrent_node_syncs.get(),
        waits_for_joining: setup.is_enabled("cloud-node"),
        limiter: (quota.zip(burst))
            .map(|(quota, burst)| RateLimiter::direct(quota.allow_burst(burst))),
        state: Default::default(),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    let (node, tags) = (facts.node, facts.flags.tagging.tags());
    let Some(instance) = facts.answer.instance().filter(|found| !found.is_ending()) else {
        return Explanation::default();
    };
    if !is_candidate(node) || tags.is_empty() {
        return Explanation::default();
    }
    let missing = missing_tags(&tags, instance);
    if !missing.is_empty() && !instance.cluster_tagged {
        return Explanation::blocked_by(format!(
            "instance {} lacks the cluster's tag",
            instance.id
        ));
    }
    let (label, marker) = (&facts.cloud.identity.tagging_marker_label, marker(&tags));
    let set_tags = (!missing.is_empty()).then(|| format!("set the tags {missing:?}"));
    let set_label = (node.labels.get(label) != Some(&marker))
        .then(|| format!("set the label {label}={marker}"));
    Explanation {
        would: set_tags.into_iter().chain(set_label).collect(),
        blocked_by: None,
    }
}

fn is_candidate(node: &Node) -> bool {
    node.instance_id().is_some() && node.deleted.is_none()
}

fn missing_tags(tags: &Tags, instance: &Instance) -> Tags {
    let mut missing = tags.clone();
    missing.retain(|key, value| instance.tags.get(key) != Some(value));
    missing
}

#[async_trait]
impl ClusterController for Tagging {
    fn needs(&self) -> Option<Capability> {
        Some(Capability::Tags)
    }

    fn period(&self) -> Duration {
        Duration::from_secs(300)
    }

    fn woken_by(&self, old: Option<&Node>, new: Option<&Node>) -> bool {
        let (Some(old), Some(new)) = (old, new) else {
            return old.or(new).is_some_and(|node| node.instance_id().is_some());
        };
        let marked = |node: &Node| node.labels.iter().any(|(_, value)| value == self.marker);
        is_candidate(new) && (!marked(new) || old.class != new.class)
    }

    fn woken_by_instance(&self, old: Option<&Instance>, new: Option<&Instance>) -> bool {
        old.map(|instance| &instance.tags) != new.map(|instance| &instance.tags)
    }

    async fn pass(&self, cx: &Context, deleted: &[Arc<Node>]) -> anyhow::Result<Next> {
        let state = &mut *self.state.lock().await;
        let departures = (deleted.iter())
            .filter_map(|node| Some((node.instance_id()?.to_owned(), node.clone())));
        state.departed.extend(departures);
        state.postponed = false;
        tokio::time::sleep(GATHER).await;

        // Each goes ahead whatever became of the others.
        let tagged = self.tag(cx, state).await;
        let untagged = self.untag(cx, state).await;
        let marked = self.mark(cx, state).await;
        tagged.and(untagged).and(marked)?;

        let postponed = state.postponed.then_some(GATHER);
        let due = [
            postponed,
            state.tagging.next_due(),
            state.untagging.next_due(),
        ];
        Ok(due
            .into_iter()
            .flatten()
            .min()
            .map_or(Next::Done, Next::After))
    }
}

impl Tagging {
    async fn tag(&self, cx: &Context, state: &mut State) -> anyhow::Result<()> {
        let mut lacking = HashSet::new();
        let mut batches = BTreeMap::<Tags, Vec<Arc<Node>>>::new();
        for (node, instance) in candidates(cx) {
            let missing = missing_tags(&self.tags, &instance);
            if missing.is_empty() {
                continue;
            }
            if !instance.cluster_tagged {
                let message = format!("Instance {} lacks the cluster's tag", instance.id);
                cx.warn(&node, "TaggingFailed", message);
            } else if lacking.insert(instance.id.clone())
                && state.tagging.standing(&instance.id) == Standing::Due
                && self.may_send(state)
            {
                batches.entry(missing).or_default().push(node);
            }
        }
        state.tagging.retain(|id| lacking.contains(id));

        for (set_tags, nodes) in batches {
            let request = TagInstancesRequest {
                set_tags,
                ..Default::default()
            };
            for (node, result) in nodes.iter().zip(send(cx, request, &nodes).await?) {
                let id = node.instance_id().unwrap_or_default();
                let Some(error) = result.error else {
                    state.tagging.succeeded(id);
                    continue;
                };
                // A new instance is often invisible for a moment, and an outage is told of once.
                let failures = state.tagging.failed(id);
                if error.code == Code::FailedPrecondition as i32 || failures > 5 {
                    let message = format!("Could not tag instance {id}: {}", error.message);
                    cx.warn(node, "TaggingFailed", message);
                }
            }
        }
        Ok(())
    }

    async fn untag(&self, cx: &Context, state: &mut State) -> anyhow::Result<()> {
        if !state.departed.is_empty() && !cx.instances.is_synced() {
            state.postponed = true;
            return Ok(());
        }
        state.departed.retain(|id, _| {
            let instance = cx.instances.get(id);
            cx.nodes.claimants(id).is_empty()
                && instance.is_some_and(|found| found.cluster_tagged && !found.is_ending())
        });
        state.untagging.retain(|id| state.departed.contains_key(id));
        let due = state
            .departed
            .iter()
            .filter(|(id, _)| state.untagging.standing(id) == Standing::Due);
        let mut nodes = Vec::from_iter(due.map(|(_, node)| node.clone()));
        nodes.retain(|_| self.may_send(state));

        let mut remove_tags = self.tags.clone();
        remove_tags.remove(&cx.cloud().identity.cluster_tag);
        if nodes.is_empty() || remove_tags.is_empty() {
            return Ok(());
        }
        let request = TagInstancesRequest {
            remove_tags,
            ..Default::default()
        };
        for (node, result) in nodes.iter().zip(send(cx, request, &nodes).await?) {
            let id = node.instance_id().unwrap_or_default();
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

    /// Labels the Nodes whose instances have every tag.
    async fn mark(&self, cx: &Context, state: &State) -> anyhow::Result<()> {
        let label = &cx.cloud().identity.tagging_marker_label;
        let unmarked = candidates(cx).filter(|(node, instance)| {
            // Writing to a joining Node would only make its initialisation conflict.
            !(self.waits_for_joining && node.is_uninitialized())
                && node.labels.get(label) != Some(&self.marker)
                && (missing_tags(&self.tags, instance).is_empty()
                    || state.tagging.standing(&instance.id) == Standing::Written)
        });
        let writes = Vec::from_iter(unmarked.map(|(node, _)| self.mark_one(cx, label, node)));
        let outcomes = stream::iter(writes).buffer_unordered(self.marker_writes);
        let outcomes = outcomes.collect::<Vec<_>>().await;
        Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
    }

    async fn mark_one(&self, cx: &Context, label: &str, node: Arc<Node>) -> Result<(), WriteError> {
        let mut wanted = Node::clone(&node);
        wanted.labels.insert(label, &self.marker);
        match cx.update_node(&node, &wanted).await {
            // Whatever changed the Node brings another pass.
            Ok(_) | Err(WriteError::Conflict | WriteError::Gone) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn may_send(&self, state: &mut State) -> bool {
        let allowed = (self.limiter.as_ref()).is_none_or(|limiter| limiter.check().is_ok());
        state.postponed |= !allowed;
        allowed
    }
}

fn candidates(cx: &Context) -> impl Iterator<Item = (Arc<Node>, Arc<Instance>)> {
    let nodes = cx.nodes.all().into_iter().filter(|node| is_candidate(node));
    nodes.filter_map(|node| {
        let instance = cx.instances.of(&node).filter(|found| !found.is_ending())?;
        Some((node, instance))
    })
}

async fn send(
    cx: &Context,
    mut request: TagInstancesRequest,
    nodes: &[Arc<Node>],
) -> anyhow::Result<Vec<WriteResult>> {
    let change = match &request.set_tags {
        set if set.is_empty() => format!("remove the tags {:?}", request.remove_tags),
        set => format!("set the tags {set:?}"),
    };
    let provider_ids = nodes
        .iter()
        .map(|node| node.provider_id.clone().unwrap_or_default());
    request.provider_ids = provider_ids.collect();
    let call = cx.write_cloud(|dry_run| async move {
        let request = TagInstancesRequest { dry_run, ..request };
        Ok(cx.provider.tag_instances(request).await?)
    });
    let results = call.await?.results;
    for result in results.iter().filter(|result| result.changed) {
        cx.report(Impact::Change, &result.provider_id, &change);
    }
    Ok(results)
}
