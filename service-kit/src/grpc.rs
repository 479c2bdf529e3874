//! The outcome of a gRPC call on its span, in OpenTelemetry's terms.

use tracing::Span;

/// By their numbers.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Fills the fields named here, which `span` must have declared as empty.
pub fn record_status(span: &Span, code: i32, is_error: bool) {
    let name = *CODES.get(code as usize).unwrap_or(&"UNKNOWN");
    // The conventions have renamed this twice, and each name has its readers.
    span.record("rpc.grpc.status_code", code);
    span.record("rpc.response.status_code", name);
    span.record("rpc.status_code", name);
    if is_error {
        span.record("otel.status_code", "error");
        span.record("error.type", name);
    }
}
