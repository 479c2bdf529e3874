//! Tracing, metrics, admin endpoints, TLS and shutdown for both services.

pub mod admin;
pub mod backoff;
pub mod flags;
pub mod metrics;
pub mod shutdown;
pub mod telemetry;
pub mod text;
pub mod tls;
pub mod trace;
