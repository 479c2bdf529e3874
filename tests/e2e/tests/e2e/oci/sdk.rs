//! Oracle's Python SDK as a witness, so that the simulator and the signer do not judge each other.

use anyhow::Result;
use bulkhead_lab::oci::{COMPARTMENT, Oci, REGION, ROUTE_TABLE, TENANCY, USER};
use bulkhead_lab::{Launch, Tool, run, workspace_root};
use bulkhead_proto::v1::TerminateInstancesRequest;
use serde_json::{Value, json};

use super::start;
use crate::ask::{Asker, by_id, refusal, route};

const PASSPHRASE: &str = "open sesame";

async fn sdk(oci: &Oci, command: &str, requests: Value) -> Result<Value> {
    let given = json!({
        "url": oci.url(), "region": REGION, "compartment": COMPARTMENT, "table": ROUTE_TABLE,
        "tenancy": TENANCY, "user": USER, "fingerprint": oci.fingerprint(), "key": oci.user_key(),
        "passphrase": PASSPHRASE, "requests": requests,
    });
    let mut python = Tool::OciPython.command()?;
    python
        .arg(workspace_root().join("tests/oci-sim/oracle_sdk.py"))
        .args([command, &given.to_string()])
        .env("OCI_METADATA_BASE_URL", oci.metadata_url())
        .env("no_proxy", "*");
    Ok(serde_json::from_str(&run(python).await?.success()?)?)
}

#[tokio::test]
async fn oracles_sdk_works_against_the_simulator() -> Result<()> {
    let oci = Oci::start()?;
    oci.launch_many(3);
    oci.with(|tenancy| (tenancy.page_size, tenancy.empty_pages) = (2, true));

    let expected = json!({
        "states": ["RUNNING", "RUNNING", "RUNNING"],
        "attachments": 3,
        "address": [true, "10.0.16.1", "node1"],
        "ranges": ["10.0.0.0/16"],
        "route before forwarding": "400 InvalidParameter",
        "rules sent back as read": "400 InvalidParameter",
        "route": "accepted",
        "route with a stale etag": "412 NoEtagMatch",
        "tags": {"team": "å"},
        "terminate": 204,
        "unknown instance": "404 NotAuthorizedOrNotFound",
        "another key": "401 NotAuthenticated",
        "instance principal": 200,
    });
    assert_eq!(sdk(&oci, "exercise", Value::Null).await?, expected);
    Ok(())
}

#[tokio::test]
async fn our_signatures_equal_the_sdks() -> Result<()> {
    let (oci, provider) = start().await?;
    let id = oci.launch().id;
    oci.with(|tenancy| tenancy.empty_pages = true);
    provider.members().await?;
    provider
        .sync_routes(vec![route("10.244.0.0/24", &id)])
        .await?;
    let terminate = TerminateInstancesRequest {
        provider_ids: vec![id],
        ..TerminateInstancesRequest::default()
    };
    provider.client.terminate_instances(terminate).await?;
    let ours = oci.requests();
    for kind in ["GET", "PUT", "DELETE", "page="] {
        assert!(
            ours.iter()
                .any(|it| it.method == kind || it.target.contains(kind)),
            "{kind}"
        );
    }

    let unsigned = ours.iter().map(|it| {
        json!({"method": it.method, "target": it.target, "date": it.header("date"), "body": it.body})
    });
    let theirs: Vec<String> = serde_json::from_value(sdk(&oci, "sign", unsigned.collect()).await?)?;

    assert_eq!(theirs.len(), ours.len());
    for (ours, authorization) in ours.iter().zip(theirs) {
        let mut theirs = ours.clone();
        theirs.headers.insert("authorization".into(), authorization);
        for field in ["signature", "headers", "keyId", "algorithm", "version"] {
            let expected = theirs.signature_field(field).unwrap();
            assert_eq!(
                ours.signature_field(field),
                Some(expected),
                "{}",
                ours.target
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn keys_that_another_library_encoded_and_encrypted_sign() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    let keys: Vec<String> = serde_json::from_value(sdk(&oci, "encode", Value::Null).await?)?;
    let launch = |key: &str, line: &str| {
        Launch::oci_provider(&oci)
            .cloud_config(format!("{}  {line}\n", oci.cloud_config_with_key(key)))
    };
    for (key, field) in keys
        .iter()
        .zip(["passphrase", "key_passphrase", "passphrase"])
    {
        let provider = Asker::start(launch(key, &format!("{field}: {PASSPHRASE}"))).await?;
        provider.found(by_id(&id)).await?;
    }
    for encrypted in &keys[1..] {
        let printed = refusal(launch(encrypted, "")).await?;
        assert!(printed.contains("set auth.passphrase"), "{printed}");
        let printed = refusal(launch(encrypted, "passphrase: open barley")).await?;
        assert!(
            printed.contains("check auth.passphrase") && !printed.contains("barley"),
            "{printed}"
        );
    }
    Ok(())
}
