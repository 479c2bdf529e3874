//! An API server that is busy, and a provider that has changed.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::oci::{Oci, ROUTE_TABLE};
use bulkhead_lab::{
    Admission, Cluster, Identity, Lab, Launch, TestNode, WEBHOOK_LABEL, Webhook, eventually, stays,
    until,
};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use kube::Api;
use serde_json::{from_value, json};

use super::patient_write;
use crate::controller::{election::LEASE, register};
use crate::routes::{cidr, with_routes};

/// What one share of the API server's default concurrency comes to.
const SEATS: usize = 3;

/// Puts all requests of these users in a priority level of one share, which queues.
async fn share_a_small_level(cluster: &Cluster, users: [&Identity; 2]) -> Result<()> {
    let level: PriorityLevelConfiguration = from_value(json!({
        "metadata": { "name": "small" },
        "spec": { "type": "Limited", "limited": {
            "nominalConcurrencyShares": 1,
            "borrowingLimitPercent": 0,
            "limitResponse": { "type": "Queue", "queuing": {} },
        }},
    }))?;
    let (all, subjects) = (
        ["*"],
        users.map(|one| json!({ "kind": "User", "user": { "name": one.user } })),
    );
    let schema: FlowSchema = from_value(json!({
        "metadata": { "name": "small" },
        "spec": {
            "priorityLevelConfiguration": { "name": "small" },
            "matchingPrecedence": 850,
            "rules": [{
                "subjects": subjects,
                "resourceRules": [{
                    "verbs": all, "apiGroups": all, "resources": all,
                    "namespaces": all, "clusterScope": true,
                }],
                "nonResourceRules": [{ "verbs": all, "nonResourceURLs": all }],
            }],
        },
    }))?;
    let (levels, schemas) = (Api::all(cluster.client()), Api::all(cluster.client()));
    levels.create(&Default::default(), &level).await?;
    schemas.create(&Default::default(), &schema).await?;
    eventually("the level to be in force", async || {
        let schema = json!(schemas.get("small").await?);
        ensure!(schema["status"]["conditions"][0]["reason"] == "Found");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_busy_api_server_is_not_taken_for_a_dead_one() -> Result<()> {
    let lab = &Lab::start().await?;
    let cluster = &lab.cluster;
    let hog = cluster.identity("hog").await?;
    share_a_small_level(cluster, [&hog, cluster.controller()]).await?;
    // A request may queue for 15 s before the API server refuses it.
    let hang = Admission::HangThenIgnore { seconds: 13 };
    let webhook = Webhook::start(cluster, "slow.lab.example", "slow", hang).await?;
    let slow = Vec::from_iter((0..SEATS).map(|n| format!("slow-{n}")));
    let nodes = (slow.iter()).map(|name| TestNode::named(name).label(WEBHOOK_LABEL, "slow"));
    cluster.create_all(nodes).await?;
    let provider = lab.provider().start().await?;
    let controller = lab.controller(&provider).start().await?;
    controller.wait_until_ready().await?;

    let hold_the_seats = try_join_all(slow.iter().map(|name| patient_write(&hog, name)));
    let meanwhile = async {
        until("every seat to be taken", || webhook.calls() == SEATS).await?;
        let name = register(lab, |node| node).await?;
        let queued = async {
            let began = Instant::now();
            hog.client().await?.apiserver_version().await?;
            println!("/version took {:?}", began.elapsed());
            ensure!(webhook.ended() > 0, "the priority level was not full");
            Ok(())
        };
        let ready = stays(Duration::from_secs(13), "it is ready", async || {
            let (status, body) = controller.admin("/readyz").await?;
            ensure!(status == 200, "/readyz answered {status}: {body}");
            Ok(())
        });
        tokio::try_join!(queued, ready)?;
        cluster.wait_joined(&name).await
    };
    tokio::try_join!(hold_the_seats, meanwhile).map(drop)
}

#[tokio::test]
async fn a_capability_that_the_provider_gains_is_used_under_the_same_lease() -> Result<()> {
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    let whole = oci.cloud_config();
    let without_routes = whole.replace(&format!("routeTables: [{ROUTE_TABLE}]\n"), "");
    let provider = Launch::oci_provider(&oci).cloud_config(without_routes);
    let provider = provider.start().await?;
    let controller = with_routes(Launch::controller(&cluster, &provider));
    let _controller = controller.without("--leader-elect").start().await?;
    let instance = oci.launch();
    let node = TestNode::joining_oci(&instance).pod_cidr(cidr(0));
    cluster.create(node).await?;
    cluster.wait_joined(instance.host_label()).await?;
    let tenure = async || {
        let leases = Api::<Lease>::namespaced(cluster.client(), "kube-system");
        let lease = leases.get(LEASE).await?.spec.unwrap_or_default();
        anyhow::Ok((
            lease.holder_identity,
            lease.acquire_time,
            lease.lease_transitions,
        ))
    };
    let before = tenure().await?;
    let is_routed = || oci.routes().contains_key(&cidr(0));
    assert!(!is_routed());

    fs::write(provider.dir().join("cloud.conf"), whole)?;
    provider.restart().await?;
    until("the Node's route", is_routed).await?;
    assert_eq!(tenure().await?, before);
    Ok(())
}
