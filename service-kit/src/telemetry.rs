//! Sets up logs and trace export.

mod export;
mod logs;

use std::time::Duration;

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::{Layer, Registry, filter::filter_fn, layer::SubscriberExt};

use crate::flags::CommonArgs;

/// The longest that a silent collector can hold up an exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Keeps trace export running. Call [`Telemetry::shutdown`] last.
#[derive(Debug)]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

/// Installs the logger, the trace exporter and the rustls provider. Call it first, inside
/// the tokio runtime.
pub fn init(service_name: &str, args: &CommonArgs) -> anyhow::Result<Telemetry> {
    // With several providers compiled in, rustls panics unless one has been chosen.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let (traces, export_error) = match export::from_environment(service_name) {
        Ok(traces) => (traces, None),
        Err(error) => (None, Some(error)),
    };
    let logs = logs::layer(args, variable("RUST_LOG").as_deref(), std::io::stderr)?;
    tracing::subscriber::set_global_default(subscriber(logs, traces.as_ref()))
        .context("telemetry is already set up")?;
    // Nodes cannot join without us, so a fault in optional tracing must not stop the start.
    if let Some(error) = export_error {
        tracing::warn!("traces are not exported: {error:#}");
    }
    Ok(Telemetry { traces })
}

fn subscriber(
    logs: Box<dyn Layer<Registry> + Send + Sync>,
    traces: Option<&SdkTracerProvider>,
) -> impl Subscriber + Send + Sync + use<> {
    let spans = traces.map(|provider| {
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("bulkhead"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(is_exported))
    });
    // A span that only the layers' own filters refuse is still built, as for every HTTP/2 frame.
    let exporting = traces.is_some();
    let wanted = filter_fn(move |site| logs::is_logged(site) || exporting && is_exported(site));
    tracing_subscriber::registry()
        .with(logs)
        .with(spans)
        .with(wanted)
}

impl Telemetry {
    /// Sends the spans that are still queued.
    pub async fn shutdown(self) {
        let Some(traces) = self.traces else { return };
        let flush = move || traces.shutdown_with_timeout(FLUSH_TIMEOUT);
        let _ = tokio::task::spawn_blocking(flush).await;
    }
}

/// Libraries log each failed attempt, and cloud SDKs log keys and signed requests.
fn is_ours(metadata: &Metadata<'_>) -> bool {
    let module = metadata.module_path().unwrap_or_default();
    ["bulkhead", "controller_svc", "provider_svc"]
        .iter()
        .any(|prefix| module.starts_with(prefix))
}

fn is_exported(metadata: &Metadata<'_>) -> bool {
    let finest = if metadata.is_span() {
        Level::DEBUG
    } else {
        Level::INFO
    };
    is_ours(metadata) && *metadata.level() <= finest
}

/// As the OpenTelemetry specification asks, an empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_that_is_not_logged_is_built_only_for_export() {
        let is_built = |traces| {
            let logs = logs::layer(&CommonArgs::default(), None, std::io::sink).unwrap();
            let _guard = tracing::subscriber::set_default(subscriber(logs, traces));
            !tracing::debug_span!("detail").is_disabled()
        };
        assert!(!is_built(None));
        assert!(is_built(Some(&SdkTracerProvider::builder().build())));
    }
}
