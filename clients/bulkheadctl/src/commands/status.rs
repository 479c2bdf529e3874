//! `status`: one replica's identity, inventory, budgets and clients.

use bulkhead_client::Client;
use serde_json::{Value, json};

use crate::{
    failure::{Exit, Failure},
    output::{Output, cell, enum_word, fields, items, seconds, table},
    trouble::Trouble,
};

/// What most buckets count.
const REQUESTS: &str = "requests";
const SUMMARY: [(&str, &str); 12] = [
    ("Endpoint", "/endpoint"),
    ("Version", "/version"),
    ("Cloud", "/cloud"),
    ("Region", "/region"),
    ("Cluster", "/clusterId"),
    ("Network", "/networkId"),
    ("Your access", "/access"),
    ("Instances", "/instances"),
    ("Listed, seconds ago", "/listingAgeSeconds"),
    ("Listing error", "/listingError"),
    ("Watchers", "/watchers"),
    ("Borrowing for the leader", "/borrowing"),
];
const BUDGETS: [(&str, &str); 8] = [
    ("ACTION", "/action"),
    ("TOKENS", "/tokens"),
    ("BURST", "/burst"),
    ("RATE", "/rate"),
    ("CONFIGURED", "/configuredRate"),
    ("WAITING", "/waiting"),
    ("BREAKER-OPEN", "/breakerOpen"),
    ("THROTTLED", "/throttled"),
];
const CLIENTS: [(&str, &str); 5] = [
    ("CLIENT", "/clientId"),
    ("PRINCIPAL", "/principal"),
    ("ACCESS", "/access"),
    ("REQUESTS", "/requests"),
    ("REFUSED", "/refused"),
];

pub async fn run(provider: &Client, output: Output) -> Result<Exit, Failure> {
    let identity = provider.get_identity().await?;
    let status = provider.get_status().await?;
    let budgets = status.budgets.iter().map(|budget| {
        json!({
            "action": budget.action,
            "tokens": budget.tokens,
            "burst": budget.burst,
            "rate": budget.rate,
            "configuredRate": budget.configured_rate,
            "waiting": budget.waiting,
            "breakerOpen": budget.breaker_open,
            "throttled": budget.throttled,
            "lastError": budget.last_error,
            "counts": if budget.counts.is_empty() { REQUESTS } else { &budget.counts },
        })
    });
    let troubles =
        Trouble::all(&status.budgets).map(|it| json!({ "detail": it.detail, "fix": it.fix() }));
    let clients = status.clients.iter().map(|client| {
        json!({
            "clientId": client.client_id,
            "principal": client.principal,
            "access": enum_word(client.access().as_str_name(), "ACCESS_"),
            "requests": client.requests,
            "refused": client.refused,
        })
    });
    let capabilities = identity
        .capabilities()
        .map(|c| enum_word(c.as_str_name(), "CAPABILITY_"));
    let json = json!({
        "endpoint": provider.endpoint(),
        "version": identity.version,
        "cloud": identity.cloud,
        "region": identity.region,
        "clusterId": identity.cluster_id,
        "networkId": identity.network_id,
        "access": enum_word(identity.access().as_str_name(), "ACCESS_"),
        "capabilities": Value::from_iter(capabilities),
        "instances": status.instances,
        "listingAgeSeconds": seconds(status.listing_age),
        "listingError": status.listing_error,
        "watchers": status.watchers,
        "borrowing": status.borrowing,
        "budgets": Value::from_iter(budgets),
        "troubles": Value::from_iter(troubles),
        "clients": Value::from_iter(clients),
    });
    output.show(&json, text)?;
    Ok(Exit::Success)
}

fn text(json: &Value) -> String {
    let mut budgets = table(&BUDGETS, items(json, "budgets"));
    for budget in items(json, "budgets").filter(|it| it["counts"] != REQUESTS) {
        let [action, counts] = ["/action", "/counts"].map(|at| cell(budget, at));
        budgets += &format!("\n({action} is no action: it counts {counts}.)");
    }
    let mut parts = vec![fields(&SUMMARY, json), budgets];
    parts.push(table(&CLIENTS, items(json, "clients")));
    parts.extend(items(json, "troubles").map(|trouble| {
        let [detail, fix] = ["/detail", "/fix"].map(|at| cell(trouble, at));
        format!("{detail}\nfix: {fix}")
    }));
    parts.join("\n\n")
}
