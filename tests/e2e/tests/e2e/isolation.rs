//! One bad Node, webhook or setting harms nothing else.

mod bad_input;
mod peers;
mod stuck_writes;
mod undone_writes;

use anyhow::Result;
use bulkhead_lab::Identity;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::Patch;
use serde_json::json;

/// A write by another client, which waits for as long as the API server takes.
async fn patient_write(identity: &Identity, node: &str) -> Result<()> {
    let patch = Patch::Merge(json!({ "metadata": { "labels": { "touched": "true" } } }));
    Api::<Node>::all(identity.client().await?)
        .patch(node, &Default::default(), &patch)
        .await?;
    Ok(())
}
