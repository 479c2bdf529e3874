//! Sets the SDK up: one attempt a request, and the endpoints of the settings.

use aws_config::{BehaviorVersion, Region, retry::RetryConfig};
use aws_sdk_ec2::{
    Client,
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint},
        interceptors::AfterDeserializationInterceptorContextRef,
    },
    error::BoxError,
};
use aws_smithy_types::endpoint::EndpointAuthScheme;

use crate::{
    config::{ConfigError, Service, ServiceOverride, Settings},
    credentials,
};

/// Pinned, so that a new SDK does not change timeouts or caching unnoticed.
pub(crate) fn behavior_version() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

/// Calls nothing: credentials are fetched by the first request.
pub(crate) async fn client(settings: &Settings, region: &str) -> Result<Client, ConfigError> {
    let mut loader = aws_config::defaults(behavior_version())
        .region(Region::new(region.to_owned()))
        // The SDK's retries would pass the budget by.
        .retry_config(RetryConfig::disabled());
    if let Some(url) = &settings.endpoint {
        loader = loader.endpoint_url(url);
    }
    let shared = loader.load().await;
    let mut config = aws_sdk_ec2::config::Builder::from(&shared)
        .credentials_provider(credentials::provider(settings, region, &shared).await?)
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

/// The SDK reads a reply that stops early as a shorter list, and what is missing from a list
/// counts as absent.
#[derive(Debug)]
struct WholeReplies;

impl Intercept for WholeReplies {
    fn name(&self) -> &'static str {
        "WholeReplies"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let reply = context.response();
        match reply.body().bytes() {
            Some(body) if reply.status().is_success() && !is_whole(body) => {
                Err("the reply is cut short, or is not EC2's".into())
            }
            _ => Ok(()),
        }
    }
}

/// The root element is `<Action>Response`. An empty one ends in `/>`, and so may a fragment,
/// but that has more than one element.
fn is_whole(body: &[u8]) -> bool {
    let body = body.trim_ascii_end();
    let elements = || body.windows(2).filter(|at| at[0] == b'<' && at[1] != b'?');
    body.ends_with(b"Response>") && body.contains(&b'/')
        || body.ends_with(b"/>") && elements().count() == 1
}

#[cfg(test)]
mod tests {
    use super::is_whole;

    #[test]
    fn no_part_of_a_reply_passes_for_the_whole() {
        let reply =
            b"<?xml version=\"1.0\"?><AResponse><set><item/><item>x</item></set></AResponse>";
        assert!(is_whole(reply));
        assert!(is_whole(b"<?xml version=\"1.0\"?>\n<AResponse/>\n"));
        for length in 0..reply.len() {
            assert!(!is_whole(&reply[..length]), "{length}");
        }
    }
}
