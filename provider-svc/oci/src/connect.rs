//! Start-up: builds the client and the cloud, and settles the VCN.

use std::sync::Arc;

use bulkhead_proto::v1::Capability;
use bulkhead_provider_core::cloud::{Cloud, Profile, Ticket, config::ConfigError};

use crate::{
    actions::{GET_INSTANCE, READ_NETWORK},
    api::{Api, needs_policy},
    auth::{Auth, InstancePrincipal, Workload},
    config::{Identity, Settings},
    families::Families,
    http::client_for,
    instance::Translator,
    metadata::Metadata,
    naming::naming,
    oci::Oci,
    place::Place,
    tags,
};

/// With an API key, it calls nothing if the settings give the region, the compartment and the VCN.
pub async fn connect(settings: Settings, ticket: &Ticket) -> Result<Arc<dyn Cloud>, ConfigError> {
    let place = Place::find(&settings).await?;
    let api = api(&settings, &place)?;
    let mut compartments = vec![place.compartment.clone()];
    let additional = settings.additional_compartments.iter();
    compartments.extend(additional.filter(|id| **id != place.compartment).cloned());
    let mut oci = Oci {
        api,
        profile: profile(&settings, place),
        compartments,
        translator: Translator {
            cluster_key: (settings.cluster_id.as_ref()).map(|id| tags::cluster_key(&id.value)),
            ipv6_cluster: settings.ipv6_cluster,
            families: Families(settings.families),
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

fn api(settings: &Settings, place: &Place) -> Result<Api, ConfigError> {
    let endpoint = settings.endpoint.as_ref();
    let base = place.url("iaas", endpoint, "")?;
    let mut urls = vec![base.clone()];
    let mut principal = || {
        let given = settings.token_endpoint.as_ref().or(endpoint);
        let mut home = place.clone();
        home.region = settings.token_region.clone().unwrap_or(home.region);
        let token_url = home.url("auth", given, "/v1/x509")?;
        urls.push(token_url.clone());
        let metadata = Metadata::new(&settings.metadata_url);
        metadata.map(|metadata| InstancePrincipal::new(metadata, token_url))
    };
    let auth = match &settings.identity {
        Identity::User { signer, .. } => Auth::ApiKey(signer.clone()),
        Identity::Instance => Auth::Instance(Box::new(principal()?)),
        Identity::Workload(exchange) => {
            let instance = exchange.client.is_none().then(principal).transpose()?;
            urls.extend(exchange.url.parse().ok());
            Auth::Workload(Box::new(Workload::new(exchange.clone(), instance)))
        }
    };
    let mut http = client_for(&urls);
    if let Some(authorities) = &settings.authorities {
        http = http.tls_certs_only(authorities.clone());
    }
    let http = http.build().map_err(|error| {
        ConfigError(format!(
            "cannot set up TLS ({error}); install the system's CA certificates, or correct \
             OCI_DEFAULT_CERTS_PATH or SSL_CERT_FILE"
        ))
    })?;
    Ok(Api {
        http,
        base,
        auth,
        instance_pages: Default::default(),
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
        naming: naming(place.spellings),
        lookup_action: GET_INSTANCE,
        lookup_batch: 1,
        late_labels_batch: 1,
    }
}
