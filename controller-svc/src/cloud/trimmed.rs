//! Drops what no controller reads of an instance, so that it costs no memory and wakes nobody.

use bulkhead_client::Lookup;
use bulkhead_decisions::model::Answer;
use bulkhead_proto::v1::{Instance, NetworkInterface};

/// Names every field, so that whoever adds one to the contract must decide about it.
pub(super) fn instance(whole: Instance) -> Instance {
    let interface = |whole: NetworkInterface| NetworkInterface {
        id: whole.id,
        forwarding: whole.forwarding,
        delegated_prefixes: whole.delegated_prefixes,
        ip_addresses: Vec::new(),
    };
    Instance {
        id: whole.id,
        provider_id: whole.provider_id,
        addresses: whole.addresses,
        state: whole.state,
        instance_type: whole.instance_type,
        zone: whole.zone,
        region: whole.region,
        labels: whole.labels,
        labels_pending: whole.labels_pending,
        annotations: whole.annotations,
        tags: whole.tags,
        names: whole.names,
        short_names: whole.short_names,
        member: whole.member,
        cluster_tagged: whole.cluster_tagged,
        other_cluster_tagged: whole.other_cluster_tagged,
        network_id: whole.network_id,
        interfaces: whole.interfaces.into_iter().map(interface).collect(),
        capacity_type: whole.capacity_type,
        launched_at: whole.launched_at,
        managed_by: whole.managed_by,
        scope: whole.scope,
        subnet_id: String::new(),
        security_group_ids: Vec::new(),
        image_id: String::new(),
        architecture: String::new(),
        scaling_group: String::new(),
    }
}

pub(super) fn answer(mut lookup: Lookup) -> Answer {
    if let Lookup::Found(found) = &mut lookup {
        found.instance = instance(std::mem::take(&mut found.instance));
    }
    lookup.into()
}
