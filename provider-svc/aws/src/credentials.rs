//! Where credentials come from: the SDK's chain, and then the cloud-config's role.

use std::{path::Path, time::SystemTime};

use aws_config::{
    Region, SdkConfig, default_provider::credentials::DefaultCredentialsChain,
    provider_config::ProviderConfig, retry::RetryConfig,
};
use aws_credential_types::{
    Credentials,
    provider::{self, ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use aws_sdk_sts::config::IdentityCache;

use crate::{
    config::{ConfigError, Role, Service, Settings, WebIdentity},
    error::cloud_error,
    http::{self, MAX_CREDENTIALS_REPLY},
    metadata,
};

const SESSION_NAME: &str = "bulkhead-provider";

pub(crate) async fn provider(
    settings: &Settings,
    region: &str,
    shared: &SdkConfig,
) -> Result<SharedCredentialsProvider, ConfigError> {
    let mut sts =
        aws_sdk_sts::config::Builder::from(shared).identity_cache(IdentityCache::no_cache());
    let sts_override = settings.service_override(Service::Sts, region);
    if let Some(custom) = sts_override {
        let signing_region = Region::new(custom.signing_region.clone());
        sts = sts.endpoint_url(&custom.url).region(signing_region);
    }
    let base = match &settings.web_identity {
        // The chain would send the token to the public STS, whatever endpoint is set in code.
        Some(identity) if settings.endpoint.is_some() || sts_override.is_some() => {
            SharedCredentialsProvider::new(Exchange {
                sts: aws_sdk_sts::Client::from_conf(sts.clone().build()),
                identity: identity.clone(),
            })
        }
        _ => SharedCredentialsProvider::new(chain(settings, region).await?),
    };
    let Some(role) = settings.role.clone() else {
        return Ok(base);
    };
    let sts = aws_sdk_sts::Client::from_conf(sts.credentials_provider(base).build());
    Ok(SharedCredentialsProvider::new(Assume { sts, role }))
}

async fn chain(settings: &Settings, region: &str) -> Result<DefaultCredentialsChain, ConfigError> {
    let config = ProviderConfig::without_region()
        .with_behavior_version(Some(http::behavior_version()))
        .with_http_client(http::client(MAX_CREDENTIALS_REPLY)?)
        .with_retry_config(RetryConfig::disabled());
    let chain = DefaultCredentialsChain::builder()
        .configure(config)
        .region(Region::new(region.to_owned()))
        .imds_client(metadata::client(settings)?);
    Ok(chain.build().await)
}

/// Assumes `RoleARN`. The SDK's own provider cannot send the headers that name the source.
#[derive(Debug)]
struct Assume {
    sts: aws_sdk_sts::Client,
    role: Role,
}

impl ProvideCredentials for Assume {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let role = self.role.clone();
        let request = (self.sts.assume_role().role_arn(&role.arn))
            .role_session_name(SESSION_NAME)
            .customize()
            .mutate_request(move |request| {
                let headers = request.headers_mut();
                headers.insert("x-amz-source-account", role.account.clone());
                if let Some(source) = &role.source_arn {
                    headers.insert("x-amz-source-arn", source.clone());
                }
            });
        provider::future::ProvideCredentials::new(async {
            let reply = request.send().await.map_err(cloud_error);
            granted(&self.role.arn, reply.map(|reply| reply.credentials))
        })
    }
}

/// Trades a projected service-account token for a role, at an STS of our choosing.
#[derive(Debug)]
struct Exchange {
    sts: aws_sdk_sts::Client,
    identity: WebIdentity,
}

impl ProvideCredentials for Exchange {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(async {
            let WebIdentity { role, token_file } = &self.identity;
            let request = (self.sts.assume_role_with_web_identity().role_arn(role))
                .role_session_name(SESSION_NAME)
                .web_identity_token(read_token(token_file).await?);
            let reply = request.send().await.map_err(cloud_error);
            granted(role, reply.map(|reply| reply.credentials))
        })
    }
}

async fn read_token(path: &Path) -> Result<String, CredentialsError> {
    let token = tokio::fs::read_to_string(path).await.map_err(|error| {
        CredentialsError::provider_error(format!("cannot read {}: {error}", path.display()))
    })?;
    Ok(token.trim().to_owned())
}

fn granted(
    role: &str,
    reply: Result<Option<aws_sdk_sts::types::Credentials>, impl ToString>,
) -> provider::Result {
    let failed =
        |why: &str| CredentialsError::provider_error(format!("cannot assume {role}: {why}"));
    let keys = reply
        .map_err(|error| failed(&error.to_string()))?
        .ok_or_else(|| failed("STS gave no credentials"))?;
    Ok(Credentials::new(
        keys.access_key_id,
        keys.secret_access_key,
        Some(keys.session_token),
        SystemTime::try_from(keys.expiration).ok(),
        "Sts",
    ))
}
