//! Sets the SDK up: one attempt a request, and the endpoints of the settings.

use aws_config::{Region, retry::RetryConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_ec2::{
    self as ec2,
    config::endpoint::{Endpoint, EndpointFuture},
};
use aws_sdk_elasticloadbalancing as elb;
use aws_sdk_elasticloadbalancingv2 as elbv2;
use aws_smithy_types::endpoint::EndpointAuthScheme;

use crate::{
    config::{ConfigError, Service, ServiceOverride, Settings},
    credentials,
    http::{self, Peer},
    replies::WholeReplies,
};

/// Calls nothing: credentials are fetched by the first request.
pub(crate) async fn clients(
    settings: &Settings,
    region: &str,
) -> Result<(ec2::Client, elb::Client, elbv2::Client), ConfigError> {
    let mut loader = aws_config::defaults(http::behavior_version())
        .region(Region::new(region.to_owned()))
        .http_client(http::client(Peer::Sts, &settings.tls))
        // The SDK's retries would pass the budget by.
        .retry_config(RetryConfig::disabled());
    if let Some(url) = &settings.endpoint {
        loader = loader.endpoint_url(url);
    }
    let shared = loader.load().await;
    let credentials =
        SharedCredentialsProvider::new(credentials::provider(settings, region, &shared)?);
    let http = http::client(Peer::Ec2, &settings.tls);
    macro_rules! client {
        ($sdk:ident, $service:expr) => {{
            let mut config = $sdk::config::Builder::from(&shared)
                .http_client(http.clone())
                .interceptor(WholeReplies);
            config.set_credentials_provider(Some(credentials.clone()));
            if let Some(custom) = settings.service_override($service, region) {
                config = config.endpoint_resolver(custom.clone());
            }
            $sdk::Client::from_conf(config.build())
        }};
    }
    Ok((
        client!(ec2, Service::Ec2),
        client!(elb, Service::Elb),
        client!(elbv2, Service::ElbV2),
    ))
}

/// Each SDK has a trait of its own for this.
macro_rules! resolve_by_override {
    ($sdk:ident, $signing_name:literal) => {
        impl $sdk::config::endpoint::ResolveEndpoint for ServiceOverride {
            fn resolve_endpoint<'a>(
                &'a self,
                _: &'a $sdk::config::endpoint::Params,
            ) -> EndpointFuture<'a> {
                EndpointFuture::ready(Ok(self.endpoint($signing_name)))
            }
        }
    };
}
resolve_by_override!(ec2, "ec2");
resolve_by_override!(elb, "elasticloadbalancing");
resolve_by_override!(elbv2, "elasticloadbalancing");

impl ServiceOverride {
    fn endpoint(&self, usual_signing_name: &str) -> Endpoint {
        let name = self.signing_name.as_deref().unwrap_or(usual_signing_name);
        let signing = EndpointAuthScheme::with_capacity("sigv4", 2)
            .put("signingRegion", self.signing_region.clone())
            .put("signingName", name.to_owned());
        let endpoint = Endpoint::builder().url(self.url.clone());
        endpoint.auth_scheme(signing).build()
    }
}
