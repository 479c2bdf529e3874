//! Sends one change for many instances, so that a bad instance fails only itself.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::cloud::targets::{Targets, WriteTarget};
use crate::cloud::writes::{InstanceChange, InstanceWrites, WriteError};
use crate::cloud::{CloudError, Ticket};

/// Why the change failed, by instance ID.
pub(super) type Failures = BTreeMap<String, CloudError>;

pub(super) async fn send(
    cloud: &dyn InstanceWrites,
    ticket: &Ticket,
    change: &InstanceChange,
    targets: &[&WriteTarget],
) -> Failures {
    let ids = BTreeSet::from_iter(targets.iter().map(|target| target.id.as_str()));
    let ids = Vec::from_iter(ids);
    let batches = ids
        .chunks(cloud.batch_limit(change).max(1))
        .map(|batch| send_batch(cloud, ticket, change, targets, batch.to_vec()));
    join_all(batches).await.into_iter().flatten().collect()
}

/// Parts go one after another: a failure never becomes a burst of requests.
async fn send_batch(
    cloud: &dyn InstanceWrites,
    ticket: &Ticket,
    change: &InstanceChange,
    targets: &[&WriteTarget],
    batch: Vec<&str>,
) -> Failures {
    let mut failures = Failures::new();
    let mut fail = |ids: &[&str], error: &CloudError| {
        failures.extend(ids.iter().map(|id| ((*id).to_owned(), error.clone())));
    };
    let mut parts = vec![batch];
    let mut first_failure = true;
    while let Some(part) = parts.pop() {
        let in_part = |target: &&WriteTarget| part.contains(&target.id.as_str());
        let targets = Targets(targets.iter().copied().filter(in_part).collect());
        match cloud.write(ticket, change, &targets).await {
            Ok(()) => {}
            Err(WriteError::Request(error)) => {
                fail(&part, &error);
                fail(&parts.concat(), &error);
                break;
            }
            Err(WriteError::Instance(error)) => {
                let (blamed, mut rest) = blame(part, &error.message);
                fail(&blamed, &error);
                // Usually one instance is at fault. If more are, halving keeps the same IDs
                // from being sent, and paid for, over and over.
                if blamed.is_empty() || !first_failure {
                    parts.push(rest.split_off(rest.len() / 2));
                }
                parts.push(rest);
                parts.retain(|part| !part.is_empty());
                first_failure = false;
            }
        }
    }
    failures
}

/// Parts the IDs that the cloud's message names from the others.
fn blame<'a>(ids: Vec<&'a str>, message: &str) -> (Vec<&'a str>, Vec<&'a str>) {
    if ids.len() == 1 {
        return (ids, Vec::new());
    }
    ids.into_iter().partition(|id| {
        // One ID may be the start of another.
        message.match_indices(id).any(|(at, _)| {
            !message[at + id.len()..].starts_with(|next: char| next.is_ascii_alphanumeric())
        })
    })
}
