//! `get`: found, absent or unknown, for each target.

use std::net::IpAddr;

use bulkhead_client::{Client, Lookup};
use bulkhead_proto::{
    NamingRules, NotOurs,
    v1::{BatchGetInstancesRequest, InstanceQuery},
};
use serde_json::{Value, json};

use super::{Columns, Freshness, naming};
use crate::{
    failure::{Exit, Failure},
    instance_view,
    output::{Output, items, note},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An instance ID, a providerID, a Node's name or an IP address
    #[arg(required_unless_present = "ip", value_name = "TARGET")]
    targets: Vec<String>,

    /// An IP address that is not to be taken for a Node's name, as IPv4 is on OCI; repeatable
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    ip: Vec<String>,

    #[command(flatten)]
    columns: Columns,

    #[command(flatten)]
    freshness: Freshness,
}

pub async fn run(provider: &Client, output: Output, args: Args) -> Result<Exit, Failure> {
    let identity = provider.get_identity().await?;
    let naming = naming(&identity)?;
    // Where people choose the names, an IPv4 address may be one.
    let cloud_gives_names = (identity.naming).is_some_and(|it| !it.node_name_patterns.is_empty());
    let is_address = |target: &str| {
        let address = target.trim().trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_ipv6() || cloud_gives_names)
    };
    let targets = args.targets.iter().map(|target| match is_address(target) {
        true => by_address(target),
        false => query(&naming, target),
    });
    let request = BatchGetInstancesRequest {
        queries: targets
            .chain(args.ip.iter().map(|it| by_address(it)))
            .collect(),
        max_age: args.freshness.max_age(),
        allow_stale: args.freshness.allow_stale,
        ..Default::default()
    };
    let lookups = provider.batch_get_instances(request).await;
    let answers = args.targets.iter().chain(&args.ip).zip(lookups);
    let (results, exits): (Vec<Value>, Vec<Exit>) = answers
        .map(|(target, lookup)| report(&naming, target, lookup))
        .unzip();
    output.show(&json!({ "results": results }), |json| {
        let found = Vec::from_iter(items(json, "results").filter_map(|it| it.get("instance")));
        if found.is_empty() {
            return String::new();
        }
        instance_view::rows_with(found, args.columns.wide)
    })?;
    Ok(Exit::worst(exits))
}

fn by_address(address: &str) -> InstanceQuery {
    InstanceQuery {
        ip_address: address.into(),
        ..InstanceQuery::default()
    }
}

fn query(naming: &NamingRules, target: &str) -> InstanceQuery {
    // No Node's name holds these, so the provider should say what is wrong with it as an ID.
    let is_id = target.contains([':', '/'])
        || naming.parse_provider_id(target) != Err(NotOurs::Unrecognised);
    let mut query = InstanceQuery::default();
    if is_id {
        query.provider_id = target.into();
    } else {
        query.node_name = target.into();
    }
    query
}

fn report(naming: &NamingRules, target: &str, lookup: Lookup) -> (Value, Exit) {
    match lookup {
        Lookup::Found(found) => {
            let age = found.age.as_secs_f64();
            if found.stale {
                note(format!(
                    "warning: {target}: stale, as the cloud showed it {age:.0}s ago"
                ));
            }
            let result = json!({
                "target": target,
                "answer": "found",
                "instance": instance_view::json(&found.instance),
                "ageSeconds": age,
                "stale": found.stale,
            });
            (result, Exit::Success)
        }
        Lookup::Absent => {
            let why = if naming.parse_provider_id(target).is_ok() || naming.gives_out(target) {
                "the cloud shows no such instance"
            } else {
                "no instance has this name, and as an ID it is malformed"
            };
            note(format!("error: {target}: absent: {why}"));
            (
                json!({ "target": target, "answer": "absent" }),
                Exit::Absent,
            )
        }
        Lookup::Unknown(error) => {
            note(format!("error: {target}: {error}"));
            let result =
                json!({ "target": target, "answer": "unknown", "error": error.to_string() });
            (result, Exit::of(&error))
        }
    }
}
