//! Where the cluster is: its region, compartment and realm, and so the addresses of the services.

use bulkhead_provider_core::cloud::config::ConfigError;
use reqwest::Url;

use crate::{
    config::{Identity, Settings},
    metadata::{Metadata, Whereabouts},
    regions,
};

#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) region: String,
    /// Every spelling of the region that an instance's OCID may use.
    pub(crate) spellings: Vec<String>,
    pub(crate) compartment: String,
    /// The realm's domain.
    domain: Option<String>,
}

impl Place {
    /// Asks the metadata service only for what the settings cannot say.
    pub(crate) async fn find(settings: &Settings) -> Result<Self, ConfigError> {
        let given = Self::of(settings, Whereabouts::default());
        let need = match (&settings.identity, given) {
            (Identity::Instance, _) => {
                "with useInstancePrincipals the metadata service decides the region. Let the \
                 provider reach it, or use an API key"
            }
            (_, Some(place)) if place.domain.is_some() || settings.endpoint.is_some() => {
                return Ok(place);
            }
            (_, Some(_)) => {
                "the compartment's realm is not known. Set OCI_DEFAULT_REALM to its domain"
            }
            (_, None) => "no region or no compartment is set. Set auth.region and compartment",
        };
        let failed = |why: &str| ConfigError(format!("{why}, and {need}"));
        let own = Metadata::new(&settings.metadata_url)?.whereabouts().await;
        let place = Self::of(settings, own.map_err(|error| failed(&error.message))?)
            .ok_or_else(|| failed("the metadata service names no region or no compartment"))?;
        if let Some(stale) = settings
            .ignored_region
            .as_ref()
            .filter(|it| **it != place.region)
        {
            tracing::warn!(
                configured = stale,
                region = place.region,
                "auth.region is ignored: with useInstancePrincipals the metadata service decides \
                 the region. Remove it"
            );
        }
        Ok(place)
    }

    fn of(settings: &Settings, own: Whereabouts) -> Option<Self> {
        let info = own.region_info.unwrap_or_default();
        let own_name = own.canonical_region_name.or(own.region.clone());
        let own_region = own_name.and_then(|name| regions::full_name(&name).ok());
        let region = settings.region.as_ref().map(|it| it.value.clone());
        let region = region.or(own_region.clone())?;
        let compartment = settings.compartment.as_ref().map(|it| it.value.clone());
        let compartment = compartment.or(own.compartment_id.clone())?;

        let mut keys = vec![
            regions::key_of(&region).map(str::to_owned),
            settings.region_key.clone(),
        ];
        if own_region.as_ref() == Some(&region) {
            keys.extend([own.region, info.region_key]);
        }
        let mut spellings = vec![region.clone()];
        for key in keys
            .into_iter()
            .flatten()
            .map(|key| key.to_ascii_lowercase())
        {
            // Another region's instances would pass for ours, and read as absent.
            let is_anothers = regions::full_name(&key).is_ok_and(|name| name != region);
            if !is_anothers && !spellings.contains(&key) {
                spellings.push(key);
            }
        }

        let is_own_realm = info.realm_key.as_deref() == regions::realm(&compartment);
        let own_domain = info.realm_domain_component.filter(|_| is_own_realm);
        let domain = regions::realm_domain(&compartment)
            .or(own_domain.and_then(|it| regions::domain(&it).ok()))
            .or(settings.default_realm.clone());
        Some(Self {
            region,
            spellings,
            compartment,
            domain,
        })
    }

    /// `given` is the service's address, if the settings have one.
    pub(crate) fn url(
        &self,
        service: &str,
        given: Option<&String>,
        path: &str,
    ) -> Result<Url, ConfigError> {
        let Self {
            region,
            compartment,
            ..
        } = self;
        let public = (self.domain.as_ref()).map(|it| format!("https://{service}.{region}.{it}"));
        let url = (given.cloned().or(public)).and_then(|base| format!("{base}{path}").parse().ok());
        url.ok_or_else(|| {
            ConfigError(format!(
                "the realm of {compartment:?} is not known; set OCI_DEFAULT_REALM to its domain"
            ))
        })
    }
}
