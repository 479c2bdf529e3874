//! Start-up: settles the region, cluster and VPC, and builds the cloud.

use std::sync::Arc;

use aws_sdk_ec2::types::Instance;
use bulkhead_proto::v1::Capability;
use bulkhead_provider_core::cloud::{Cloud, Profile, Ticket, paging::all_pages};
use tracing::warn;

use crate::{
    actions::DESCRIBE_INSTANCES,
    balancing::{Balancers, api::Api},
    config::{
        ConfigError, NO_VPC, Settings, no_cluster_id, no_cluster_id_from_metadata, no_region,
    },
    describe,
    ec2::{Ec2, ZoneIds},
    filter,
    instance::{Translator, present},
    late_labels::TOPOLOGY_BATCH,
    metadata::Metadata,
    naming::naming,
    pages::Pages,
    sdk,
    tags::{ClusterTags, clusters_of},
};

/// Calls nothing if the settings give the region, the cluster ID and the VPC.
pub async fn connect(settings: Settings, ticket: &Ticket) -> Result<Arc<dyn Cloud>, ConfigError> {
    let metadata = Metadata::new(&settings)?;
    let region = match &settings.region {
        Some(given) => given.value.clone(),
        None => metadata.region().await.map_err(|why| no_region(&why))?,
    };
    let (client, v1, v2) = sdk::clients(&settings, &region).await?;
    let pages = Pages::new(client.clone());
    let (cluster_id, vpc_id) = cluster_and_vpc(&settings, &metadata, &pages, ticket).await?;
    let cluster = ClusterTags::new(&cluster_id);
    let api = Api {
        ec2: client.clone(),
        v1,
        v2,
        cluster: cluster.clone(),
        vpc: vpc_id.clone(),
    };
    Ok(Arc::new(Ec2 {
        balancers: Balancers::new(api, settings.balancing),
        client,
        pages,
        route_memory: Default::default(),
        profile: Profile {
            cloud: "aws",
            region: region.clone(),
            cluster_id,
            cluster_tag: cluster.key(),
            network_id: vpc_id,
            tagging_marker_label: "k8s.io/cloud-provider-aws",
            capabilities: vec![
                Capability::Ipv4Routes,
                Capability::Ipv6Routes,
                Capability::Terminate,
                Capability::Tags,
                Capability::DelegatedPrefixes,
                Capability::LoadBalancers,
            ],
            naming: naming(&region),
            lookup_action: DESCRIBE_INSTANCES,
            lookup_batch: filter::MAX_VALUES,
            late_labels_batch: TOPOLOGY_BATCH,
        },
        translator: Translator {
            region,
            cluster: cluster.clone(),
            families: settings.families,
            default_families: settings.default_families,
            topology_types: settings.topology_types,
        },
        cluster,
        route_table_ids: settings.route_table_ids,
        zone_ids: ZoneIds::default(),
    }))
}

/// What is not given is taken from the instance that the provider runs on.
async fn cluster_and_vpc(
    settings: &Settings,
    metadata: &Metadata,
    pages: &Pages,
    ticket: &Ticket,
) -> Result<(String, String), ConfigError> {
    let cluster_id = settings.cluster_id.as_ref().map(|it| it.value.clone());
    let vpc_id = settings.vpc_id.as_ref().map(|it| it.value.clone());
    if let (Some(cluster_id), Some(vpc_id)) = (&cluster_id, &vpc_id) {
        return Ok((cluster_id.clone(), vpc_id.clone()));
    }
    if let Some(cluster_id) = &cluster_id {
        if settings.is_further {
            return Ok((cluster_id.clone(), String::new()));
        }
        // Asks EC2 nothing, so that its outage here keeps no other scope from starting.
        if !settings.further_regions.is_empty()
            && let Ok(vpc_id) = metadata.vpc_id().await
        {
            return Ok((cluster_id.clone(), vpc_id));
        }
    }
    let own_id = match (metadata.instance_id().await, &cluster_id) {
        (Ok(id), _) => id,
        (Err(why), None) => return Err(no_cluster_id_from_metadata(&why)),
        (Err(why), Some(cluster_id)) => {
            // If it is turned off, the settings have warned already.
            if settings.metadata_enabled {
                warn!("the metadata service {why}. For now {NO_VPC}");
            }
            return Ok((cluster_id.clone(), String::new()));
        }
    };
    let own = own_instance(pages, ticket, &own_id).await.map_err(|why| {
        ConfigError(format!(
            "cannot read the cluster ID and VPC from this machine's instance {own_id:?}: {why}. \
             Pass --cluster-id and --vpc-id, so that start-up needs no call"
        ))
    })?;
    let cluster_id = cluster_id.map_or_else(|| sole_cluster(&own_id, &own), Ok)?;
    let vpc_id = vpc_id.or_else(|| present(own.vpc_id()));
    Ok((cluster_id, vpc_id.unwrap_or_default()))
}

async fn own_instance(pages: &Pages, ticket: &Ticket, id: &str) -> Result<Instance, String> {
    let filters = [filter::exactly("instance-id", [id])];
    let found = all_pages(|token| pages.get(ticket, &filters, token)).await;
    let mut found = describe::instances(found.map_err(|error| error.to_string())?);
    let own = found.find(|instance| instance.instance_id() == Some(id));
    own.ok_or_else(|| "EC2 does not show it in this account and region".to_owned())
}

fn sole_cluster(id: &str, instance: &Instance) -> Result<String, ConfigError> {
    let clusters = Vec::from_iter(clusters_of(instance.tags()));
    let problem = match clusters[..] {
        [cluster] => return Ok(cluster.to_owned()),
        [] => "has no kubernetes.io/cluster/<id> tag".to_owned(),
        _ => format!("is tagged for several clusters, {clusters:?}"),
    };
    Err(no_cluster_id(&format!(
        "this machine's instance {id} {problem}"
    )))
}
