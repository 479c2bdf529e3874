//! The SDK's own HTTP client, with a limit on the size of a reply. The SDK reads each one whole.

use std::mem::replace;

use aws_config::BehaviorVersion;
use aws_smithy_runtime::client::defaults::default_http_client_plugin_v2;
use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        http::{
            HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector,
            http_client_fn,
        },
        orchestrator::HttpRequest,
        result::ConnectorError,
        runtime_components::RuntimeComponentsBuilder,
        runtime_plugin::RuntimePlugin,
    },
};
use aws_smithy_types::body::SdkBody;
use bulkhead_provider_core::cloud::CloudError;
use http_body_util::{BodyExt, LengthLimitError, Limited};

use crate::config::ConfigError;

pub(crate) const MAX_EC2_REPLY: usize = 64 << 20;
/// For STS, the metadata service and the container's credentials.
pub(crate) const MAX_CREDENTIALS_REPLY: usize = 1 << 20;

pub(crate) fn client(limit: usize) -> Result<SharedHttpClient, ConfigError> {
    let nothing = RuntimeComponentsBuilder::new("bulkhead");
    let default = default_http_client_plugin_v2(behavior_version())
        .and_then(|plugin| plugin.runtime_components(&nothing).http_client())
        .ok_or_else(|| ConfigError("the AWS SDK was built without an HTTP client".to_owned()))?;
    Ok(http_client_fn(move |settings, components| {
        let inner = default.http_connector(settings, components);
        SharedHttpConnector::new(LimitedReplies { inner, limit })
    }))
}

#[derive(Debug)]
struct LimitedReplies {
    inner: SharedHttpConnector,
    limit: usize,
}

impl HttpConnector for LimitedReplies {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (reply, limit) = (self.inner.call(request), self.limit);
        let too_large = move || BoxError::from(CloudError::reply_too_large(limit));
        HttpConnectorFuture::new(async move {
            let mut reply = reply.await?;
            let body = replace(reply.body_mut(), SdkBody::taken());
            if body.content_length() > Some(limit as u64) {
                return Err(ConnectorError::other(too_large(), None));
            }
            let explain = move |error: BoxError| match error.is::<LengthLimitError>() {
                true => too_large(),
                false => error,
            };
            *reply.body_mut() = SdkBody::from_body_1_x(Limited::new(body, limit).map_err(explain));
            Ok(reply)
        })
    }
}

/// Pinned, so that a new SDK does not change timeouts or caching unnoticed.
pub(crate) fn behavior_version() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}
