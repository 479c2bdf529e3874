//! Sends one change for many instances, so that a bad instance fails only itself, and no request
//! waits for more tokens than it must.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;

use crate::cloud::{
    CloudError, ErrorKind, Ticket,
    targets::{Targets, WriteTarget},
    writes::{InstanceChange, InstanceWrites, WriteError},
};

/// After this many denials with no success between them, the policy is taken to deny them all.
const MAX_DENIALS: usize = 8;

/// Makes the ticket for one request.
pub(super) type TicketFor<'a> = dyn Fn(&[Arc<WriteTarget>]) -> Ticket + Sync + 'a;

#[derive(Clone)]
pub(super) enum Unwritten {
    Failed(CloudError),
    /// The tokens at hand did not reach it.
    Deferred,
}

/// The instances that did not get the change, by ID. At least one is not deferred.
pub(super) async fn send(
    cloud: &dyn InstanceWrites,
    ticket_for: &TicketFor<'_>,
    change: &InstanceChange,
    targets: &[Arc<WriteTarget>],
) -> BTreeMap<String, Unwritten> {
    let mut seen = BTreeSet::new();
    let mut ids = Vec::from_iter(targets.iter().map(|target| target.id.as_str()));
    ids.retain(|id| seen.insert(*id));
    let batches = ids
        .chunks(cloud.batch_limit(change).max(1))
        .map(|batch| send_batch(cloud, ticket_for, change, targets, batch.to_vec()));
    join_all(batches).await.into_iter().flatten().collect()
}

/// Parts go one after another: a failure never becomes a burst of requests.
async fn send_batch(
    cloud: &dyn InstanceWrites,
    ticket_for: &TicketFor<'_>,
    change: &InstanceChange,
    targets: &[Arc<WriteTarget>],
    batch: Vec<&str>,
) -> BTreeMap<String, Unwritten> {
    let mut unwritten = BTreeMap::new();
    let mut note = |ids: &[&str], why: Unwritten| {
        unwritten.extend(ids.iter().map(|id| ((*id).to_owned(), why.clone())));
    };
    let mut parts = vec![batch];
    let (mut first_failure, mut denials) = (true, 0);
    while let Some(mut part) = parts.pop() {
        if let Some(bucket) = cloud.resource_bucket(change) {
            let affordable = ticket_for(&[]).tokens_at_hand(bucket, part.len()).max(1);
            note(&part.split_off(affordable), Unwritten::Deferred);
        }
        let mut in_part = targets.to_vec();
        in_part.retain(|target| part.contains(&target.id.as_str()));
        let ticket = ticket_for(&in_part);
        match cloud.write(&ticket, change, &Targets(&in_part)).await {
            Ok(()) => denials = 0,
            Err(WriteError::Instance(error)) if denials < MAX_DENIALS => {
                denials += usize::from(error.kind == ErrorKind::Denied);
                let (blamed, mut rest) = blame(part, &error.message);
                note(&blamed, Unwritten::Failed(error));
                // Usually one instance is at fault. If more are, halving keeps the same IDs
                // from being sent, and paid for, over and over.
                if blamed.is_empty() || !first_failure {
                    parts.push(rest.split_off(rest.len() / 2));
                }
                parts.push(rest);
                parts.retain(|part| !part.is_empty());
                first_failure = false;
            }
            // The other parts may be other callers'.
            Err(WriteError::Request(error)) if error.kind.is_own() => {
                note(&part, Unwritten::Failed(error));
            }
            Err(WriteError::Request(error) | WriteError::Instance(error)) => {
                note(&[part, parts.concat()].concat(), Unwritten::Failed(error));
                break;
            }
        }
    }
    unwritten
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
