//! End-to-end tests: both services as processes, against real servers and a simulated cloud.

mod api_examples;
mod ask;
mod aws_reads;
mod aws_settings;
mod bulkheadctl;
mod cloud_node;
mod controller;
mod demo;
mod deploy;
mod destruction;
mod every_cloud;
mod go_client;
mod instance_writes;
mod isolation;
mod lifecycle;
mod node_ipam;
mod node_labels;
mod node_termination;
mod oci;
mod routes;
mod scene;
mod server;
mod side_by_side;
mod soak;
mod stale_answers;
mod tagging;
