//! Sets up logs and trace export.

mod export;
mod logs;
mod output;
mod plain;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt::Display,
    fs::File,
    io,
    os::fd::AsFd,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::{Layer, Registry, filter::filter_fn, layer::SubscriberExt};

use self::output::{Output, WhenFull};
use crate::{flags::CommonArgs, metrics::DROPPED_LOG_LINES};

/// The target of the lines that record writes. No filter hides them and none is dropped, so
/// whoever logs one must first have asked [`can_record`].
pub const AUDIT: &str = "bulkhead::audit";

/// The longest that a silent collector can hold up an exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static OUTPUT: OnceLock<Arc<Output>> = OnceLock::new();

/// Keeps trace export running. Call [`Telemetry::shutdown`] last. Dropping it flushes the log.
#[derive(Debug)]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

/// Installs the logger, the trace exporter and the rustls provider. Call it first, inside
/// the tokio runtime.
pub fn init(service_name: &str, args: &CommonArgs) -> anyhow::Result<Telemetry> {
    // With several providers compiled in, rustls panics unless one has been chosen.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let (traces, warnings) = export::from_environment(service_name);
    let stderr = io::stderr().as_fd().try_clone_to_owned().map(File::from);
    let is_file = (stderr.and_then(|file| file.metadata())).is_ok_and(|found| found.is_file());
    let output = Output::start(io::stderr(), is_file, DROPPED_LOG_LINES.clone())
        .context("cannot start the log's thread")?;
    let logs = logs::layer(args, variable("RUST_LOG").as_deref(), output.clone())?;
    tracing::subscriber::set_global_default(subscriber(logs, traces.as_ref()))
        .context("telemetry is already set up")?;
    log_panics(OUTPUT.get_or_init(|| output));
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Ok(Telemetry { traces })
}

/// Whether the log keeps up, so that an [`AUDIT`] line would soon reach standard error. While it
/// does not, nothing may be destroyed. True if [`init`] was never called.
pub fn can_record() -> bool {
    OUTPUT.get().is_none_or(|output| output.keeps_up())
}

/// Prints the error that ends the process. Unlike `eprintln!`, it gives up if nobody reads.
pub fn print_final_error(error: impl Display) {
    let line = format!("error: {error:#}\n");
    match OUTPUT.get() {
        Some(output) => output.push(line.as_bytes(), WhenFull::Keep),
        None => eprint!("{line}"),
    }
    flush_log();
}

/// Waits, for a second at most, until the lines logged so far are written.
pub(crate) fn flush_log() {
    if let Some(output) = OUTPUT.get() {
        output.flush();
    }
}

/// The default hook writes to standard error itself, and so would block with it.
fn log_panics(output: &'static Output) {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let text = match backtrace.status() {
            BacktraceStatus::Captured => format!("{panic}\n{backtrace}"),
            _ => format!("{panic}\n"),
        };
        output.push(text.as_bytes(), WhenFull::Drop);
    }));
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
    pub async fn shutdown(mut self) {
        let Some(traces) = self.traces.take() else {
            return;
        };
        let flush = move || traces.shutdown_with_timeout(FLUSH_TIMEOUT);
        let _ = tokio::task::spawn_blocking(flush).await;
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        flush_log();
    }
}

/// Of kube, kube_client or kube_runtime.
fn is_kubes(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with("kube")
}

/// Libraries log each failed attempt, and cloud SDKs log keys and signed requests.
fn is_ours(metadata: &Metadata<'_>) -> bool {
    let module = metadata.module_path().unwrap_or_default();
    let ours = ["bulkhead", "controller_svc", "provider_svc"];
    ours.iter().any(|prefix| module.starts_with(prefix)) && !is_kubes(metadata)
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

    fn is_built(traces: Option<&SdkTracerProvider>, span: fn() -> tracing::Span) -> bool {
        let args = CommonArgs {
            verbosity: 6,
            ..CommonArgs::default()
        };
        let output = Output::start(io::sink(), true, Default::default()).unwrap();
        let logs = logs::layer(&args, None, output).unwrap();
        let _guard = tracing::subscriber::set_default(subscriber(logs, traces));
        !span().is_disabled()
    }

    #[test]
    fn a_span_that_is_not_logged_is_built_only_for_export() {
        let ours = || tracing::debug_span!("detail");
        assert!(!is_built(None, ours));
        assert!(is_built(Some(&SdkTracerProvider::builder().build()), ours));
    }

    #[test]
    fn a_span_of_kube_is_never_built() {
        let kubes = || tracing::debug_span!(target: "kube_client::client::builder", "HTTP");
        assert!(!is_built(
            Some(&SdkTracerProvider::builder().build()),
            kubes
        ));
    }

    #[test]
    fn a_process_without_telemetry_can_record() {
        assert!(can_record());
    }
}
