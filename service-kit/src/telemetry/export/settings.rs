//! Reads the `OTEL_*` variables that the SDK does not, or not as they are specified: case is
//! ignored, and a bad value gets a warning and counts as unset.

use std::{path::PathBuf, str::FromStr, time::Duration};

use opentelemetry_sdk::trace::Sampler;

/// The SDK's 2,048 would drop most spans of a thousand Nodes joining at once.
const QUEUED_SPANS: usize = 16_384;
const SPANS_PER_EXPORT: usize = 512;
/// A batch links each of its callers.
const LINKS_PER_SPAN: u32 = 1024;
const TIMEOUT_MS: u32 = 10_000;
/// Exporters of the specification that are not built in.
const OTHER_EXPORTERS: [&str; 4] = ["console", "logging", "otlp/stdout", "zipkin"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Grpc,
    Http,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TlsPaths {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub protocol: Protocol,
    /// `None` for an endpoint without TLS.
    pub tls: Option<TlsPaths>,
    pub timeout: Duration,
    pub sampler: Sampler,
    pub propagates: bool,
    pub queued_spans: usize,
    pub spans_per_export: usize,
    pub links_per_span: u32,
}

impl Settings {
    /// `None` if nothing asks for export, or it is switched off.
    pub fn read(get: &dyn Fn(&str) -> Option<String>, warnings: &mut Vec<String>) -> Option<Self> {
        let mut variables = Variables { get, warnings };
        let endpoint = get(&variables.otlp("ENDPOINT"));
        if variables.is_true("OTEL_SDK_DISABLED") || !variables.wants_otlp(endpoint.is_some()) {
            return None;
        }
        let endpoint = endpoint.map(|url| url.to_ascii_lowercase());
        variables.choice(&variables.otlp("COMPRESSION"), &["none"]);
        // Zero stands for no limit.
        let timeout = match variables.number(&variables.otlp("TIMEOUT"), |_| true) {
            Some(0) => u32::MAX,
            given => given.unwrap_or(TIMEOUT_MS),
        };
        let propagators =
            variables.choices("OTEL_PROPAGATORS", &["tracecontext", "baggage", "none"]);
        let mut size = |name, default| variables.number(name, |n| *n > 0).unwrap_or(default);
        Some(Self {
            queued_spans: size("OTEL_BSP_MAX_QUEUE_SIZE", QUEUED_SPANS),
            spans_per_export: size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", SPANS_PER_EXPORT),
            links_per_span: (variables.number("OTEL_SPAN_LINK_COUNT_LIMIT", |_| true))
                .unwrap_or(LINKS_PER_SPAN),
            protocol: variables.protocol(endpoint.as_deref().unwrap_or_default()),
            tls: endpoint.and_then(|endpoint| variables.tls(&endpoint)),
            timeout: Duration::from_millis(timeout.into()),
            sampler: variables.sampler(),
            propagates: propagators.is_empty() || propagators.contains(&"tracecontext"),
        })
    }
}

struct Variables<'a> {
    get: &'a dyn Fn(&str) -> Option<String>,
    warnings: &'a mut Vec<String>,
}

