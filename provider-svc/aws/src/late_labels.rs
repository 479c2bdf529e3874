//! The labels that need a request of their own: network topology, and the zone ID where an
//! instance's placement lacks it.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use bulkhead_proto::v1::{Instance, InstanceState};
use bulkhead_provider_core::cloud::{CloudError, Labels, Ticket, paging::all_pages};
use tokio::time::timeout;

use crate::{
    actions::{DESCRIBE_AVAILABILITY_ZONES, DESCRIBE_INSTANCE_TOPOLOGY},
    ec2::Ec2,
    error::cloud_error,
    instance::{ZONE_ID_LABEL, present},
};

/// The most IDs that `DescribeInstanceTopology` takes.
pub(crate) const TOPOLOGY_BATCH: usize = 100;
const LAYER_LABEL: &str = "topology.k8s.aws/network-node-layer-";
/// Until an instance is this old, an empty topology may be EC2 lagging.
const TOPOLOGY_LAG: Duration = Duration::from_secs(300);
/// How long the first read waits for the zones, so that the first Nodes need no later write.
const ZONES_WAIT: Duration = Duration::from_secs(2);

impl Ec2 {
    /// Adds the zone IDs that are known, and marks the instances that have labels to come.
    pub(crate) async fn add_known_labels(&self, ticket: &Ticket, instances: &mut [Instance]) {
        if instances.iter().any(lacks_zone_id) {
            let first_try = || async {
                // After a failure the label is left pending, and that path reports the error.
                let _ = timeout(ZONES_WAIT, self.learn_zones(ticket, instances)).await;
            };
            self.zone_ids.first_try.get_or_init(first_try).await;
        }
        let zone_ids = self.zone_ids.by_name.lock();
        for instance in instances {
            instance.labels_pending = self.translator.has_topology(instance);
            if lacks_zone_id(instance) {
                let known = zone_ids.get(&instance.zone);
                instance.labels_pending |= known.is_none();
                instance.labels.extend(zone_label(known));
            }
        }
    }

    pub(crate) async fn fetch_late_labels(
        &self,
        ticket: &Ticket,
        instances: &[Instance],
    ) -> Result<BTreeMap<String, Labels>, CloudError> {
        self.learn_zones(ticket, instances).await?;
        let placed = instances.iter().filter(|instance| {
            instance.state() == InstanceState::Running && self.translator.has_topology(instance)
        });
        let ids = placed.map(|instance| instance.id.clone()).collect();
        let mut topologies = match self.topologies(ticket, ids).await {
            Err(error) if error.code == "UnsupportedOperation" => None,
            outcome => Some(outcome?),
        };
        let zone_ids = self.zone_ids.by_name.lock();
        let settled = instances.iter().filter_map(|instance| {
            let mut labels = Labels::new();
            if let Some(topologies) = &mut topologies
                && self.translator.has_topology(instance)
            {
                labels = topologies.remove(&instance.id).unwrap_or_default();
                if labels.is_empty() && is_starting(instance) {
                    return None;
                }
            }
            labels.extend(zone_label(zone_ids.get(&instance.zone)));
            Some((instance.id.clone(), labels))
        });
        Ok(settled.collect())
    }

    /// Asks for the zones, unless every one that `instances` need has been asked about.
    async fn learn_zones(&self, ticket: &Ticket, instances: &[Instance]) -> Result<(), CloudError> {
        let zones = &self.zone_ids.by_name;
        let lacking = instances.iter().filter(|instance| lacks_zone_id(instance));
        let mut learnt: HashMap<_, _> = lacking
            .filter(|instance| !zones.lock().contains_key(&instance.zone))
            .map(|instance| (instance.zone.clone(), None))
            .collect();
        if learnt.is_empty() {
            return Ok(());
        }
        let request = self.client.describe_availability_zones();
        let attempt = || async { request.clone().send().await.map_err(cloud_error) };
        let reply = ticket.send(DESCRIBE_AVAILABILITY_ZONES, attempt).await?;
        let listed = reply.availability_zones().iter();
        learnt.extend(
            listed.filter_map(|zone| Some((present(zone.zone_name())?, present(zone.zone_id())))),
        );
        zones.lock().extend(learnt);
        Ok(())
    }

    async fn topologies(
        &self,
        ticket: &Ticket,
        ids: Vec<String>,
    ) -> Result<HashMap<String, Labels>, CloudError> {
        // No IDs would mean every instance.
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let request = self.client.describe_instance_topology();
        let request = &request.set_instance_ids(Some(ids));
        let found = all_pages(|token| async move {
            let attempt = || async {
                let request = request.clone().set_next_token(token.clone());
                request.send().await.map_err(cloud_error)
            };
            let reply = ticket.send(DESCRIBE_INSTANCE_TOPOLOGY, attempt).await?;
            Ok((reply.instances.unwrap_or_default(), reply.next_token))
        });
        let labelled = found.await?.into_iter().filter_map(|topology| {
            let layers = (1..).zip(topology.network_nodes?);
            let labels = layers.map(|(layer, node)| (format!("{LAYER_LABEL}{layer}"), node));
            Some((topology.instance_id?, labels.collect()))
        });
        Ok(labelled.collect())
    }
}

fn lacks_zone_id(instance: &Instance) -> bool {
    !instance.labels.contains_key(ZONE_ID_LABEL)
        && !instance.zone.is_empty()
        && !instance.is_terminated()
}

fn zone_label(known: Option<&Option<String>>) -> Option<(String, String)> {
    Some((ZONE_ID_LABEL.to_owned(), known?.clone()?))
}

fn is_starting(instance: &Instance) -> bool {
    let launched = instance.launched_at.map(SystemTime::try_from);
    instance.state() == InstanceState::Pending
        || matches!(launched, Some(Ok(at)) if at.elapsed().unwrap_or_default() < TOPOLOGY_LAG)
}
