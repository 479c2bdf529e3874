//! `get`: found, absent or unknown, for each target.

use bulkhead_client::{Client, Lookup};
use bulkhead_proto::{
    NamingRules, NotOurs,
    v1::{BatchGetInstancesRequest, InstanceQuery},
};
use serde_json::{Value, json};

use super::{Freshness, naming};
use crate::{
    failure::{Exit, Failure},
    instance_view,
    output::{Output, items, note},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An instance ID, a providerID or a Node's name
    #[arg(required = true, value_name = "TARGET")]
    targets: Vec<String>,

    #[command(flatten)]
    freshness: Freshness,
}

pub async fn run(provider: &Client, output: Output, args: Args) -> Result<Exit, Failure> {
    let naming = naming(&provider.get_identity().await?)?;
    let request = BatchGetInstancesRequest {
        queries: args.targets.iter().map(|t| query(&naming, t)).collect(),
        max_age: args.freshness.max_age(),
        allow_stale: args.freshness.allow_stale,
        ..Default::default()
    };
    let lookups = provider.batch_get_instances(request).await;
    let answers = args.targets.iter().zip(lookups);
    let (results, exits): (Vec<Value>, Vec<Exit>) = answers
        .map(|(target, lookup)| report(&naming, target, lookup))
        .unzip();
    output.show(&json!({ "results": results }), |json| {
        let found = Vec::from_iter(items(json, "results").filter_map(|it| it.get("instance")));
        if found.is_empty() {
            return String::new();
        }
        instance_view::rows(found)
    })?;
    Ok(Exit::worst(exits))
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
