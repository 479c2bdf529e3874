//! A module for each controller: its flags and its `decide`. None names another.

pub mod cloud_node;
pub mod cloud_node_lifecycle;
pub mod node_ipam;
pub mod node_labels;
pub mod node_termination;
pub mod route;
pub mod service;
pub mod tagging;
