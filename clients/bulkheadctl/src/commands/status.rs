//! `status`: one replica's identity, inventory, budgets and clients.

use bulkhead_client::Client;
use serde_json::{Value, json};

use crate::{
    failure::{Exit, Failure},
    output::{Output, cell, enum_word, fields, in_scope, items, scoped_table, seconds, table},
    pool_trouble,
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
const SCOPES: [(&str, &str); 6] = [
    ("SCOPE", "/name"),
    ("REGION", "/region"),
    ("NETWORK", "/networkId"),
    ("INSTANCES", "/instances"),
    ("LISTED-SECONDS-AGO", "/listingAgeSeconds"),
    ("LISTING-ERROR", "/listingError"),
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
const POOLED: [(&str, &str); 2] = [("POOL-RATE", "/poolRate"), ("BORROWED", "/borrowed")];
const POOL: [(&str, &str); 8] = [
    ("Pool", "/name"),
    ("Store", "/store"),
    ("Answering", "/answering"),
    ("Error", "/error"),
    ("Pool share", "/share"),
    ("Clusters", "/clusters"),
    ("All shares of reads", "/totalReadShare"),
    ("All shares of writes", "/totalWriteShare"),
];
const CLIENTS: [(&str, &str); 5] = [
    ("CLIENT", "/clientId"),
    ("PRINCIPAL", "/principal"),
    ("ACCESS", "/access"),
    ("REQUESTS", "/requests"),
    ("REFUSED", "/refused"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show the idle budgets of load balancers too
    #[arg(long)]
    all: bool,
}

pub async fn run(provider: &Client, output: Output, args: Args) -> Result<Exit, Failure> {
    let identity = provider.get_identity().await?;
    let status = provider.get_status().await?;
    let budgets = status.budgets.iter().map(|budget| {
        let bucket = json!({
            "action": budget.action,
            "tokens": budget.tokens,
            "burst": budget.burst,
            "rate": budget.rate,
            "configuredRate": budget.configured_rate,
            "waiting": budget.waiting,
            "breakerOpen": budget.breaker_open,
            "throttled": budget.throttled,
            "poolRate": budget.pool_rate,
            "borrowed": budget.borrowed,
            "lastError": budget.last_error,
            "counts": if budget.counts.is_empty() { REQUESTS } else { &budget.counts },
        });
        in_scope(bucket, &budget.scope)
    });
    let troubles = Trouble::all(&status.budgets)
        .map(|it| in_scope(json!({ "detail": it.detail, "fix": it.fix() }), &it.scope));
    let pools = status.pools.iter().map(|pool| {
        let shown = json!({
            "name": pool.name,
            "store": pool.store,
            "answering": pool.answering,
            "error": pool.error,
            "share": pool.share,
            "clusters": pool.clusters,
            "totalReadShare": pool.total_read_share,
            "totalWriteShare": pool.total_write_share,
        });
        in_scope(shown, &pool.scope)
    });
    let pool_troubles = status.pools.iter().flat_map(|pool| {
        let shown = |(detail, fix)| in_scope(json!({ "detail": detail, "fix": fix }), &pool.scope);
        pool_trouble::all(pool).into_iter().map(shown)
    });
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
    let mut json = json!({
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
        "troubles": Value::from_iter(troubles.chain(pool_troubles)),
        "pools": Value::from_iter(pools),
        "clients": Value::from_iter(clients),
    });
    if !identity.scopes.is_empty() {
        let scopes = identity.scopes.iter().zip(&status.scopes);
        json["scopes"] = Value::from_iter(scopes.map(|(scope, status)| {
            json!({
                "name": scope.name,
                "region": scope.region,
                "networkId": scope.network_id,
                "instances": status.instances,
                "listingAgeSeconds": seconds(status.listing_age),
                "listingError": status.listing_error,
            })
        }));
    }
    output.show(&json, |json| text(json, args.all))?;
    Ok(Exit::Success)
}

/// It is full, and has no trouble to tell of.
fn is_idle(budget: &Value) -> bool {
    budget["tokens"].as_f64() >= budget["burst"].as_f64()
        && budget["rate"].as_f64() >= budget["configuredRate"].as_f64()
        && budget["waiting"] == 0
        && budget["breakerOpen"] == false
        && budget["throttled"] == false
        && budget["lastError"] == ""
}

fn budget_table(json: &Value, all: bool) -> String {
    // Those of a further API, as in `elb.AddTags`, are too many for a screen.
    let is_shown = |it: &&Value| all || !cell(it, "/action").contains('.') || !is_idle(it);
    let (shown, idle): (Vec<_>, Vec<_>) = items(json, "budgets").partition(is_shown);
    let pooled = items(json, "pools").next().map_or(&[][..], |_| &POOLED);
    let mut budgets = scoped_table(&[&BUDGETS, pooled].concat(), shown.iter().copied());
    for budget in shown.iter().filter(|it| it["counts"] != REQUESTS) {
        let [action, counts] = ["/action", "/counts"].map(|at| cell(budget, at));
        let remark = format!("\n({action} is no action: it counts {counts}.)");
        if !budgets.contains(&remark) {
            budgets += &remark;
        }
    }
    if !idle.is_empty() {
        budgets += &format!(
            "\n({} more are full and idle. --all shows them.)",
            idle.len()
        );
    }
    budgets
}

fn text(json: &Value, all: bool) -> String {
    let mut parts = vec![fields(&SUMMARY, json), budget_table(json, all)];
    parts.extend(items(json, "pools").map(|pool| {
        let scope = pool.get("scope").map(|_| ("Scope", "/scope"));
        fields(&[scope.as_slice(), &POOL].concat(), pool)
    }));
    if json.get("scopes").is_some() {
        parts.insert(1, table(&SCOPES, items(json, "scopes")));
    }
    parts.push(table(&CLIENTS, items(json, "clients")));
    parts.extend(items(json, "troubles").map(|trouble| {
        let [detail, fix] = ["/detail", "/fix"].map(|at| cell(trouble, at));
        match trouble.get("scope") {
            Some(_) => format!("in scope {}, {detail}\nfix: {fix}", cell(trouble, "/scope")),
            None => format!("{detail}\nfix: {fix}"),
        }
    }));
    parts.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_further_apis_budgets_only_those_in_use_or_in_trouble_are_shown() {
        let idle = json!({
            "action": "elb.Idle", "tokens": 5.0, "burst": 5.0, "rate": 1.0, "configuredRate": 1.0,
            "waiting": 0, "breakerOpen": false, "throttled": false, "lastError": "", "counts": REQUESTS,
        });
        let signs = json!({
            "tokens": 4.5, "rate": 0.5, "waiting": 1, "breakerOpen": true, "throttled": true, "lastError": "500",
        });
        let busy = signs.as_object().unwrap().iter().map(|(key, value)| {
            let mut budget = idle.clone();
            (budget["action"], budget[key]) = ("elb.Busy".into(), value.clone());
            budget
        });
        let rows = |all| {
            let mut budgets = Vec::from_iter(busy.clone().chain(vec![idle.clone(); 61]));
            budgets[6]["action"] = "Main".into();
            let text = budget_table(&json!({ "budgets": budgets }), all);
            ["Main", "Busy", "Idle", "(60 more"].map(|word| text.matches(word).count())
        };
        assert_eq!(rows(false), [1, 6, 0, 1]);
        assert_eq!(rows(true), [1, 6, 60, 0]);
    }
}
