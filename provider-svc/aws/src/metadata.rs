//! The instance metadata service, asked only for what the settings leave open.

use std::time::Duration;

use aws_config::{imds, provider_config::ProviderConfig};

use crate::{
    config::{ConfigError, METADATA_DISABLED, Service, Settings},
    error::explain,
    http::{self, MAX_CREDENTIALS_REPLY},
};

const DEADLINE: Duration = Duration::from_secs(5);

/// Calls nothing. It ignores `AWS_EC2_METADATA_DISABLED`, which its users must heed.
pub(crate) fn client(settings: &Settings) -> Result<imds::Client, ConfigError> {
    let mut client = builder()?;
    if let Some(custom) = settings.overrides_of(Service::Metadata).next() {
        client = client.endpoint(&custom.url).map_err(|error| {
            ConfigError(format!("the URL of the ec2imds ServiceOverride: {error}"))
        })?;
    }
    Ok(client.build())
}

fn builder() -> Result<imds::client::Builder, ConfigError> {
    let config = ProviderConfig::default().with_http_client(http::client(MAX_CREDENTIALS_REPLY)?);
    Ok(imds::Client::builder().configure(&config))
}

/// Its errors say why there is no answer, to follow "the metadata service".
pub(crate) struct Metadata(Option<imds::Client>);

impl Metadata {
    pub(crate) fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let client = settings.metadata_enabled.then(|| client(settings));
        Ok(Self(client.transpose()?))
    }

    pub(crate) async fn region(&self) -> Result<String, String> {
        let document = self
            .get("/latest/dynamic/instance-identity/document")
            .await?;
        let document: serde_json::Value = serde_json::from_str(&document).unwrap_or_default();
        let region = document["region"].as_str().map(str::to_owned);
        region.ok_or_else(|| "gave an identity document with no region".to_owned())
    }

    pub(crate) async fn instance_id(&self) -> Result<String, String> {
        self.get("/latest/meta-data/instance-id").await
    }

    async fn get(&self, path: &str) -> Result<String, String> {
        let client = self.0.as_ref().ok_or(METADATA_DISABLED)?;
        match tokio::time::timeout(DEADLINE, client.get(path)).await {
            Ok(Ok(text)) => Ok(text.as_ref().trim().to_owned()),
            Ok(Err(error)) => Err(format!("did not answer ({})", explain(&error))),
            Err(_) => Err(format!("did not answer within {DEADLINE:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_ec2_sim::{Ec2, Fault};

    use super::*;

    #[tokio::test]
    async fn an_endless_reply_is_refused() {
        let server = Ec2::start().unwrap();
        server.inject(Fault::flood(700));
        let client = builder().unwrap().endpoint(server.url()).unwrap();
        let metadata = Metadata(Some(client.max_attempts(1).build()));
        let why = metadata.instance_id().await.unwrap_err();
        assert!(why.contains("limit of 1 MiB"), "{why}");
    }
}
