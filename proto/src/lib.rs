//! The `bulkhead.v1` gRPC contract, and the few rules of it that both ends must apply alike.

mod errors;
mod instance;
mod naming;

pub use errors::{retry_delay, status_with_retry};
pub use instance::short_name;
pub use naming::{InstanceRef, NamingRules, NotOurs};

/// The generated messages, clients and servers.
#[allow(clippy::large_enum_variant, clippy::doc_overindented_list_items)]
pub mod v1 {
    tonic::include_proto!("bulkhead.v1");
}

/// The encoded descriptors, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The metadata key by which a client names itself in the provider's metrics and traces.
pub const CLIENT_ID_HEADER: &str = "x-client-id";

/// The annotation of an instance, and so of its Node, that names its scope unless that is the first.
pub const SCOPE_ANNOTATION: &str = "bulkhead.internal/scope";

/// The most items that one batch call or page may hold.
pub const MAX_BATCH: usize = 1000;
