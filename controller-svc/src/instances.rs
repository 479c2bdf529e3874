//! What the provider says about the machines: a mirror of its inventory, and fresh reads.

mod mirror;
mod recheck;
mod sync;

use std::{sync::Arc, time::Duration};

use bulkhead_client::{Client, Lookup};
use bulkhead_proto::v1::{BatchGetInstancesRequest, Instance, InstanceQuery, Priority};
use tokio::{sync::mpsc::UnboundedSender, task::JoinSet, time::Instant};
use tonic::Status;

use self::{mirror::Mirror, recheck::Rechecks};
use crate::{
    framework::Change,
    node::{Class, Node, store::Nodes},
    service::Service,
};

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Found(Arc<Instance>),
    Absent,
    Unknown(Status),
}

/// An answer from a read of the cloud that began after `asked_at`.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub answer: Answer,
    pub asked_at: Instant,
}

/// Only a leader has one: a watcher makes its provider list the cloud.
pub(crate) struct Instances {
    pub rechecks: Rechecks,
    mirror: Mirror,
    provider: Client,
    nodes: Arc<Nodes>,
    changes: UnboundedSender<Change>,
    sync: sync::Progress,
}

impl Answer {
    pub fn instance(&self) -> Option<&Arc<Instance>> {
        match self {
            Self::Found(instance) => Some(instance),
            Self::Absent | Self::Unknown(_) => None,
        }
    }
}

impl From<Lookup> for Answer {
    fn from(lookup: Lookup) -> Self {
        match lookup {
            Lookup::Found(found) => Self::Found(Arc::new(found.instance)),
            Lookup::Absent => Self::Absent,
            Lookup::Unknown(error) => Self::Unknown(error.into()),
        }
    }
}

impl Instances {
    pub fn start(
        service: &Service,
        changes: UnboundedSender<Change>,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Self> {
        let flags = &service.flags;
        let instances = Arc::new(Self {
            rechecks: Rechecks::new(flags.node_monitor_period),
            mirror: Mirror::new(changes.clone()),
            provider: service.provider.clone(),
            nodes: service.nodes.clone(),
            changes,
            sync: sync::Progress::default(),
        });
        let frequency = flags.node_status_update_frequency;
        tasks.spawn(instances.clone().watch());
        tasks.spawn(instances.clone().refresh_every(frequency));
        tasks.spawn(instances.clone().recheck());
        instances
    }

    /// The Node's instance as last seen: the one it claims, or the only live one with its name.
    /// `None` is no proof of absence.
    pub fn of(&self, node: &Node) -> Option<Arc<Instance>> {
        match &node.class {
            Class::Ours { instance_id } => self.get(instance_id),
            Class::Joining | Class::Unclaimed => self.mirror.only_one_named(&node.name),
            Class::Foreign(_) => None,
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Instance>> {
        self.mirror.get(id)
    }

    /// As the provider's inventory holds it, if the watch has sent it.
    pub fn watched(&self, id: &str) -> Option<Arc<Instance>> {
        self.get(id).filter(|_| self.mirror.is_watched(id))
    }

    /// Whether the mirror has held a whole snapshot.
    pub fn is_synced(&self) -> bool {
        self.sync.has_snapshot()
    }

    /// Whether the provider's inventory is empty, as it is in the wrong account.
    pub fn shows_none(&self) -> bool {
        self.is_synced() && !self.mirror.has_any_watched()
    }

    /// The latest answer for a Node that some controller is having rechecked.
    pub fn reading(&self, node: &Node) -> Option<Reading> {
        self.rechecks.reading(node)
    }

    /// One reading for each Node, in order.
    pub async fn read_afresh(&self, nodes: &[Arc<Node>]) -> Vec<Reading> {
        let asked_at = Instant::now();
        let answers = self.read(nodes, Duration::ZERO).await.into_iter();
        answers.map(|answer| Reading { answer, asked_at }).collect()
    }

    async fn read(&self, nodes: &[Arc<Node>], max_age: Duration) -> Vec<Answer> {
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
        let answers: Vec<_> = lookups.into_iter().map(Answer::from).collect();
        for instance in answers.iter().filter_map(Answer::instance) {
            self.remember(instance, asked_at);
        }
        answers
    }

    /// Puts the answer to a call made at `asked_at` into the mirror, ahead of the watch.
    pub fn remember(&self, instance: &Arc<Instance>, asked_at: Instant) {
        self.mirror.put_read(instance, asked_at);
    }

    pub fn forget(&self, deleted: &Node) {
        self.rechecks.forget(deleted);
        if let Some(id) = deleted.instance_id()
            && self.nodes.claimants(id).is_empty()
        {
            self.mirror.remove_unwatched(id);
        }
    }

    /// Everything has been asked about once.
    pub fn is_settled(&self) -> bool {
        self.sync.has_refreshed() && self.rechecks.all_answered()
    }

    /// How many questions the provider could not answer, a missing snapshot being one.
    pub fn unknowns(&self) -> usize {
        self.rechecks.unknowns() + usize::from(!self.is_synced())
    }
}

pub(crate) fn query_for(node: &Node) -> InstanceQuery {
    match &node.provider_id {
        Some(provider_id) => InstanceQuery {
            provider_id: provider_id.clone(),
            node_name: String::new(),
        },
        None => InstanceQuery {
            provider_id: String::new(),
            node_name: node.name.to_string(),
        },
    }
}
