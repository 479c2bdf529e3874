//! Start-up: settles the region, compartment and VCN, and builds the cloud.

use std::sync::Arc;

use bulkhead_proto::v1::Capability;
use bulkhead_provider_core::cloud::{Cloud, Profile, Ticket, config::ConfigError};
use reqwest::Url;

use crate::{
    actions::{GET_INSTANCE, READ_NETWORK},
    api::{Api, needs_policy},
    auth::{Auth, InstancePrincipal},
    config::{Identity, Settings},
    http::client_for,
    instance::Translator,
    metadata::Metadata,
    naming::naming,
    oci::Oci,
    regions, tags,
};

struct Place {
    region: String,
    region_key: Option<String>,
    compartment: String,
}

/// Calls nothing if the settings give the region, the compartment and the VCN.
pub async fn connect(settings: Settings, ticket: &Ticket) -> Result<Arc<dyn Cloud>, ConfigError> {
    let place = place(&settings).await?;
    let base = service_url(&settings, &place, "iaas", "")?;
    let auth = match &settings.identity {
        Identity::User { signer, .. } => Auth::ApiKey(signer.clone()),
        Identity::Instance { metadata_url } => {
            let token_url = service_url(&settings, &place, "auth", "/v1/x509")?;
            let principal = InstancePrincipal::new(Metadata::new(metadata_url)?, token_url);
            Auth::Instance(Box::new(principal))
        }
    };
    let http = client_for(&base).build().map_err(|error| {
        ConfigError(format!(
            "cannot set up TLS ({error}); install the system's CA certificates"
        ))
    })?;
    let mut compartments = vec![place.compartment.clone()];
    let additional = settings.additional_compartments.iter();
    compartments.extend(additional.filter(|id| **id != place.compartment).cloned());
    let mut oci = Oci {
        api: Api { http, base, auth },
        profile: profile(&settings, place),
        compartments,
        translator: Translator {
            cluster_key: (settings.cluster_id.as_ref()).map(|id| tags::cluster_key(&id.value)),
            ipv6_cluster: settings.ipv6_cluster,
        },
        route_table_ids: settings.route_table_ids,
        listing: Default::default(),
        last_seen: Default::default(),
        vnics: Default::default(),
        subnet_vcns: Default::default(),
        vcn_ranges: Default::default(),
        private_ips: Default::default(),
        listed_ids: Default::default(),
        outside_vcn: Default::default(),
    };
    if let Some(subnet) = settings.vcn_subnet {
        oci.profile.network_id = oci.vcn_of(ticket, &subnet).await.map_err(|error| {
            let error = needs_policy(error, READ_NETWORK, &subnet);
            ConfigError(format!(
                "cannot find the VCN of loadBalancer.subnet1: {error}. Set vcn"
            ))
        })?;
    }
    Ok(Arc::new(oci))
}

/// An instance principal takes what is not given from the instance that it runs on.
async fn place(settings: &Settings) -> Result<Place, ConfigError> {
    let mut region = settings.region.as_ref().map(|it| it.value.clone());
    let mut compartment = settings.compartment.as_ref().map(|it| it.value.clone());
    let mut region_key = settings.region_key.clone();
    let missing = |why: String| {
        ConfigError(format!(
            "no region or no compartment is set, and {why}. Set auth.region and compartment"
        ))
    };
    if let Identity::Instance { metadata_url } = &settings.identity
        && (region.is_none() || compartment.is_none())
    {
        let own = Metadata::new(metadata_url)?.whereabouts().await;
        let own = own.map_err(|error| missing(error.message))?;
        compartment = compartment.or(own.compartment_id);
        if region.is_none() {
            let name = own.canonical_region_name.or(own.region.clone());
            region = name.and_then(|name| regions::full_name(&name).ok());
            region_key = region_key.or(own.region);
        }
    }
    let (region, compartment) = (region.zip(compartment))
        .ok_or_else(|| missing("the metadata service did not give them".to_owned()))?;
    Ok(Place {
        region,
        region_key,
        compartment,
    })
}

fn service_url(
    settings: &Settings,
    place: &Place,
    service: &str,
    path: &str,
) -> Result<Url, ConfigError> {
    let Place {
        region,
        compartment,
        ..
    } = place;
    let public = || {
        Some(format!(
            "https://{service}.{region}.{}",
            regions::realm_domain(compartment)?
        ))
    };
    let base = settings.endpoint.clone().or_else(public);
    let url = base.and_then(|base| format!("{base}{path}").parse().ok());
    url.ok_or_else(|| {
        ConfigError(format!(
            "the realm of {compartment:?} is not known; pass --cloud-endpoint"
        ))
    })
}

fn profile(settings: &Settings, place: Place) -> Profile {
    let cluster_id = settings.cluster_id.as_ref().map(|it| it.value.clone());
    let mut capabilities = Vec::new();
    if !settings.route_table_ids.is_empty() {
        capabilities.push(Capability::Ipv4Routes);
    }
    if cluster_id.is_some() {
        capabilities.extend([Capability::Terminate, Capability::Tags]);
    }
    let mut spellings = vec![place.region.clone()];
    spellings.extend(regions::key_of(&place.region).map(str::to_owned));
    spellings.extend(place.region_key.filter(|key| !spellings.contains(key)));
    Profile {
        cloud: "oci",
        region: place.region,
        cluster_tag: cluster_id
            .as_deref()
            .map(tags::cluster_key)
            .unwrap_or_default(),
        cluster_id: cluster_id.unwrap_or_default(),
        network_id: (settings.vcn.as_ref().map(|it| it.value.clone())).unwrap_or_default(),
        tagging_marker_label: "bulkhead.internal/tags",
        capabilities,
        naming: naming(spellings),
        lookup_action: GET_INSTANCE,
        lookup_batch: 1,
        late_labels_batch: 1,
    }
}
