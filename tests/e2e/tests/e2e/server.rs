//! The provider's gRPC server: who gets in, what they may ask, and how it starts and stops.

mod access;
mod limits;
mod operation;
mod watch;

use anyhow::Result;
use bulkhead_proto::v1::{GetInstanceRequest, instance_service_client::InstanceServiceClient};
use tonic::transport::{Channel, Endpoint};

/// A connection of its own, without the retries of the client library.
async fn connect(endpoint: String) -> Result<Channel> {
    Ok(Endpoint::from_shared(endpoint)?.connect().await?)
}

async fn instances(endpoint: String) -> Result<InstanceServiceClient<Channel>> {
    Ok(InstanceServiceClient::new(connect(endpoint).await?))
}

fn by_id(provider_id: impl Into<String>) -> GetInstanceRequest {
    GetInstanceRequest {
        provider_id: provider_id.into(),
        ..GetInstanceRequest::default()
    }
}