impl Variables<'_> {
    fn wants_otlp(&mut self, has_endpoint: bool) -> bool {
        const NAME: &str = "OTEL_TRACES_EXPORTER";
        let values = self.list(NAME);
        for value in values.iter().filter(|it| *it != "otlp" && *it != "none") {
            self.warn(NAME, value, "otlp or none");
        }
        let is_another = |value: &String| value == "none" || OTHER_EXPORTERS.contains(&&**value);
        values.iter().any(|value| value == "otlp") || has_endpoint && !values.iter().any(is_another)
    }

    /// gRPC by default, as in Kubernetes' own components, unless the endpoint is plainly HTTP's.
    fn protocol(&mut self, endpoint: &str) -> Protocol {
        let (name, endpoint) = (self.otlp("PROTOCOL"), endpoint.trim_end_matches('/'));
        // A collector takes both encodings of HTTP on one port.
        let is_http = self.list(&name) == ["http/json"]
            || endpoint.ends_with(":4318")
            || endpoint.ends_with("/v1/traces");
        match self.choice(&name, &["grpc", "http/protobuf"]) {
            Some("grpc") => Protocol::Grpc,
            None if !is_http => Protocol::Grpc,
            _ => Protocol::Http,
        }
    }

    fn tls(&mut self, endpoint: &str) -> Option<TlsPaths> {
        let is_secure = match endpoint.split_once("://") {
            Some((scheme, _)) => scheme == "https",
            None => !self.is_true(&self.otlp("INSECURE")),
        };
        let path = |suffix| (self.get)(&self.otlp(suffix)).map(PathBuf::from);
        is_secure.then(|| TlsPaths {
            ca: path("CERTIFICATE"),
            cert: path("CLIENT_CERTIFICATE"),
            key: path("CLIENT_KEY"),
        })
    }

    fn sampler(&mut self) -> Sampler {
        let known = [
            "always_on",
            "always_off",
            "traceidratio",
            "parentbased_always_on",
            "parentbased_always_off",
            "parentbased_traceidratio",
        ];
        let name = (self.choice("OTEL_TRACES_SAMPLER", &known)).unwrap_or("parentbased_always_on");
        let root = match name.trim_start_matches("parentbased_") {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            _ => {
                let is_ratio = |ratio: &f64| (0.0..=1.0).contains(ratio);
                let ratio = self.number("OTEL_TRACES_SAMPLER_ARG", is_ratio);
                Sampler::TraceIdRatioBased(ratio.unwrap_or(1.0))
            }
        };
        match name.starts_with("parentbased_") {
            true => Sampler::ParentBased(Box::new(root)),
            false => root,
        }
    }

    /// The name of an exporter's variable: the one for traces if that is set.
    fn otlp(&self, suffix: &str) -> String {
        let for_traces = format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}");
        match (self.get)(&for_traces) {
            Some(_) => for_traces,
            None => format!("OTEL_EXPORTER_OTLP_{suffix}"),
        }
    }

    fn list(&self, name: &str) -> Vec<String> {
        let text = (self.get)(name).unwrap_or_default().to_ascii_lowercase();
        let values = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        values.map(str::to_owned).collect()
    }

    fn choices(&mut self, name: &str, known: &[&'static str]) -> Vec<&'static str> {
        let mut chosen = Vec::new();
        for value in self.list(name) {
            match known.iter().find(|it| **it == value) {
                Some(found) => chosen.push(*found),
                None => self.warn(name, &value, &known.join(" or ")),
            }
        }
        chosen
    }

    fn choice(&mut self, name: &str, known: &[&'static str]) -> Option<&'static str> {
        self.choices(name, known).first().copied()
    }

    fn is_true(&mut self, name: &str) -> bool {
        self.choice(name, &["true", "false"]) == Some("true")
    }

    fn number<T: FromStr>(&mut self, name: &str, fits: fn(&T) -> bool) -> Option<T> {
        let text = (self.get)(name)?;
        let number = text.trim().parse().ok().filter(fits);
        if number.is_none() {
            self.warn(name, &text, "a plain number in its range");
        }
        number
    }

    fn warn(&mut self, name: &str, value: &str, instead: &str) {
        (self.warnings).push(format!("{name}: {value:?} is not supported; use {instead}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes `NAME=value` words. A name that starts with `_` is one of the exporter's.
    fn read(words: &str) -> (Option<Settings>, Vec<String>) {
        let get = |name: &str| {
            let short = name.strip_prefix("OTEL_EXPORTER_OTLP");
            let short = short.or(name.strip_prefix("OTEL_"))?;
            let mut pairs = words.split(' ').filter_map(|word| word.split_once('='));
            pairs.find_map(|(key, value)| (key == short).then(|| value.to_owned()))
        };
        let mut warnings = Vec::new();
        (Settings::read(&get, &mut warnings), warnings)
    }

    /// The settings of a process that exports, and how many warnings they cost.
    fn exporting(words: &str) -> (Settings, usize) {
        let (settings, warnings) = read(&format!("TRACES_EXPORTER=otlp {words}"));
        (settings.unwrap(), warnings.len())
    }

    #[test]
    fn export_needs_an_endpoint_or_to_be_asked_for() {
        for (words, exports, warnings) in [
            ("", false, 0),
            ("_ENDPOINT=e", true, 0),
            ("_TRACES_ENDPOINT=e", true, 0),
            ("TRACES_EXPORTER=OTLP", true, 0),
            ("TRACES_EXPORTER=console,otlp", true, 1),
            ("_ENDPOINT=e TRACES_EXPORTER=console", false, 1),
            ("_ENDPOINT=e TRACES_EXPORTER=None", false, 0),
            ("_ENDPOINT=e TRACES_EXPORTER=oltp", true, 1),
            ("_ENDPOINT=e SDK_DISABLED=TRUE", false, 0),
            ("_ENDPOINT=e SDK_DISABLED=1", true, 1),
            ("_ENDPOINT=e _COMPRESSION=gzip", true, 1),
        ] {
            let (settings, said) = read(words);
            let got = (settings.is_some(), said.len());
            assert_eq!(got, (exports, warnings), "{words}");
        }
    }

    #[test]
    fn the_protocol_is_the_chosen_one_or_follows_the_endpoint() {
        for (words, expected, warnings) in [
            ("", Protocol::Grpc, 0),
            ("_ENDPOINT=http://c:4317", Protocol::Grpc, 0),
            ("_ENDPOINT=http://c:4318/", Protocol::Http, 0),
            ("_ENDPOINT=https://c/v1/traces", Protocol::Http, 0),
            ("_ENDPOINT=http://c:4318 _PROTOCOL=GRPC", Protocol::Grpc, 0),
            ("_PROTOCOL=HTTP/Protobuf", Protocol::Http, 0),
            ("_PROTOCOL=http/json", Protocol::Http, 1),
            ("_PROTOCOL=thrift", Protocol::Grpc, 1),
            ("_PROTOCOL=x _TRACES_PROTOCOL=grpc", Protocol::Grpc, 0),
        ] {
            let (settings, said) = exporting(words);
            assert_eq!((settings.protocol, said), (expected, warnings), "{words}");
        }
    }

    #[test]
    fn the_scheme_decides_on_tls_and_insecure_only_without_one() {
        for (words, expected) in [
            ("", false),
            ("_ENDPOINT=http://c", false),
            ("_ENDPOINT=unix:///c", false),
            ("_ENDPOINT=HTTPS://c _INSECURE=true", true),
            ("_ENDPOINT=c:4317", true),
            ("_ENDPOINT=c:4317 _INSECURE=True", false),
        ] {
            assert_eq!(exporting(words).0.tls.is_some(), expected, "{words}");
        }
    }

    #[test]
    fn the_sampler_ignores_case_and_a_bad_ratio() {
        let ratio = "TRACES_SAMPLER=parentbased_traceidratio TRACES_SAMPLER_ARG";
        for (words, expected, warnings) in [
            ("", "ParentBased(AlwaysOn)", 0),
            ("TRACES_SAMPLER=ALWAYS_OFF", "AlwaysOff", 0),
            ("TRACES_SAMPLER=xray", "ParentBased(AlwaysOn)", 1),
            ("TRACES_SAMPLER=traceidratio", "TraceIdRatioBased(1.0)", 0),
            (
                &format!("{ratio}=0.25"),
                "ParentBased(TraceIdRatioBased(0.25))",
                0,
            ),
            (
                &format!("{ratio}=-1"),
                "ParentBased(TraceIdRatioBased(1.0))",
                1,
            ),
        ] {
            let (settings, said) = exporting(words);
            let got = (format!("{:?}", settings.sampler), said);
            assert_eq!(got, (expected.to_owned(), warnings), "{words}");
        }
    }

    #[test]
    fn trace_context_is_carried_unless_the_propagators_leave_it_out() {
        for (value, expected) in [
            ("", (true, 0)),
            ("TraceContext,baggage", (true, 0)),
            ("none", (false, 0)),
            ("baggage", (false, 0)),
            ("b3", (true, 1)),
        ] {
            let (settings, said) = exporting(&format!("PROPAGATORS={value}"));
            assert_eq!((settings.propagates, said), expected, "{value}");
        }
    }

    #[test]
    fn a_bad_number_counts_as_unset_and_a_timeout_of_zero_as_none() {
        let (settings, said) = exporting("_TIMEOUT=5s BSP_MAX_QUEUE_SIZE=0");
        let got = (settings.timeout.as_secs(), settings.queued_spans, said);
        assert_eq!(got, (10, 16_384, 2));
        assert_eq!(exporting("_TIMEOUT=250").0.timeout.as_millis(), 250);
        assert!(exporting("_TIMEOUT=0").0.timeout > Duration::from_secs(86_400));
    }
}
