//! The instance metadata service, asked only for what the settings leave open.

use std::{error::Error, time::Duration};

use aws_config::{
    imds::{self, client::error::TokenError},
    provider_config::ProviderConfig,
};
use aws_sdk_ec2::{config::http::HttpResponse, error::SdkError};
use aws_smithy_http_client::tls::TlsContext;

use crate::{
    config::{ConfigError, METADATA_DISABLED, Service, Settings},
    error::{causes, explain},
    http::{self, Peer},
};

pub(crate) const DEADLINE: Duration = Duration::from_secs(5);
const NEEDS_TOKENS: &str = "The provider speaks only IMDSv2, which needs a hop limit of 2 outside \
    the host's network";

/// Calls nothing. It ignores `AWS_EC2_METADATA_DISABLED`, which its users must heed.
pub(crate) fn client(settings: &Settings) -> Result<imds::Client, ConfigError> {
    let mut client = builder(&settings.tls);
    if let Some(custom) = settings.overrides_of(Service::Metadata).next() {
        client = client.endpoint(&custom.url).map_err(|error| {
            ConfigError(format!("the URL of the ec2imds ServiceOverride: {error}"))
        })?;
    }
    Ok(client.build())
}

fn builder(tls: &TlsContext) -> imds::client::Builder {
    let config = ProviderConfig::default().with_http_client(http::client(Peer::Host, tls));
    imds::Client::builder().configure(&config)
}

/// Words to follow "the metadata service", if it was the request for a token that failed.
pub(crate) fn no_token(error: &(dyn Error + 'static)) -> Option<String> {
    let cause = causes(error).find(|cause| cause.is::<SdkError<TokenError, HttpResponse>>())?;
    let cause = explain(cause);
    Some(format!(
        "did not answer with a token ({cause}). {NEEDS_TOKENS}"
    ))
}

/// Words to follow "the metadata service". Beyond the hop limit, a token is lost in silence.
pub(crate) fn silent() -> String {
    format!("did not answer within {DEADLINE:?}. {NEEDS_TOKENS}")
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

    /// That of the primary interface.
    pub(crate) async fn vpc_id(&self) -> Result<String, String> {
        let mac = self.get("/latest/meta-data/mac").await?;
        let path = format!("/latest/meta-data/network/interfaces/macs/{mac}/vpc-id");
        self.get(&path).await
    }

    async fn get(&self, path: &str) -> Result<String, String> {
        let client = self.0.as_ref().ok_or(METADATA_DISABLED)?;
        let problem = match tokio::time::timeout(DEADLINE, client.get(path)).await {
            Ok(Ok(text)) => return Ok(text.as_ref().trim().to_owned()),
            Ok(Err(error)) => {
                no_token(&error).unwrap_or_else(|| format!("did not answer ({})", explain(&error)))
            }
            Err(_) => silent(),
        };
        Err(format!(
            "{problem}. With AWS_REGION, --cluster-id and --vpc-id, start-up does not ask it"
        ))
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
        let client = builder(&TlsContext::default())
            .endpoint(server.url())
            .unwrap();
        let metadata = Metadata(Some(client.max_attempts(1).build()));
        let why = metadata.instance_id().await.unwrap_err();
        assert!(why.contains("limit of 1 MiB"), "{why}");
    }
}
