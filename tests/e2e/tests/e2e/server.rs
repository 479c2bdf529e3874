//! The provider's gRPC server: who gets in, what they may ask, and how it starts and stops.

mod access;
mod limits;
mod log;
mod memory;
mod operation;
mod watch;

use anyhow::Result;
use bulkhead_proto::{
    retry_delay,
    v1::{GetInstanceRequest, instance_service_client::InstanceServiceClient},
};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

/// A connection of its own, without the retries of the client library.
async fn connect(endpoint: String) -> Result<Channel> {
    Ok(Endpoint::from_shared(endpoint)?.connect().await?)
}

async fn instances(endpoint: String) -> Result<InstanceServiceClient<Channel>> {
    Ok(InstanceServiceClient::new(connect(endpoint).await?))
}

fn assert_refused(status: &Status, limit: &str) {
    assert_eq!(status.code(), Code::ResourceExhausted, "{status}");
    assert!(status.message().contains(limit), "{status}");
    assert!(retry_delay(status).is_some_and(|delay| !delay.is_zero()));
}

fn by_id(provider_id: impl Into<String>) -> GetInstanceRequest {
    GetInstanceRequest {
        provider_id: provider_id.into(),
        ..GetInstanceRequest::default()
    }
}
