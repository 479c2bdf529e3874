//! End-to-end tests: both services as processes, against real servers and a simulated cloud.

mod ask;
mod aws_reads;
mod aws_settings;
mod bulkheadctl;
mod deploy;
mod instance_writes;
mod node_labels;
mod server;
mod tagging;
