//! The question about a Node's machine, and the provider's answer.

use std::sync::Arc;

use bulkhead_client::Lookup;
use bulkhead_proto::v1::{Instance, InstanceQuery};
use tonic::Status;

use super::Node;

#[derive(Clone, Debug)]
pub enum Answer {
    Found(Arc<Instance>),
    Absent,
    Unknown(Status),
}

impl Answer {
    /// What the mirror of the inventory says. That it lacks an instance is no proof of absence.
    pub fn last_seen(instance: Option<Arc<Instance>>) -> Self {
        let unseen = || Self::Unknown(Status::unavailable("the inventory does not hold it"));
        instance.map_or_else(unseen, Self::Found)
    }

    pub fn instance(&self) -> Option<&Arc<Instance>> {
        match self {
            Self::Found(instance) => Some(instance),
            Self::Absent | Self::Unknown(_) => None,
        }
    }

    /// A dying instance loses its names and addresses, which is no reason to change a Node.
    pub fn live_instance(&self) -> Option<&Arc<Instance>> {
        self.instance().filter(|instance| !instance.is_ending())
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

/// Whether a Node that is matched against the inventory by name may be taken for this instance.
pub fn is_live_member(instance: &Instance) -> bool {
    instance.member && !instance.is_terminated()
}

pub fn query_for(node: &Node) -> InstanceQuery {
    let mut query = InstanceQuery::default();
    match &node.provider_id {
        Some(provider_id) => query.provider_id.clone_from(provider_id),
        None => query.node_name = node.name.to_string(),
    }
    query
}
