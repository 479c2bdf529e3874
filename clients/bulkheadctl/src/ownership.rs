//! Which of the cloud's load balancers have a Service. One is called an orphan only on a whole
//! list of the right cluster's Services that was read after it was seen.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::ensure;
use bulkhead_client::{Client, Error};
use bulkhead_decisions::model::LOAD_BALANCER_FINALIZER;
use bulkhead_proto::v1::{
    ListInstancesRequest, ListLoadBalancersRequest, LoadBalancer, LoadBalancerAddress,
};
use serde_json::Value;

use crate::{cluster::Cluster, output::items};

/// The most that one request may name.
const MOST_UIDS: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    InUse,
    Orphan,
    /// No Service is known for it, and its tags could not be read.
    Unidentified,
    /// The Services are not known.
    Unknown,
}

pub struct Owned {
    /// Its `service` is from the cluster, where a Service has its UID.
    pub balancer: LoadBalancer,
    pub standing: Standing,
}

pub struct Ownership {
    pub all: Vec<Owned>,
    /// Why some are [`Standing::Unknown`].
    pub doubt: Option<String>,
}

impl Ownership {
    pub async fn find(provider: &Client, cluster: &Cluster) -> Result<Self, Error> {
        let services = match cluster.services().await {
            Ok(services) => services,
            Err(why) => return Self::without_services(provider, &why).await,
        };
        let first = judge(list(provider, &services).await?, &services);
        let is_unowned = |it: &Owned| it.standing != Standing::InUse;
        if !first.iter().any(is_unowned) {
            return Ok(Self::sure(first));
        }
        // A Service that is newer than the first list may have its load balancer already.
        let later = async {
            require_same_cluster(provider, cluster).await?;
            cluster.services().await
        };
        let services = match later.await {
            Ok(services) => services,
            Err(why) => return Ok(Self::doubting(first, &why)),
        };
        let suspects = first.iter().filter(|it| is_unowned(it));
        let suspects = HashSet::<_>::from_iter(suspects.map(|it| &it.balancer.name));
        let mut second = judge(list(provider, &services).await?, &services);
        second.retain(|it| !is_unowned(it) || suspects.contains(&it.balancer.name));
        Ok(Self::sure(second))
    }

    pub async fn without_services(provider: &Client, why: &anyhow::Error) -> Result<Self, Error> {
        Ok(Self::doubting(judge(list(provider, &[]).await?, &[]), why))
    }

    fn sure(all: Vec<Owned>) -> Self {
        Self { all, doubt: None }
    }

    fn doubting(mut all: Vec<Owned>, why: &anyhow::Error) -> Self {
        for one in all.iter_mut().filter(|it| it.standing != Standing::InUse) {
            one.standing = Standing::Unknown;
        }
        let doubt = Some(format!("{why:#}"));
        Self { all, doubt }
    }
}

/// Each as its hostname, or else its IP address.
pub fn spelled(addresses: &[LoadBalancerAddress]) -> Vec<&str> {
    let spell = addresses.iter().map(|it| match it.hostname.as_str() {
        "" => it.ip.as_str(),
        hostname => hostname,
    });
    spell.collect()
}

/// With another cluster's kubeconfig, every load balancer would look like an orphan.
async fn require_same_cluster(provider: &Client, cluster: &Cluster) -> anyhow::Result<()> {
    let members = provider.list_all_instances(ListInstancesRequest::default());
    let members = members.await?.instances;
    let tagged = members.iter().filter(|it| it.cluster_tagged);
    let ids = HashSet::<_>::from_iter(tagged.map(|it| it.id.as_str()));
    let nodes = cluster.nodes().await?;
    let mut claimed =
        (nodes.iter()).filter_map(|it| it["spec"]["providerID"].as_str()?.rsplit('/').next());
    ensure!(
        claimed.any(|id| ids.contains(id)),
        "no Node is an instance of the provider's cluster, so the kubeconfig may be another cluster's"
    );
    Ok(())
}

fn uid(service: &Value) -> &str {
    service["metadata"]["uid"].as_str().unwrap_or_default()
}

async fn list(provider: &Client, services: &[Value]) -> Result<Vec<LoadBalancer>, Error> {
    let mut by_name = BTreeMap::<_, LoadBalancer>::new();
    let mut batches = services.chunks(MOST_UIDS);
    let first = batches.next().unwrap_or_default();
    for batch in [first].into_iter().chain(batches) {
        let uids = batch.iter().map(|it| uid(it).to_owned()).collect();
        let listed = provider.list_load_balancers(ListLoadBalancersRequest { uids });
        for one in listed.await?.load_balancers {
            let key = (one.name.clone(), one.kind.clone());
            if by_name.get(&key).is_none_or(|known| known.uid.is_empty()) {
                by_name.insert(key, one);
            }
        }
    }
    Ok(by_name.into_values().collect())
}

fn judge(balancers: Vec<LoadBalancer>, services: &[Value]) -> Vec<Owned> {
    let by_uid = HashMap::<_, _>::from_iter(services.iter().map(|it| (uid(it), it)));
    let owned = balancers.into_iter().map(|mut balancer| {
        let standing = match by_uid.get(&*balancer.uid) {
            Some(service) => {
                let metadata = &service["metadata"];
                let [namespace, name] =
                    ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
                balancer.service = format!("{namespace}/{name}");
                let is_held = items(metadata, "finalizers").any(|it| it == LOAD_BALANCER_FINALIZER);
                match is_held || service["spec"]["type"] == "LoadBalancer" {
                    true => Standing::InUse,
                    false => Standing::Orphan,
                }
            }
            None if balancer.cluster_tagged => Standing::Orphan,
            None => Standing::Unidentified,
        };
        Owned { balancer, standing }
    });
    owned.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_orphan_is_the_clusters_and_no_service_wants_or_holds_it() {
        let services = [
            json!({ "metadata": { "uid": "wants" }, "spec": { "type": "LoadBalancer" } }),
            json!({ "metadata": { "uid": "holds", "finalizers": [LOAD_BALANCER_FINALIZER] } }),
            json!({ "metadata": { "uid": "changed" }, "spec": { "type": "NodePort" } }),
        ];
        for (uid, cluster_tagged, expected) in [
            ("wants", false, Standing::InUse),
            ("holds", true, Standing::InUse),
            ("changed", false, Standing::Orphan),
            ("", true, Standing::Orphan),
            ("", false, Standing::Unidentified),
        ] {
            let balancer = LoadBalancer {
                uid: uid.into(),
                cluster_tagged,
                ..LoadBalancer::default()
            };
            assert_eq!(judge(vec![balancer], &services)[0].standing, expected);
        }
    }
}
