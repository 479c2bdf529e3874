//! Kubernetes: the view of the Nodes and the Services, the Lease, and the one writer.

mod api;
mod arriving;
mod config;
mod election;
mod fence;
mod lease;
mod node_watch;
mod nodes;
mod reader;
mod service_watch;
mod services;
mod trimmed;
mod writer;

pub use self::api::{Connector, Retries};
pub(crate) use self::{
    api::ApiServer,
    config::load_config,
    election::Elector,
    fence::Fence,
    node_watch::NodeWatch,
    nodes::Nodes,
    reader::{Reader, Unknown, Watch},
    service_watch::ServiceWatch,
    services::Services,
    writer::{
        Authority, Details, Look, Proposal, Record, Report, Warning, WriteError, WritePath, Writer,
    },
};

/// Tells the time of day, by which only the age of an object is judged.
pub type Clock = fn() -> k8s_openapi::jiff::Timestamp;
