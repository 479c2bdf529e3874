//! `load-balancers`: the cluster's load balancers, and whether each has a Service.

use std::time::Duration;

use bulkhead_client::Client;
use serde_json::{Value, json};

use crate::{
    cluster::KubeArgs,
    failure::{Exit, Failure},
    output::{Output, items, note, table},
    ownership::{Owned, Ownership, Standing, spelled},
};

const COLUMNS: [(&str, &str); 7] = [
    ("NAME", "/name"),
    ("KIND", "/kind"),
    ("SERVICE", "/service"),
    ("STANDING", "/standing"),
    ("INTERNAL", "/internal"),
    ("STATE", "/state"),
    ("ADDRESS", "/addresses"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    kube: KubeArgs,
}

pub async fn run(
    provider: &Client,
    output: Output,
    args: Args,
    timeout: Duration,
) -> Result<Exit, Failure> {
    let found = match args.kube.connect(timeout).await {
        Ok(cluster) => Ownership::find(provider, &cluster).await?,
        Err(why) => Ownership::without_services(provider, &why).await?,
    };
    let json = json!({
        "loadBalancers": Value::from_iter(found.all.iter().map(row)),
        "doubt": found.doubt,
    });
    output.show(&json, |json| table(&COLUMNS, items(json, "loadBalancers")))?;
    if let Some(doubt) = found.doubt {
        note(format!("warning: orphans cannot be told: {doubt}"));
    }
    Ok(Exit::Success)
}

fn row(Owned { balancer, standing }: &Owned) -> Value {
    json!({
        "name": balancer.name,
        "kind": balancer.kind,
        "service": balancer.service,
        "standing": match standing {
            Standing::InUse => "in-use",
            Standing::Orphan => "orphan",
            Standing::Unidentified => "unidentified",
            Standing::Unknown => "unknown",
        },
        "internal": balancer.internal,
        "state": balancer.state,
        "addresses": spelled(&balancer.addresses),
    })
}
