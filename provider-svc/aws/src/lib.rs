//! EC2 and ELB behind the cloud trait.

mod actions;
mod addresses;
mod balancing;
mod cloud;
mod config;
mod connect;
mod credentials;
mod describe;
mod ec2;
mod error;
mod filter;
mod http;
mod instance;
mod late_labels;
mod metadata;
mod naming;
mod page_size;
mod pages;
mod permission_check;
mod permissions;
mod replies;
mod routes;
mod sdk;
mod tags;
mod writes;

use std::sync::LazyLock;

use bulkhead_provider_core::cloud::Action;

use self::balancing::actions::{v1, v2};
pub use self::{config::Settings, connect::connect};

/// Every bucket that the provider draws on.
pub static ACTIONS: LazyLock<Vec<Action>> =
    LazyLock::new(|| [actions::ALL, v1::ALL, v2::ALL].concat());
