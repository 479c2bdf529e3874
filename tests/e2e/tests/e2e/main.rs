//! End-to-end tests: both services as processes, against real servers and a simulated cloud.

mod instance_writes;
mod node_labels;
mod server;
mod tagging;
