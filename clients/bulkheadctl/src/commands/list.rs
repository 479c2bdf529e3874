//! `list`: the cluster's instances.

use bulkhead_client::Client;
use bulkhead_proto::v1::ListInstancesRequest;
use serde_json::{Value, json};

use super::{Columns, Freshness, filter::Filter};
use crate::{
    failure::{Exit, Failure},
    instance_view,
    output::{Output, items, note, seconds},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    freshness: Freshness,

    #[command(flatten)]
    columns: Columns,

    #[command(flatten)]
    filter: Filter,
}

pub async fn run(provider: &Client, output: Output, args: Args) -> Result<Exit, Failure> {
    let request = ListInstancesRequest {
        max_age: args.freshness.max_age(),
        allow_stale: args.freshness.allow_stale,
        filter: args.filter.message(),
        ..Default::default()
    };
    let listing = provider.list_all_instances(request).await?;
    let age = seconds(listing.age).unwrap_or_default();
    if listing.stale {
        note(format!(
            "warning: stale, as the cloud showed it {age:.0}s ago"
        ));
    }
    let json = json!({
        "instances": Value::from_iter(listing.instances.iter().map(instance_view::json)),
        "ageSeconds": age,
        "stale": listing.stale,
    });
    output.show(&json, |json| {
        instance_view::rows_with(items(json, "instances"), args.columns.wide)
    })?;
    Ok(Exit::Success)
}
