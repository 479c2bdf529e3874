//! `routes`: every route of the cluster's tables, in order of table and address.

use bulkhead_client::Client;
use bulkhead_proto::v1::ListRoutesRequest;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::{
    failure::{Exit, Failure},
    output::{Output, in_scope, items, scoped_table},
};

const COLUMNS: [(&str, &str); 5] = [
    ("TABLE", "/table"),
    ("DESTINATION", "/destination"),
    ("TARGET", "/target"),
    ("INSTANCE", "/instanceId"),
    ("BLACKHOLE", "/blackhole"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the tables of this one of the provider's scopes
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scope: Option<String>,
}

pub async fn run(provider: &Client, output: Output, args: Args) -> Result<Exit, Failure> {
    let scope = args.scope.unwrap_or_default();
    let request = ListRoutesRequest {
        scope: scope.clone(),
    };
    let mut tables = provider.list_routes_with(request).await?.tables;
    if !scope.is_empty() && tables.iter().any(|table| table.scope != scope) {
        let why = "this provider is too old to have scopes";
        return Err(Failure::new(Exit::Failed, why));
    }
    for table in &mut tables {
        table
            .routes
            .sort_by_cached_key(|route| route.destination.parse::<IpNet>().ok());
    }
    let routes = tables.iter().flat_map(|table| {
        table.routes.iter().map(|route| {
            let route = json!({
                "table": table.id,
                "destination": route.destination,
                "target": route.target,
                "instanceId": route.instance_id,
                "blackhole": route.blackhole,
            });
            in_scope(route, &table.scope)
        })
    });
    let json = json!({
        "tables": Value::from_iter(tables.iter().map(|table| table.id.as_str())),
        "routes": Value::from_iter(routes),
    });
    output.show(&json, |json| scoped_table(&COLUMNS, items(json, "routes")))?;
    Ok(Exit::Success)
}
