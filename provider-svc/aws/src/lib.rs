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

pub use self::{actions::ACTIONS, config::Settings, connect::connect};
