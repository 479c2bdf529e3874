//! A real API server's protobuf must read as its JSON does.

use std::time::Duration;

use anyhow::{Context as _, Result};
use bulkhead_lab::Cluster;
use futures::TryStreamExt;
use http::{Method, StatusCode};
use serde_json::json;

use super::{Outline, Page, Versioned};
use crate::api_server::{
    ApiError, ApiServer, Connector, Encoded, JSON, PROTOBUF_OR_JSON, json_bytes, load_config,
};

const DEADLINE: Duration = Duration::from_secs(60);
const NODES: &str = "/api/v1/nodes";
const NODE: &str = "/api/v1/nodes/n";
const LAST_SECOND: &str = "9999-12-31T23:59:59Z";

/// Has every field that is read, and an annotation that is not UTF-8.
async fn create_a_full_node(api: &ApiServer) -> Result<()> {
    let node = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": "n",
            "labels": {"b": "2", "a": ""},
            "annotations": {"bytes": "<##>", "quoted": "\"é\"\n", "long": "x".repeat(600)},
            "finalizers": ["example.com/hold"],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Machine", "name": "m", "uid": "u"}],
        },
        "spec": {
            "providerID": "test://here/m1",
            "podCIDRs": ["10.1.0.0/24", "fd00::/64"],
            "taints": [
                {"key": "plain", "effect": "NoSchedule"},
                {"key": "late", "value": "v", "effect": "NoExecute", "timeAdded": LAST_SECOND},
            ],
        },
        "status": {
            "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}],
            "conditions": [
                {"type": "NetworkUnavailable", "status": "Unknown"},
                {"type": "Ready", "status": "True", "reason": "Fine", "message": "all well"},
            ],
            "images": [{"names": ["pause"]}],
        },
    });
    let created = api.send(Method::POST, NODES, JSON, json_bytes(&node), DEADLINE);
    let mut node = created.await?.to_vec();
    let mark = node.windows(4).position(|bytes| bytes == b"<##>");
    node[mark.context("no mark")? + 1] = 0xff;
    let protobuf = "application/vnd.kubernetes.protobuf";
    (api.send(Method::PUT, NODE, protobuf, node.into(), DEADLINE)).await?;
    (api.send(Method::DELETE, NODE, JSON, "".into(), DEADLINE)).await?;
    Ok(())
}

async fn first_event(api: &ApiServer, query: &str) -> Result<(String, Encoded)> {
    let path = format!("{NODES}?watch=true&timeoutSeconds=60&{query}");
    let event = api.watch(&path, DEADLINE).await?.try_next().await?;
    let event = event.context("no event")?;
    Ok((event.kind, event.object))
}

#[tokio::test]
async fn nodes_listings_watches_and_errors_read_the_same() -> Result<()> {
    let cluster = Cluster::start().await?;
    let connector = Connector::to(load_config(Some(cluster.admin().kubeconfig()), None).await?);
    let json = ApiServer::new(&connector, JSON)?;
    let protobuf = ApiServer::new(&connector, PROTOBUF_OR_JSON)?;
    create_a_full_node(&protobuf).await?;
    // Its watch cache forgets what came before, so that the first version is too old to watch.
    cluster.restart().await?;

    let expected = Versioned::decode(&Encoded::within(json.get(NODE, DEADLINE).await?)?)?;
    let node = &expected.node;
    assert_eq!(node.annotations.get("bytes"), Some("<\u{fffd}#>"));
    assert_eq!(node.taints[1].time_added.as_deref(), Some(LAST_SECOND));
    assert!(node.deleted.is_some() && node.is_ready());

    for (api, is_protobuf) in [(&json, false), (&protobuf, true)] {
        let got = Encoded::within(api.get(NODE, DEADLINE).await?)?;
        let mut page = Page::decode(api.get(NODES, DEADLINE).await?)?;
        assert!(page.metadata.resource_version.parse::<u64>()? >= expected.version);
        let (kind, watched) = first_event(api, "resourceVersion=0").await?;
        assert_eq!(kind, "ADDED");
        for object in [got, page.items.remove(0), watched] {
            assert_eq!(matches!(object, Encoded::Protobuf(_)), is_protobuf);
            assert_eq!(Versioned::decode(&object)?, expected);
            assert_eq!(Outline::of(&object)?.name, "n");
        }

        let missing = api.get("/api/v1/nodes/missing", DEADLINE).await;
        assert_eq!(
            missing.err().context("it exists")?.to_string(),
            r#"the API server answered 404: nodes "missing" not found"#
        );
        let (kind, status) = first_event(api, "resourceVersion=1").await?;
        assert_eq!(kind, "ERROR");
        assert!(ApiError::of_event(&status).is(StatusCode::GONE));
    }
    Ok(())
}
