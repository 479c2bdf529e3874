//! Where credentials come from: the SDK's chain, and then the cloud-config's role.

mod chain;
mod roles;

use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::{
    ProvideCredentials, SharedCredentialsProvider, error::CredentialsError, future,
};
use aws_sdk_sts::config::IdentityCache;
use tokio::time::timeout;

use self::roles::{Assume, Exchange};
use crate::config::{ConfigError, Service, Settings};

/// The SDK's cache gives up after 6.2 s, with an error that cannot be told from the network's.
const DEADLINE: Duration = Duration::from_secs(6);

pub(crate) fn provider(
    settings: &Settings,
    region: &str,
    shared: &SdkConfig,
) -> Result<impl ProvideCredentials + use<>, ConfigError> {
    let mut sts =
        aws_sdk_sts::config::Builder::from(shared).identity_cache(IdentityCache::no_cache());
    let sts_override = settings.service_override(Service::Sts, region);
    if let Some(custom) = sts_override {
        let signing_region = Region::new(custom.signing_region.clone());
        sts = sts.endpoint_url(&custom.url).region(signing_region);
        // These only choose an endpoint, and the SDK refuses them beside a URL.
        sts = sts.use_fips(false).use_dual_stack(false);
    }
    let mut source = match &settings.web_identity {
        // The chain would send the token to the public STS, whatever endpoint is set in code.
        Some(identity) if settings.endpoint.is_some() || sts_override.is_some() => {
            SharedCredentialsProvider::new(Exchange {
                sts: aws_sdk_sts::Client::from_conf(sts.clone().build()),
                identity: identity.clone(),
            })
        }
        _ => SharedCredentialsProvider::new(chain::build(settings, shared)?),
    };
    if let Some(role) = settings.role.clone() {
        let sts = aws_sdk_sts::Client::from_conf(sts.credentials_provider(source).build());
        source = SharedCredentialsProvider::new(Assume { sts, role });
    }
    Ok(WithDeadline(source))
}

#[derive(Debug)]
struct WithDeadline(SharedCredentialsProvider);

impl ProvideCredentials for WithDeadline {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let outcome = timeout(DEADLINE, self.0.provide_credentials()).await;
            outcome.map_err(|_| CredentialsError::provider_timed_out(DEADLINE))?
        })
    }
}

#[cfg(test)]
mod tests {
    use aws_config::retry::RetryConfig;
    use aws_credential_types::credential_fn::provide_credentials_fn;
    use bulkhead_ec2_sim::Ec2;
    use bulkhead_provider_core::cloud::ErrorKind;

    use super::*;
    use crate::{error::cloud_error, http};

    #[tokio::test(start_paused = true)]
    async fn a_source_that_hangs_is_a_passing_lack_of_credentials() {
        let ec2 = Ec2::start().unwrap();
        let hung = SharedCredentialsProvider::new(provide_credentials_fn(std::future::pending));
        let config = aws_sdk_ec2::Config::builder()
            .behavior_version(http::behavior_version())
            .retry_config(RetryConfig::disabled())
            .region(Region::new(ec2.region()))
            .endpoint_url(ec2.url())
            .credentials_provider(WithDeadline(hung));
        let client = aws_sdk_ec2::Client::from_conf(config.build());
        let error = cloud_error(client.describe_instances().send().await.unwrap_err());
        assert_eq!(
            (error.kind, &*error.code),
            (ErrorKind::Unavailable, "NoCredentials")
        );
    }
}
