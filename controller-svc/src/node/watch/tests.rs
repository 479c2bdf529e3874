use serde_json::{Value, json};

use super::*;
use crate::fake_cluster::{FakeCluster, Reply, node_json, page};

fn undecodable(name: &str, version: u64) -> Value {
    let mut node = node_json(name, version);
    node["spec"] = json!({"taints": 7});
    node
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_decoded_stops_neither_the_listing_nor_the_watch() {
    let cluster = FakeCluster::start("", |request| match request.contains("watch=true") {
        false => page(vec![undecodable("bad", 1), node_json("listed", 1)], ""),
        true => Reply::Open(vec![
            json!({"type": "MODIFIED", "object": undecodable("listed", 2)}),
            json!({"type": "ADDED", "object": node_json("watched", 3)}),
        ]),
    })
    .await;
    sleep(Duration::from_secs(5)).await;
    let known = ["bad", "listed", "watched"].map(|name| cluster.service.nodes.get(name).is_some());
    assert_eq!(known, [false, true, true]);
    assert_eq!(cluster.service.metrics.undecodable_nodes.get(), 2);
    assert_eq!(cluster.seconds_of("watch=true"), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_resumed_from_its_last_bookmark_without_an_outage() {
    let cluster = FakeCluster::start("", |request| match request.contains("watch=true") {
        false => page(Vec::new(), ""),
        true => Reply::Open(vec![
            json!({"type": "BOOKMARK", "object": node_json("", 42)}),
        ]),
    })
    .await;
    cluster.service.api_server.until_up().await;
    let outage = timeout(
        Duration::from_secs(40),
        cluster.service.api_server.until_down(),
    );
    assert!(outage.await.is_err());
    assert_eq!(cluster.seconds_of("watch=true"), [0, 15, 30]);
    assert_eq!(cluster.seconds_of("resourceVersion=42").len(), 2);
    assert_eq!(cluster.seconds_of("limit="), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_listing_waits_as_long_as_it_is_told() {
    let cluster = FakeCluster::start("", |_| Reply::Throttled(7)).await;
    sleep(Duration::from_secs(20)).await;
    assert_eq!(cluster.seconds_of("limit="), [0, 7, 14]);
}
