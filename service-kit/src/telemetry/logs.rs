//! Log lines: ours only unless kube's are asked for, and one for each event.

use std::{
    io::{self, Write},
    sync::Arc,
};

use anyhow::anyhow;
use tracing::{Level, Metadata};
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    filter::{FilterExt, filter_fn},
    fmt::MakeWriter,
};

use super::{
    AUDIT,
    output::{Output, WhenFull},
    plain::PlainLines,
};
use crate::{
    flags::{CommonArgs, LogFormat},
    text::one_line,
};

pub(super) fn layer(
    args: &CommonArgs,
    rust_log: Option<&str>,
    output: Arc<Output>,
) -> anyhow::Result<Box<dyn Layer<Registry> + Send + Sync>> {
    let directives = rust_log.unwrap_or(match args.verbosity {
        0..4 => "info",
        4..6 => "debug",
        6.. => "trace",
    });
    // kube logs each failed request as an error, and we report those in our own words. A later
    // directive for the same target wins.
    let kube = if rust_log.is_none() && args.verbosity >= 6 {
        "trace"
    } else {
        "off"
    };
    let filter = EnvFilter::try_new(format!("kube={kube},{directives},{AUDIT}=info"))
        .map_err(|error| anyhow!("RUST_LOG={directives:?}: {error}; try info or debug"))?;
    let lines = match args.log_format {
        LogFormat::Text => PlainLines(Lines(output)).boxed(),
        LogFormat::Json => tracing_subscriber::fmt::layer()
            .with_ansi(false)
            .log_internal_errors(false)
            .with_writer(Lines(output))
            .json()
            .flatten_event(true)
            .boxed(),
    };
    let filter = filter_fn(is_logged).and(filter);
    Ok(lines.with_filter(filter).boxed())
}

/// Debug spans and those of gRPC calls add nothing to a line, so they are not even made for it.
pub(super) fn is_logged(metadata: &Metadata<'_>) -> bool {
    let of_a_call = |module: &str| {
        ["bulkhead_provider", "bulkhead_client"]
            .iter()
            .any(|name| module.starts_with(name))
    };
    let is_detail =
        *metadata.level() > Level::INFO || metadata.module_path().is_some_and(of_a_call);
    match metadata.is_span() {
        true => super::is_ours(metadata) && !is_detail,
        false => super::is_ours(metadata) || super::is_kubes(metadata),
    }
}

struct Lines(Arc<Output>);

impl<'a> MakeWriter<'a> for Lines {
    type Writer = OneLine<'a>;

    fn make_writer(&'a self) -> OneLine<'a> {
        OneLine(&self.0, WhenFull::Drop)
    }

    fn make_writer_for(&'a self, metadata: &Metadata<'_>) -> OneLine<'a> {
        match metadata.target() {
            AUDIT => OneLine(&self.0, WhenFull::Keep),
            _ => self.make_writer(),
        }
    }
}

/// Receives a whole event in each write, and keeps it to one line whatever its fields hold.
struct OneLine<'a>(&'a Output, WhenFull);

impl Write for OneLine<'_> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        let line = format!("{}\n", one_line(&text));
        self.0.push(line.as_bytes(), self.1);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    fn logged(args: &CommonArgs, rust_log: Option<&str>, act: impl FnOnce()) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let output = Output::start(file.reopen().unwrap(), true, Default::default()).unwrap();
        let layer = layer(args, rust_log, output).unwrap();
        tracing::subscriber::with_default(Registry::default().with(layer), act);
        std::fs::read_to_string(file.path()).unwrap()
    }

    #[test]
    fn untrusted_text_cannot_forge_a_line() {
        let name = "a\nERROR forged\r\x1b[2J\u{2028}";
        for log_format in [LogFormat::Text, LogFormat::Json] {
            let args = CommonArgs {
                log_format,
                ..CommonArgs::default()
            };
            let log = logged(&args, None, || {
                let _span = tracing::info_span!("node", %name).entered();
                tracing::info!(%name, "saw {name}");
            });
            assert_eq!(log.lines().count(), 1, "{log}");
            assert!(!log.contains(['\r', '\x1b', '\u{2028}']), "{log}");
            if log_format == LogFormat::Json {
                let line: serde_json::Value = serde_json::from_str(&log).unwrap();
                assert_eq!(line["name"], name);
            }
        }
    }

    #[test]
    fn text_has_each_useful_field_once_and_json_has_them_all() {
        let log = |log_format| {
            let args = CommonArgs {
                log_format,
                ..CommonArgs::default()
            };
            logged(&args, None, || {
                let _batch = tracing::info_span!("recheck", nodes = 9).entered();
                let (controller, node) = ("route", "n");
                let _job = tracing::info_span!(
                    "reconcile",
                    otel.name = controller,
                    controller,
                    node,
                    queued_ms = 0
                )
                .entered();
                tracing::warn!(node, job = "Pass", failures = 2, "will retry");
            })
        };
        let text = log(LogFormat::Text);
        let expected = "  WARN will retry node=\"n\" failures=2 controller=\"route\"\n";
        assert_eq!(text.split_once('Z').unwrap().1, expected);
        let json: serde_json::Value = serde_json::from_str(&log(LogFormat::Json)).unwrap();
        assert_eq!(
            (&json["job"], &json["span"]["queued_ms"]),
            (&"Pass".into(), &0.into())
        );
    }

    #[test]
    fn rust_log_overrides_verbosity() {
        let shows_debug = |verbosity, rust_log| {
            let args = CommonArgs {
                verbosity,
                ..CommonArgs::default()
            };
            logged(&args, rust_log, || tracing::debug!("detail")).contains("detail")
        };
        assert!(!shows_debug(2, None));
        assert!(shows_debug(4, None));
        assert!(shows_debug(0, Some("debug")));
        assert!(!shows_debug(4, Some("warn")));
    }

    #[test]
    fn kube_is_silent_unless_it_is_asked_for() {
        for (verbosity, rust_log, expected) in [
            (0, None, 0),
            (5, None, 0),
            (6, None, 3),
            (6, Some("debug"), 0),
            (0, Some("info,kube=warn"), 3),
            (0, Some("info,kube_runtime=warn"), 1),
        ] {
            let args = CommonArgs {
                verbosity,
                ..CommonArgs::default()
            };
            let log = logged(&args, rust_log, || {
                tracing::error!(target: "kube_client::client::builder", "failed");
                tracing::warn!(target: "kube_runtime::watcher", "failed");
                tracing::warn!(target: "kube", "failed");
            });
            assert_eq!(log.lines().count(), expected, "{verbosity} {rust_log:?}");
        }
    }

    #[test]
    fn no_filter_hides_an_audit_line() {
        for rust_log in ["off", "error", "bulkhead=off", "bulkhead::audit=off"] {
            let log = logged(&CommonArgs::default(), Some(rust_log), || {
                tracing::info!(target: AUDIT, "recorded");
            });
            assert!(log.contains("recorded"), "{rust_log}");
        }
    }

    #[test]
    fn libraries_are_silent_at_every_level() {
        let log = logged(&CommonArgs::default(), Some("trace"), || {
            // tonic warns about a message that is not UTF-8.
            let _ = tonic::Status::from_header_map(&http::HeaderMap::from_iter([
                (tonic::Status::GRPC_STATUS, 2.into()),
                (tonic::Status::GRPC_MESSAGE, "%ff".parse().unwrap()),
            ]));
            tracing::trace!("ours");
        });
        assert_eq!(log.lines().count(), 1, "{log}");
    }
}
