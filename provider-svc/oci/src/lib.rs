//! Oracle Cloud behind the cloud trait.

mod actions;
mod api;
mod auth;
mod cloud;
mod config;
mod connect;
mod families;
mod http;
mod instance;
mod listing;
mod lookup;
mod metadata;
mod model;
mod naming;
mod network;
mod oci;
mod page_size;
mod permissions;
mod place;
mod regions;
mod routes;
mod shared_reads;
mod tags;
mod writes;

pub use self::{actions::ACTIONS, config::Settings, connect::connect};
