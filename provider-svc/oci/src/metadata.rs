//! The instance metadata service, which is never asked through a proxy.

use std::time::Duration;

use bulkhead_provider_core::cloud::{CloudError, ErrorKind, config::ConfigError};
use reqwest::{Client, Url};
use serde::Deserialize;

use crate::http::{Reply, client_for, exchange};

pub(crate) const DEFAULT_URL: &str = "http://169.254.169.254/opc/v2";
const DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Metadata {
    http: Client,
    base: String,
}

/// Where the provider's own instance is.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Whereabouts {
    pub(crate) compartment_id: Option<String>,
    pub(crate) canonical_region_name: Option<String>,
    /// The key in the oldest regions, and the full name in others.
    pub(crate) region: Option<String>,
    pub(crate) region_info: Option<RegionInfo>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RegionInfo {
    pub(crate) realm_key: Option<String>,
    pub(crate) realm_domain_component: Option<String>,
    pub(crate) region_key: Option<String>,
}

impl Metadata {
    pub(crate) fn new(base: &str) -> Result<Self, ConfigError> {
        let failed = |error: String| ConfigError(format!("OCI_METADATA_BASE_URL: {error}"));
        let url = Url::parse(base).map_err(|error| failed(error.to_string()))?;
        let http = client_for(&[url]).no_proxy().timeout(DEADLINE).build();
        Ok(Self {
            http: http.map_err(|error| failed(error.to_string()))?,
            base: base.to_owned(),
        })
    }

    pub(crate) async fn whereabouts(&self) -> Result<Whereabouts, CloudError> {
        self.ask("instance/").await?.json()
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Vec<u8>, CloudError> {
        Ok(self.ask(path).await?.into_bytes())
    }

    async fn ask(&self, path: &str) -> Result<Reply, CloudError> {
        let failed = |why: String| {
            let message = format!(
                "the metadata service at {} gave no {path}: {why}",
                self.base
            );
            CloudError::new(ErrorKind::Unavailable, "NoMetadata", message)
        };
        let request = self.http.get(format!("{}/{path}", self.base));
        let request = request.bearer_auth("Oracle").build();
        let request = request.map_err(|error| failed(error.to_string()))?;
        let reply = exchange(&self.http, request).await;
        reply.map_err(|error| failed(error.to_string()))
    }
}
