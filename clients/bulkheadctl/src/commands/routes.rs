//! `routes`: every route of the cluster's tables, in order of table and address.

use bulkhead_client::Client;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::{
    failure::{Exit, Failure},
    output::{Output, items, table},
};

const COLUMNS: [(&str, &str); 5] = [
    ("TABLE", "/table"),
    ("DESTINATION", "/destination"),
    ("TARGET", "/target"),
    ("INSTANCE", "/instanceId"),
    ("BLACKHOLE", "/blackhole"),
];

pub async fn run(provider: &Client, output: Output) -> Result<Exit, Failure> {
    let mut tables = provider.list_routes().await?.tables;
    for table in &mut tables {
        table
            .routes
            .sort_by_cached_key(|route| route.destination.parse::<IpNet>().ok());
    }
    let routes = tables.iter().flat_map(|table| {
        table.routes.iter().map(|route| {
            json!({
                "table": table.id,
                "destination": route.destination,
                "target": route.target,
                "instanceId": route.instance_id,
                "blackhole": route.blackhole,
            })
        })
    });
    let json = json!({
        "tables": Value::from_iter(tables.iter().map(|table| table.id.as_str())),
        "routes": Value::from_iter(routes),
    });
    output.show(&json, |json| table(&COLUMNS, items(json, "routes")))?;
    Ok(Exit::Success)
}
