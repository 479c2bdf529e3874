//! Watches Nodes and Services, and asks the provider about their machines and load balancers. It
//! knows Kubernetes, and no cloud.
//!
//! Internal to Bulkhead: nothing here is a stable API. Each module imports only those below it.

mod app;
mod controllers;

mod context;
mod runtime;

mod cloud;
mod cluster;

mod change;
mod connection;
mod metrics;
mod pace;
mod signal;

pub use self::{
    app::{Peers, main, serve},
    cluster::{Clock, Connector, Retries},
};
