//! The load balancers that are, or may be, the cluster's.

use std::collections::BTreeMap;

use bulkhead_proto::v1::LoadBalancer;
use bulkhead_provider_core::cloud::{CloudError, Ticket, balancing::hostname};
use tokio::time::Instant;

use super::{
    actions::v1,
    api::or_empty,
    elb::Elb,
    model::{Front, Kind, Pairs},
    names::{self, SERVICE_TAG, is_for_a_service},
};

/// The most that `DescribeTags` takes.
const TAG_BATCH: usize = 20;

impl Elb {
    pub async fn list(
        &self,
        ticket: &Ticket,
        uids: &[String],
    ) -> Result<Vec<LoadBalancer>, CloudError> {
        let uids = BTreeMap::from_iter(uids.iter().map(|uid| (names::balancer(uid), uid)));
        let now = Instant::now();
        let (_, classics) = self.classics(ticket, now).await?;
        let (_, networks) = self.networks(ticket, now).await?;
        let classics = Vec::from_iter(classics.iter().map(|(name, it)| (name, &it.0.front, "")));
        let networks = networks
            .values()
            .map(|(it, state)| (&it.arn, &it.front, state.as_str()));
        let networks = Vec::from_iter(networks);
        let mut listed = Vec::new();
        for (kind, mut found) in [(Kind::Classic, classics), (Kind::Network, networks)] {
            let is_near = |front: &Front| self.api.vpc.is_empty() || front.vpc == self.api.vpc;
            found.retain(|(_, it, _)| {
                is_for_a_service(&it.name) && (is_near(it) || uids.contains_key(&it.name))
            });
            for batch in found.chunks(TAG_BATCH) {
                let keys = batch.iter().map(|it| it.0.clone()).collect();
                let tags = self.tags(ticket, kind, keys).await?;
                for (key, front, state) in batch {
                    let (tags, uid) = (tags.get(*key), uids.get(&front.name));
                    let cluster_tagged = tags.is_some_and(|it| self.api.cluster.marks_pairs(it));
                    if tags.is_some() && !cluster_tagged && uid.is_none() {
                        continue;
                    }
                    listed.push(LoadBalancer {
                        name: front.name.clone(),
                        kind: format!("{kind:?}").to_lowercase(),
                        uid: uid.map(|uid| uid.to_string()).unwrap_or_default(),
                        service: (tags.and_then(|it| it.get(SERVICE_TAG)).cloned())
                            .unwrap_or_default(),
                        cluster_tagged,
                        addresses: vec![hostname(&front.hostname)],
                        internal: front.internal,
                        state: state.to_string(),
                    });
                }
            }
        }
        Ok(listed)
    }

    /// Empty if they cannot be read, or one of the load balancers has just been deleted.
    async fn tags(
        &self,
        ticket: &Ticket,
        kind: Kind,
        keys: Vec<String>,
    ) -> Result<BTreeMap<String, Pairs>, CloudError> {
        let read = async {
            match kind {
                Kind::Classic => self.api.classic_tags(ticket, keys).await,
                Kind::Network => self.api.network_tags(ticket, keys).await,
            }
        };
        let tags = self.if_allowed(v1::DESCRIBE_TAGS, read).await;
        Ok(or_empty("LoadBalancerNotFound", tags)?.unwrap_or_default())
    }
}
