//! The floor: a client that knows every answer, and only makes each Node's two writes.

use anyhow::{Context, Result};
use bulkhead_lab::Cluster;
use bulkhead_lab::ec2::Instance;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde_json::json;

/// Enough to keep the API server busy, and too few to make it queue them.
const PARALLEL_NODES: usize = 32;
/// The cheapest reply that a write can ask for.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub async fn join(cluster: &Cluster, instances: &[Instance]) -> Result<()> {
    let client = cluster.controller().client().await?;
    let writes = stream::iter(instances).map(|instance| write(&client, instance));
    writes.buffer_unordered(PARALLEL_NODES).try_collect().await
}

async fn write(client: &Client, instance: &Instance) -> Result<()> {
    let name = &instance.private_dns_name;
    let status = json!({ "status": { "addresses": [
        { "type": "InternalIP", "address": instance.private_ip().context("no address")? },
        { "type": "InternalDNS", "address": name },
        { "type": "Hostname", "address": name },
    ] } });
    let identity = json!({
        "metadata": { "labels": {
            "beta.kubernetes.io/instance-type": instance.instance_type,
            "failure-domain.beta.kubernetes.io/region": instance.region,
            "failure-domain.beta.kubernetes.io/zone": instance.zone,
            "node.kubernetes.io/instance-type": instance.instance_type,
            "topology.k8s.aws/zone-id": "use1-az1",
            "topology.kubernetes.io/region": instance.region,
            "topology.kubernetes.io/zone": instance.zone,
        } },
        "spec": { "providerID": instance.provider_id(), "taints": null },
    });
    let (nodes, params) = (Request::new("/api/v1/nodes"), PatchParams::default());
    for mut request in [
        nodes.patch_subresource("status", name, &params, &Patch::Merge(status))?,
        nodes.patch(name, &params, &Patch::Merge(identity))?,
    ] {
        request
            .headers_mut()
            .insert("accept", METADATA_ONLY.parse()?);
        client.request_text(request).await?;
    }
    Ok(())
}
