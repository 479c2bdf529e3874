//! Watches Nodes and asks the provider about their machines. It knows Kubernetes, and no cloud.

mod api_server;
mod connection;
mod controllers;
pub mod explain;
#[cfg(test)]
mod fake_cluster;
mod flags;
mod framework;
mod gateway;
mod gone;
mod instances;
mod leader;
mod metrics;
mod node;
mod provider;
mod run;
mod service;

pub use run::main;
