//! Tracing, metrics, admin endpoints, TLS and shutdown for both services.
