//! What a cloud must supply for its instances to be terminated and tagged.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bulkhead_proto::v1::Instance;

pub use super::targets::Targets;
use crate::cloud::{Action, CloudError, Ticket};

/// Tells whether its owner lets Bulkhead terminate the instance. A policy may demand the same.
pub fn is_opted_in(instance: &Instance) -> bool {
    let opt_in = instance.tags.get("bulkhead.internal/terminate-on-delete");
    instance.cluster_tagged && opt_in.is_some_and(|value| value == "true")
}

/// Tags by key.
pub type Tags = BTreeMap<String, String>;

/// One thing to do to instances. Its tags are never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceChange {
    Terminate,
    SetTags(Tags),
    /// Each only where it has the given value.
    RemoveTags(Tags),
}

#[derive(Clone, Debug)]
pub enum WriteError {
    /// It would go no better with fewer instances, so the batch is not split.
    Request(CloudError),
    /// Some instance is to blame, and the others may succeed without it. If the message holds
    /// IDs of the batch, those are the ones.
    Instance(CloudError),
}

impl From<CloudError> for WriteError {
    fn from(error: CloudError) -> Self {
        Self::Request(error)
    }
}

/// It translates and nothing else: the guards, batching and the audit log are the core's.
#[async_trait]
pub trait InstanceWrites: Send + Sync {
    /// The most instances that one [`write`](Self::write) of this kind takes.
    fn batch_limit(&self, change: &InstanceChange) -> usize;

    /// The resource bucket, if each instance of a request costs a token of one. A request is
    /// then cut to the tokens at hand.
    fn resource_bucket(&self, _change: &InstanceChange) -> Option<Action> {
        None
    }

    /// Says why this tag may be neither set nor removed: the cloud would refuse it, or it
    /// decides which cluster an instance belongs to.
    fn check_tag(&self, key: &str, value: &str) -> Result<(), String>;

    /// Says why one instance could not carry all of these tags.
    fn check_room(&self, tags: &Tags) -> Result<(), String>;

    /// Must be safe to repeat. Call [`Targets::ids`] inside the closure of the [`Ticket::send`]
    /// that makes the change, so that an instance that has dropped out is not sent.
    async fn write(
        &self,
        ticket: &Ticket,
        change: &InstanceChange,
        targets: &Targets<'_>,
    ) -> Result<(), WriteError>;
}
