//! Tracing, metrics, admin endpoints, TLS and shutdown for both services.

#[cfg(feature = "service")]
pub mod admin;
pub mod backoff;
#[cfg(feature = "service")]
pub mod flags;
pub mod grpc;
#[cfg(feature = "service")]
pub mod kubectl_proxy;
#[cfg(feature = "service")]
pub mod metrics;
#[cfg(feature = "service")]
pub mod shutdown;
#[cfg(feature = "service")]
pub mod telemetry;
pub mod text;
pub mod tls;
#[cfg(feature = "trace")]
pub mod trace;
