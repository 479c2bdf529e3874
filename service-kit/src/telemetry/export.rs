//! OTLP export, as the standard `OTEL_*` variables ask for it.

use anyhow::{Context, bail};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{RetryPolicy, SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider},
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::variable;

/// The SDK's 2,048 would drop most spans of a thousand Nodes joining at once.
const QUEUED_SPANS: usize = 16_384;
/// A batch links each of its callers.
const LINKS_PER_SPAN: u32 = 1024;

#[derive(Debug, PartialEq, Eq)]
enum Protocol {
    Grpc,
    Http,
}

/// `None` if no endpoint is set, or export is switched off.
pub(super) fn from_environment(service_name: &str) -> anyhow::Result<Option<SdkTracerProvider>> {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let Some(endpoint) = setting("ENDPOINT") else {
        return Ok(None);
    };
    let builder = SpanExporter::builder();
    // Retrying at a dead collector would only hold up the queue, and the exit.
    let once = RetryPolicy::disabled();
    let exporter = match protocol(setting("PROTOCOL").as_deref(), &endpoint)? {
        Protocol::Http => builder.with_http().with_retry_policy(once).build(),
        Protocol::Grpc if endpoint.starts_with("http://") => {
            builder.with_tonic().with_retry_policy(once).build()
        }
        Protocol::Grpc => {
            let builder = builder.with_tonic().with_retry_policy(once);
            builder.with_tls_config(grpc_tls()?).build()
        }
    }?;

    let mut batching = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batching = batching.with_max_queue_size(QUEUED_SPANS);
    }
    let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batching.build());
    let mut provider = SdkTracerProvider::builder()
        .with_resource(resource(service_name))
        .with_span_processor(processor.build());
    if variable("OTEL_SPAN_LINK_COUNT_LIMIT").is_none() {
        provider = provider.with_max_links_per_span(LINKS_PER_SPAN);
    }
    Ok(Some(provider.build()))
}

fn setting(suffix: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
}

/// gRPC by default, as in Kubernetes' own components, unless the endpoint is plainly HTTP's.
fn protocol(chosen: Option<&str>, endpoint: &str) -> anyhow::Result<Protocol> {
    let endpoint = endpoint.trim_end_matches('/');
    Ok(match chosen {
        Some("grpc") => Protocol::Grpc,
        Some("http/protobuf") => Protocol::Http,
        Some(other) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}; use grpc or http/protobuf"),
        None if endpoint.ends_with(":4318") || endpoint.ends_with("/v1/traces") => Protocol::Http,
        None => Protocol::Grpc,
    })
}

/// The exporter reads none of these variables itself, and by default trusts no CA at all.
fn grpc_tls() -> anyhow::Result<ClientTlsConfig> {
    let file = |suffix| {
        let read = |path| std::fs::read(&path).with_context(|| format!("cannot read {path}"));
        setting(suffix).map(read).transpose()
    };
    let tls = match file("CERTIFICATE")? {
        Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
        None => ClientTlsConfig::new().with_enabled_roots(),
    };
    Ok(match file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?) {
        Some((cert, key)) => tls.identity(Identity::from_pem(cert, key)),
        None => tls,
    })
}

fn resource(service_name: &str) -> Resource {
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let builder = Resource::builder().with_attribute(version);
    let from_environment = Resource::builder().build().get(&Key::new("service.name"));
    match from_environment {
        Some(name) if !name.as_str().starts_with("unknown_service") => builder.build(),
        _ => builder.with_service_name(service_name.to_owned()).build(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocol_is_the_chosen_one_or_follows_the_endpoint() {
        for (chosen, endpoint, expected) in [
            (None, "http://collector:4317", Protocol::Grpc),
            (None, "http://collector:4318/", Protocol::Http),
            (None, "https://collector/v1/traces", Protocol::Http),
            (Some("grpc"), "http://collector:4318", Protocol::Grpc),
            (Some("http/protobuf"), "http://collector", Protocol::Http),
        ] {
            assert_eq!(protocol(chosen, endpoint).unwrap(), expected);
        }
        assert!(protocol(Some("http/json"), "http://collector").is_err());
    }
}
