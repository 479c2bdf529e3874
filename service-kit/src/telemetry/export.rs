//! OTLP export, as the standard `OTEL_*` variables ask for it.

mod settings;
mod tls;

use opentelemetry::KeyValue;
use opentelemetry_otlp::{
    RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider},
};

use self::{
    settings::{Protocol, Settings},
    tls::CollectorTls,
};
use super::variable;
use crate::trace;

/// The exporter, if one is wanted and can be had, and warnings for the log. Nodes cannot join
/// without us, so a fault in optional tracing must not stop the start.
pub(super) fn from_environment(service_name: &str) -> (Option<SdkTracerProvider>, Vec<String>) {
    let mut warnings = Vec::new();
    let Some(settings) = Settings::read(&variable, &mut warnings) else {
        return (None, warnings);
    };
    let exporter = match exporter(&settings) {
        Ok(exporter) => exporter,
        Err(error) => {
            warnings.push(format!("traces are not exported: {error:#}"));
            return (None, warnings);
        }
    };
    trace::set_propagation(settings.propagates);
    let batching = BatchConfigBuilder::default()
        .with_max_queue_size(settings.queued_spans)
        .with_max_export_batch_size(settings.spans_per_export);
    let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batching.build());
    let provider = SdkTracerProvider::builder()
        .with_resource(resource(service_name))
        .with_sampler(settings.sampler)
        .with_max_links_per_span(settings.links_per_span)
        .with_span_processor(processor.build());
    (Some(provider.build()), warnings)
}

/// The exporter reads the endpoint and the headers itself.
fn exporter(settings: &Settings) -> anyhow::Result<SpanExporter> {
    let tls = settings.tls.as_ref().map(CollectorTls::load).transpose()?;
    // Retrying at a dead collector would only hold up the queue, and the exit.
    let once = RetryPolicy::disabled();
    Ok(match settings.protocol {
        Protocol::Grpc => {
            let mut builder = SpanExporter::builder().with_tonic().with_retry_policy(once);
            if let Some(tls) = tls {
                builder = builder.with_tls_config(tls.for_grpc());
            }
            builder.with_timeout(settings.timeout).build()?
        }
        Protocol::Http => {
            let mut builder = (SpanExporter::builder().with_http())
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_retry_policy(once);
            if let Some(tls) = tls {
                builder = builder.with_http_client(tls.for_http(settings.timeout)?);
            }
            builder.with_timeout(settings.timeout).build()?
        }
    })
}

/// A later attribute replaces an earlier one.
fn resource(service_name: &str) -> Resource {
    let named = |name: String| KeyValue::new("service.name", name);
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attribute(named(service_name.to_owned()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(named))
        .build()
}
