//! `list`: the cluster's instances.

use bulkhead_client::Client;
use bulkhead_proto::v1::ListInstancesRequest;
use serde_json::{Value, json};

use super::Freshness;
use crate::{
    failure::{Exit, Failure},
    instance_view,
    output::{Output, items, note, seconds},
};

pub async fn run(provider: &Client, output: Output, freshness: Freshness) -> Result<Exit, Failure> {
    let request = ListInstancesRequest {
        max_age: freshness.max_age(),
        allow_stale: freshness.allow_stale,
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
    output.show(&json, |json| instance_view::rows(items(json, "instances")))?;
    Ok(Exit::Success)
}
