//! Which instances may receive routed traffic.

use bulkhead_proto::v1::Instance;

use crate::error::Error;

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
