//! The SDK's own HTTP client, with the CA bundle, the proxy, and a limit on the size of a reply.
//! The SDK reads each one whole.

use std::mem::replace;

use aws_config::BehaviorVersion;
use aws_smithy_http_client::{
    Builder, Connector,
    proxy::ProxyConfig,
    tls::{Provider, TlsContext, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        http::{
            HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector,
            http_client_fn,
        },
        orchestrator::HttpRequest,
        result::ConnectorError,
    },
};
use aws_smithy_types::body::SdkBody;
use bulkhead_provider_core::cloud::CloudError;
use http_body_util::{BodyExt, LengthLimitError, Limited};

/// Whom a client calls.
#[derive(Clone, Copy)]
pub(crate) enum Peer {
    /// And ELB.
    Ec2,
    Sts,
    /// The metadata service or the container endpoint. A proxy would reach those of its own
    /// machine, and see the credentials.
    Host,
}

pub(crate) fn client(peer: Peer, tls: &TlsContext) -> SharedHttpClient {
    let (proxy, limit) = match peer {
        Peer::Ec2 => (ProxyConfig::from_env(), 64 << 20),
        Peer::Sts => (ProxyConfig::from_env(), 1 << 20),
        Peer::Host => (ProxyConfig::disabled(), 1 << 20),
    };
    let tls = tls.clone();
    let pooled = Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(tls.clone())
            .proxy_config(proxy.clone());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|it| it.sleep_impl()));
        connector.build()
    });
    http_client_fn(move |settings, components| {
        let inner = pooled.http_connector(settings, components);
        SharedHttpConnector::new(LimitedReplies { inner, limit })
    })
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
