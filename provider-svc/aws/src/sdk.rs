//! Sets the SDK up: one attempt a request, and the endpoints of the settings.

use aws_config::{Region, retry::RetryConfig};
use aws_sdk_ec2::{
    Client,
    config::endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint},
};
use aws_smithy_types::endpoint::EndpointAuthScheme;

use crate::{
    config::{ConfigError, Service, ServiceOverride, Settings},
    credentials,
    http::{self, Peer},
    replies::WholeReplies,
};

/// Calls nothing: credentials are fetched by the first request.
pub(crate) async fn client(settings: &Settings, region: &str) -> Result<Client, ConfigError> {
    let mut loader = aws_config::defaults(http::behavior_version())
        .region(Region::new(region.to_owned()))
        .http_client(http::client(Peer::Sts, &settings.tls))
        // The SDK's retries would pass the budget by.
        .retry_config(RetryConfig::disabled());
    if let Some(url) = &settings.endpoint {
        loader = loader.endpoint_url(url);
    }
    let shared = loader.load().await;
    let mut config = aws_sdk_ec2::config::Builder::from(&shared)
        .credentials_provider(credentials::provider(settings, region, &shared)?)
        .http_client(http::client(Peer::Ec2, &settings.tls))
        .interceptor(WholeReplies);
    if let Some(ec2) = settings.service_override(Service::Ec2, region) {
        config = config.endpoint_resolver(ec2.clone());
    }
    Ok(Client::from_conf(config.build()))
}

impl ResolveEndpoint for ServiceOverride {
    fn resolve_endpoint<'a>(&'a self, _: &'a Params) -> EndpointFuture<'a> {
        let name = self.signing_name.as_deref().unwrap_or("ec2");
        let signing = EndpointAuthScheme::with_capacity("sigv4", 2)
            .put("signingRegion", self.signing_region.clone())
            .put("signingName", name.to_owned());
        let endpoint = Endpoint::builder().url(self.url.clone());
        EndpointFuture::ready(Ok(endpoint.auth_scheme(signing).build()))
    }
}
