//! Carries W3C trace context across calls. All of it is inert while export is off.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderMap;
use opentelemetry::{Context, propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The length that W3C asks every service to pass on. Each span that waits for export has a copy.
const MAX_TRACESTATE: usize = 512;

static PROPAGATES: AtomicBool = AtomicBool::new(true);

/// While it is off, no context is sent or taken up.
#[cfg(feature = "service")]
pub(crate) fn set_propagation(on: bool) {
    PROPAGATES.store(on, Relaxed);
}

/// Writes the current span's context into outgoing headers.
pub fn inject(headers: &mut HeaderMap) {
    if !PROPAGATES.load(Relaxed) {
        return;
    }
    let context = Span::current().context();
    TraceContextPropagator::new().inject_context(&context, &mut HeaderInjector(headers));
}

/// Makes the caller's span, if the headers name one, the parent. Call it before entering `span`.
pub fn set_remote_parent(span: &Span, headers: &HeaderMap) {
    if span.is_disabled() || !PROPAGATES.load(Relaxed) {
        return;
    }
    let mut kept = HeaderMap::new();
    for name in ["traceparent", "tracestate"] {
        if let Some(value) = headers
            .get(name)
            .filter(|value| value.len() <= MAX_TRACESTATE)
        {
            kept.insert(name, value.clone());
        }
    }
    let context = TraceContextPropagator::new()
        .extract_with_context(&Context::new(), &HeaderExtractor(&kept));
    if context.span().span_context().is_valid() {
        // Fails when export is off, and then there is no trace to join.
        let _ = span.set_parent(context);
    }
}

/// Records that `span` also works for `to`, as a batch does for each of its callers.
pub fn link(span: &Span, to: &Span) {
    span.add_link(to.context().span().span_context().clone());
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    fn passed_on(traceparent: &str, tracestate: &str) -> [String; 2] {
        let provider = SdkTracerProvider::builder().build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        let _guard = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
        let mut headers = HeaderMap::new();
        headers.insert("traceparent", traceparent.parse().unwrap());
        headers.insert("tracestate", tracestate.parse().unwrap());
        let span = tracing::info_span!("call");
        set_remote_parent(&span, &headers);
        headers.clear();
        span.in_scope(|| inject(&mut headers));
        let text = |name| {
            headers
                .get(name)
                .map_or("", |value| value.to_str().unwrap())
        };
        ["traceparent", "tracestate"].map(|name| text(name).to_owned())
    }

    #[test]
    fn a_callers_trace_continues_and_a_malformed_one_starts_afresh() {
        let trace = "00-0af7651916cd43dd8448eb211c80319c-";
        let received = format!("{trace}b7ad6b7169203331-01");
        let [sent, state] = passed_on(&received, "a=b");
        assert!(sent.starts_with(trace) && sent != received, "{sent}");
        assert_eq!(passed_on("junk", "")[0].len(), received.len());

        let long = format!("a={0:b<200},c={0:b<200},d={0:b<200}", "");
        assert_eq!([&state, &passed_on(&received, &long)[1]], ["a=b", ""]);
    }
}
