//! The SDK's sources of credentials, in its order. Its default chain gives them all one HTTP
//! client, so the host's own endpoints would be called through the proxy that STS needs.

use aws_config::{
    SdkConfig, ecs::EcsCredentialsProvider, environment::EnvironmentVariableCredentialsProvider,
    imds::credentials::ImdsCredentialsProvider, meta::credentials::CredentialsProviderChain,
    profile::ProfileFileCredentialsProvider, provider_config::ProviderConfig, retry::RetryConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::provider::{
    ProvideCredentials, SharedCredentialsProvider, error::CredentialsError, future,
};
use tokio::time::timeout;

use crate::{
    config::{ConfigError, Settings},
    http::{self, Peer},
    metadata,
};

// As a profile's `credential_source` names them.
const CONTAINER: &str = "EcsContainer";
const INSTANCE: &str = "Ec2InstanceMetadata";

pub(super) fn build(
    settings: &Settings,
    shared: &SdkConfig,
) -> Result<CredentialsProviderChain, ConfigError> {
    let for_sts = config(shared).with_http_client(http::client(Peer::Sts, &settings.tls));
    let for_host = config(shared).with_http_client(http::client(Peer::Host, &settings.tls));
    let container = EcsCredentialsProvider::builder().configure(&for_host);
    let container = SharedCredentialsProvider::new(container.build());
    let instance = ImdsCredentialsProvider::builder()
        .configure(&for_host)
        .imds_client(metadata::client(settings)?);
    let instance = SharedCredentialsProvider::new(InstanceRole(instance.build()));
    let profile = ProfileFileCredentialsProvider::builder()
        .configure(&for_sts)
        .with_custom_provider(CONTAINER, container.clone())
        .with_custom_provider(INSTANCE, instance.clone());
    let token = WebIdentityTokenCredentialsProvider::builder().configure(&for_sts);
    let keys = EnvironmentVariableCredentialsProvider::new();
    Ok(CredentialsProviderChain::first_try("Environment", keys)
        .or_else("Profile", profile.build())
        .or_else("WebIdentityToken", token.build())
        .or_else(CONTAINER, container)
        .or_else(INSTANCE, instance))
}

fn config(shared: &SdkConfig) -> ProviderConfig {
    ProviderConfig::without_region()
        .with_region(shared.region().cloned())
        .with_use_fips(shared.use_fips())
        .with_use_dual_stack(shared.use_dual_stack())
        .with_behavior_version(Some(http::behavior_version()))
        .with_retry_config(RetryConfig::disabled())
}

/// Says what to do about a metadata service that gives no token.
#[derive(Debug)]
struct InstanceRole(ImdsCredentialsProvider);

impl ProvideCredentials for InstanceRole {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let problem = match timeout(metadata::DEADLINE, self.0.provide_credentials()).await {
                Ok(Ok(credentials)) => return Ok(credentials),
                Ok(Err(error)) => metadata::no_token(&error).ok_or(error)?,
                Err(_) => metadata::silent(),
            };
            Err(CredentialsError::provider_error(format!(
                "the metadata service {problem}. With keys, a web identity token or the \
                 container endpoint, it is not asked for credentials"
            )))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::Arc};

    use aws_config::{Region, web_identity_token::StaticConfiguration};
    use aws_smithy_runtime_api::client::{
        http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
        orchestrator::HttpRequest,
        result::ConnectorError,
    };
    use parking_lot::Mutex;

    use super::*;

    /// Notes each URL, and sends nothing.
    #[derive(Clone, Debug, Default)]
    struct Recorder(Arc<Mutex<Vec<String>>>);

    impl HttpConnector for Recorder {
        fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
            self.0.lock().push(request.uri().to_owned());
            HttpConnectorFuture::ready(Err(ConnectorError::user("not sent".into())))
        }
    }

    #[tokio::test]
    async fn a_token_goes_to_the_sts_of_the_partition_and_variant() {
        for (region, fips, dual_stack, host) in [
            ("us-east-1", false, false, "sts.us-east-1.amazonaws.com"),
            ("us-east-1", true, false, "sts-fips.us-east-1.amazonaws.com"),
            ("us-east-1", false, true, "sts.us-east-1.api.aws"),
            ("us-east-1", true, true, "sts-fips.us-east-1.api.aws"),
            (
                "us-gov-west-1",
                true,
                false,
                "sts.us-gov-west-1.amazonaws.com",
            ),
            (
                "cn-north-1",
                false,
                false,
                "sts.cn-north-1.amazonaws.com.cn",
            ),
        ] {
            let shared = SdkConfig::builder()
                .region(Region::new(region))
                .use_fips(fips)
                .use_dual_stack(dual_stack);
            let recorder = Recorder::default();
            let connector = SharedHttpConnector::new(recorder.clone());
            let client = http_client_fn(move |_, _| connector.clone());
            let any_text = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
            let provider = WebIdentityTokenCredentialsProvider::builder()
                .configure(&config(&shared.build()).with_http_client(client))
                .static_configuration(StaticConfiguration {
                    web_identity_token_file: any_text,
                    role_arn: "role".into(),
                    session_name: "test".into(),
                });
            provider.build().provide_credentials().await.unwrap_err();
            assert_eq!(*recorder.0.lock(), [format!("https://{host}/")]);
        }
    }
}
