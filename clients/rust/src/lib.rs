//! A Rust client of the provider.
