//! What the provider says about the machines: a mirror of its inventory, and fresh reads.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use bulkhead_client::Client;
use bulkhead_decisions::model::{Answer, Class, Cloud, Node, query_for};
use bulkhead_proto::v1::{BatchGetInstancesRequest, GetInstanceRequest, Instance, Priority};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    mirror::Mirror,
    recheck::{Reading, Rechecks},
    trimmed,
};
use crate::{
    change::Subscriber,
    cluster::{Clock, Nodes},
    signal::Signal,
};

/// Only a leader has one: a watcher makes its provider list the cloud.
pub(crate) struct Instances {
    pub rechecks: Rechecks,
    pub(super) mirror: Mirror,
    pub(super) provider: Client,
    cloud: Arc<Cloud>,
    pub(super) nodes: Arc<Nodes>,
    pub(super) subscriber: Subscriber,
    /// The mirror has held a whole snapshot.
    pub(super) synced: Signal<bool>,
    /// Every Node's instance has been asked for once.
    pub(super) refreshed: Signal<bool>,
    /// By UID: why a Node's latest question, whoever asked it, got no answer.
    unanswered: Mutex<HashMap<String, String>>,
}

impl Instances {
    pub fn new(
        provider: Client,
        cloud: Arc<Cloud>,
        nodes: Arc<Nodes>,
        monitor_period: Duration,
        clock: Clock,
        subscriber: Subscriber,
    ) -> Arc<Self> {
        Arc::new(Self {
            rechecks: Rechecks::new(monitor_period, clock),
            mirror: Mirror::new(subscriber.clone()),
            provider,
            cloud,
            nodes,
            subscriber,
            synced: Signal::default(),
            refreshed: Signal::default(),
            unanswered: Mutex::default(),
        })
    }

    /// The Node's instance as last seen: the one it claims, or the only live one with its name.
    /// `None` is no proof of absence.
    pub fn of(&self, node: &Node) -> Option<Arc<Instance>> {
        match &node.class {
            Class::Ours => self.get(node.claim.as_ref()?),
            Class::Joining | Class::Unclaimed => self.mirror.only_one_named(&node.name),
            Class::Foreign(_) => None,
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Instance>> {
        self.mirror.get(id)
    }

    /// Requests a second of the slowest of the provider's budgets for which anything waits.
    pub async fn pace_of_backlog(&self) -> Option<f64> {
        let budgets = self.provider.get_status().await.ok()?.budgets.into_iter();
        let short = budgets.filter(|budget| budget.waiting > 0 && budget.rate > 0.0);
        short.map(|budget| budget.rate).min_by(f64::total_cmp)
    }

    /// Whether the mirror has held a whole snapshot.
    pub fn is_synced(&self) -> bool {
        self.synced.get()
    }

    /// Whether the provider's inventory is empty, as it is in the wrong account.
    pub fn shows_none(&self) -> bool {
        self.is_synced() && !self.mirror.has_any_watched()
    }

    /// The latest answer for a Node that some controller is having rechecked.
    pub fn reading(&self, node: &Node) -> Option<Reading> {
        self.rechecks.reading(node)
    }

    /// The Nodes in groups to ask about apart, since a call takes as long as its slowest scope.
    pub(super) fn by_scope(&self, nodes: Vec<Arc<Node>>) -> Vec<Vec<Arc<Node>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            let mut scopes = self.cloud.scopes_of(&node);
            if scopes.len() > 1
                && let Some(instance) = node.instance_id().and_then(|id| self.get(id))
            {
                scopes = vec![instance.scope.clone()];
            }
            groups.entry(scopes).or_default().push(node);
        }
        groups.into_values().collect()
    }

    /// One reading for each Node, in order.
    pub async fn read_afresh(&self, nodes: &[Arc<Node>]) -> Vec<Reading> {
        let asked_at = Instant::now();
        let answers = self.read(nodes, Duration::ZERO).await.into_iter();
        answers.map(|answer| Reading { answer, asked_at }).collect()
    }

    pub(super) async fn read(&self, nodes: &[Arc<Node>], max_age: Duration) -> Vec<Answer> {
        let asked_at = Instant::now();
        let priority = match nodes.iter().any(|node| node.is_uninitialized()) {
            true => Priority::Joining,
            false => Priority::Unspecified,
        };
        let request = BatchGetInstancesRequest {
            queries: nodes.iter().map(|node| query_for(node)).collect(),
            max_age: max_age.try_into().ok(),
            allow_stale: false,
            priority: priority.into(),
        };
        let lookups = self.provider.batch_get_instances(request).await;
        let answers: Vec<_> = lookups.into_iter().map(trimmed::answer).collect();
        for (node, answer) in nodes.iter().zip(&answers) {
            self.remember(node, answer, asked_at);
        }
        answers
    }

    /// Asks about one joining Node, in a call of its own, which puts the provider into its trace.
    pub async fn look_up(&self, node: &Node, max_age: Option<Duration>) -> Answer {
        let (query, asked_at) = (query_for(node), Instant::now());
        let request = GetInstanceRequest {
            provider_id: query.provider_id,
            node_name: query.node_name,
            max_age: max_age.and_then(|age| age.try_into().ok()),
            allow_stale: false,
            priority: Priority::Joining.into(),
            ..GetInstanceRequest::default()
        };
        let answer = trimmed::answer(self.provider.get_instance(request).await);
        self.remember(node, &answer, asked_at);
        answer
    }

    /// Puts the answer to a call made at `asked_at` into the mirror, ahead of the watch.
    fn remember(&self, node: &Node, answer: &Answer, asked_at: Instant) {
        match (answer, node.instance_id()) {
            (Answer::Found(instance), _) => self.mirror.put_read(instance, asked_at),
            (Answer::Absent, Some(id)) => self.mirror.remove_unwatched(id),
            (Answer::Absent | Answer::Unknown(_), _) => {}
        }
        let exists = || {
            self.nodes
                .get(&node.name)
                .is_some_and(|it| it.uid == node.uid)
        };
        match answer {
            Answer::Unknown(status) if exists() => {
                let cause = status.message().to_owned();
                self.unanswered.lock().insert(node.uid.clone(), cause)
            }
            _ => self.unanswered.lock().remove(&node.uid),
        };
    }

    pub fn forget(&self, deleted: &Node) {
        self.rechecks.forget(deleted);
        self.unanswered.lock().remove(&deleted.uid);
        if let Some(id) = deleted.instance_id()
            && self.nodes.claimants(id).is_empty()
        {
            self.mirror.remove_unwatched(id);
        }
    }

    /// Everything has been asked about once.
    pub fn is_settled(&self) -> bool {
        self.refreshed.get() && self.rechecks.all_answered()
    }

    pub fn why_unanswered(&self, node: &Node) -> Option<String> {
        self.unanswered.lock().get(&node.uid).cloned()
    }
}
