//! Which instances may receive routed traffic, and turning their source/destination check off.

use std::collections::{BTreeMap, HashMap};

use crate::error::Error;
use bulkhead_proto::v1::{EnableForwardingRequest, Instance, WriteResult};
use futures::future::join_all;

use super::sync::{RECENT, RouteCall};
use crate::{
    cloud::CloudError,
    inventory::{Answer, Query, ReadOptions},
};

pub(super) fn is_another_clusters(instance: &Instance) -> bool {
    instance.other_cluster_tagged && !instance.cluster_tagged
}

/// The cluster's tag is not required: a Node whose instance lacks it still needs its route.
pub(super) fn check_target(instance: &Instance, network_id: &str) -> Result<(), Error> {
    let (id, its_network) = (&instance.id, &instance.network_id);
    let why = if is_another_clusters(instance) {
        format!("{id} is tagged only for another cluster")
    } else if !network_id.is_empty() && !its_network.is_empty() && its_network != network_id {
        format!("{id} is in {its_network}, not in the cluster's network, {network_id}")
    } else {
        return Ok(());
    };
    Err(Error::failed_precondition(why))
}

/// Whether the primary interface still drops traffic that is not its own.
pub(super) fn is_off(instance: &Instance) -> bool {
    (instance.interfaces.first()).is_some_and(|primary| !primary.forwarding)
}

impl RouteCall {
    pub async fn enable_forwarding(&self, request: EnableForwardingRequest) -> Vec<WriteResult> {
        let ids = request.provider_ids;
        let replies = self.read_for_forwarding(&ids).await;
        let network_id = &self.provider.cloud.profile().network_id;
        let checked = replies.into_iter().map(|reply| {
            let instance = reply?.instance;
            check_target(&instance, network_id)?;
            Ok((is_off(&instance) && !instance.is_terminated()).then_some(instance))
        });
        let needs: Vec<Result<_, Error>> = checked.collect();

        let distinct: BTreeMap<_, _> = (needs.iter().flatten().flatten())
            .filter(|_| !request.dry_run)
            .map(|instance| (&instance.id, instance))
            .collect();
        let sent = join_all(distinct.values().map(|instance| self.forward(instance))).await;
        let failures: HashMap<_, _> = (distinct.into_keys().zip(sent))
            .filter_map(|(id, outcome)| Some((id, Error::from(outcome.err()?))))
            .collect();

        let results = ids.into_iter().zip(&needs).map(|(provider_id, need)| {
            let error = match need {
                Ok(need) => need.as_ref().and_then(|target| failures.get(&target.id)),
                Err(error) => Some(error),
            };
            WriteResult {
                provider_id,
                changed: error.is_none() && matches!(need, Ok(Some(_))),
                error: error.cloned().map(Into::into),
            }
        });
        results.collect()
    }

    /// The inventory will do, except for instances that it says need a write.
    async fn read_for_forwarding(&self, ids: &[String]) -> Vec<Result<Answer, Error>> {
        let (inventory, caller) = (&self.provider.inventory, self.requester.caller());
        let query = |id: &String| Query::ProviderId(id.clone());
        let queries = ids.iter().map(query).collect();
        let mut replies = (inventory.get_many(queries, ReadOptions::default(), &caller)).await;
        let (queries, doubtful): (Vec<_>, Vec<_>) = (ids.iter().zip(&mut replies))
            .filter(|(_, reply)| reply.as_ref().is_ok_and(|found| is_off(&found.instance)))
            .map(|(id, reply)| (query(id), reply))
            .unzip();
        let recent = inventory.get_many(queries, RECENT, &caller).await;
        for (reply, recent) in doubtful.into_iter().zip(recent) {
            *reply = recent;
        }
        replies
    }

    pub async fn forward(&self, instance: &Instance) -> Result<(), CloudError> {
        let outcome = self
            .routing()?
            .enable_forwarding(&self.ticket, instance)
            .await;
        if outcome.is_ok() {
            self.provider.inventory.invalidate(&instance.id);
        }
        let error = outcome.clone().err().map(Into::into);
        self.audit("enable forwarding", &instance.id, error.as_ref(), false);
        outcome
    }
}
