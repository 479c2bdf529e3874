//! Turns instances' source/destination check off.

use std::collections::{BTreeMap, HashMap};

use crate::error::Error;
use bulkhead_proto::v1::{EnableForwardingRequest, Instance, WriteResult};
use futures::future::join_all;

use super::{
    eligibility::{check_target, is_off},
    sync::{RECENT, RouteCall},
};
use crate::{
    cloud::CloudError,
    inventory::{Answer, Query, ReadOptions},
};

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
