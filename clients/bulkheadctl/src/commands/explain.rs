//! `explain`: why a Node is as it is, by the controllers' own decision functions.

use std::{env, time::Duration};

use anyhow::{Context, anyhow};
use bulkhead_client::{Client, Lookup};
use bulkhead_decisions::{explain::Subject, flags::Flags, model::UNINITIALIZED_TAINT};
use bulkhead_proto::v1::BatchGetInstancesRequest;
use serde_json::{Value, json};

use crate::{
    cluster::{KubeArgs, trimmed},
    failure::{Exit, Failure},
    instance_view,
    output::{Output, cell, fields, items, note, table},
};

/// The chart sets it in the controller's container, as a JSON array.
const FLAGS_VARIABLE: &str = "BULKHEAD_CONTROLLER_FLAGS";

const SUMMARY: [(&str, &str); 10] = [
    ("Node", "/node/name"),
    ("Class", "/class"),
    ("Foreign because", "/foreignBecause"),
    ("ProviderID", "/node/providerId"),
    ("Ready", "/node/ready"),
    ("Taints", "/node/taints"),
    ("Addresses", "/node/addresses"),
    ("Being deleted since", "/node/deletedAt"),
    ("Instance", "/answer"),
    ("Error", "/error"),
];
const EVENTS: [(&str, &str); 4] = [
    ("EVENT", "/lastSeen"),
    ("TYPE", "/type"),
    ("REASON", "/reason"),
    ("MESSAGE", "/message"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The Node's name
    node: String,

    #[command(flatten)]
    kube: KubeArgs,

    /// The flags that controller-svc runs with. By default, the JSON array in BULKHEAD_CONTROLLER_FLAGS
    #[arg(last = true)]
    controller_flags: Vec<String>,
}

pub async fn run(
    provider: &Client,
    output: Output,
    args: Args,
    timeout: Duration,
) -> Result<Exit, Failure> {
    let cluster = args.kube.connect(timeout).await?;
    let nodes = cluster.nodes().await?;
    let node = nodes
        .iter()
        .find(|node| node["metadata"]["name"] == *args.node)
        .ok_or_else(|| Failure::new(Exit::Absent, format!("there is no Node {}", args.node)))?;
    let events = cluster.events(&args.node).await.unwrap_or_else(|error| {
        note(format!("warning: {error}"));
        Vec::new()
    });

    let identity = provider.get_identity().await;
    let flags = controller_flags(args.controller_flags).map_err(|error| {
        let message = format!("{error:#}");
        let first_line = message.lines().next().unwrap_or_default();
        Failure::new(Exit::Usage, first_line.trim_start_matches("error: "))
    })?;
    let subject = Subject::new(trimmed(node)?, identity.clone().ok(), flags)?;
    let lookup = match (subject.query(), identity) {
        (None, _) => None,
        (Some(_), Err(error)) => Some(Lookup::Unknown(error)),
        (Some(query), Ok(_)) => {
            let afresh = BatchGetInstancesRequest {
                queries: vec![query],
                max_age: Some(Default::default()),
                ..Default::default()
            };
            let mut lookups = provider.batch_get_instances(afresh).await;
            Some(
                lookups
                    .pop()
                    .ok_or_else(|| anyhow!("the provider gave no result"))?,
            )
        }
    };

    let mut report = json!({
        "node": node_facts(node),
        "class": subject.class(),
        "foreignBecause": subject.why_foreign(),
        "events": event_facts(&events),
        "controllers": [],
    });
    match &lookup {
        None => report["answer"] = "not-asked".into(),
        Some(Lookup::Absent) => report["answer"] = "absent".into(),
        Some(Lookup::Found(found)) => {
            report["answer"] = "found".into();
            report["instance"] = instance_view::json(&found.instance);
        }
        Some(Lookup::Unknown(error)) => {
            report["answer"] = "unknown".into();
            report["error"] = error.to_string().into();
        }
    }
    if let Some(lookup) = lookup {
        report["controllers"] = views(&subject, lookup, &nodes)?;
    }
    output.show(&report, text)?;
    Ok(if is_blocked(&report) {
        Exit::NeedsAttention
    } else {
        Exit::Success
    })
}

fn controller_flags(given: Vec<String>) -> anyhow::Result<Flags> {
    let flags = match env::var(FLAGS_VARIABLE) {
        Ok(json) if given.is_empty() => serde_json::from_str(&json)
            .with_context(|| format!("{FLAGS_VARIABLE} is not a JSON array of strings"))?,
        _ => given,
    };
    Flags::from_arguments(flags.iter().map(String::as_str))
}

fn views(subject: &Subject, lookup: Lookup, nodes: &[Value]) -> anyhow::Result<Value> {
    let cluster = nodes.iter().map(trimmed).collect::<Result<_, _>>()?;
    let views = subject.explain(lookup.into(), cluster);
    Ok(Value::from_iter(views.into_iter().map(|view| {
        json!({
            "controller": view.controller,
            "enabled": view.enabled,
            "would": view.explanation.would,
            "blockedBy": view.explanation.blocked_by,
        })
    })))
}

fn node_facts(node: &Value) -> Value {
    let (spec, status) = (&node["spec"], &node["status"]);
    let ready = items(status, "conditions").find(|condition| condition["type"] == "Ready");
    let each =
        |parent, list, key: &str| Value::from_iter(items(parent, list).map(|it| it[key].clone()));
    json!({
        "name": node["metadata"]["name"],
        "providerId": spec["providerID"],
        "ready": ready.map(|condition| &condition["status"]),
        "taints": each(spec, "taints", "key"),
        "addresses": each(status, "addresses", "address"),
        "deletedAt": node["metadata"]["deletionTimestamp"],
    })
}

/// Oldest first.
fn event_facts(events: &[Value]) -> Vec<Value> {
    let fact = |event: &Value| {
        let times = [
            "/series/lastObservedTime",
            "/lastTimestamp",
            "/metadata/creationTimestamp",
        ];
        let last_seen = times.iter().find_map(|at| event.pointer(at)?.as_str());
        json!({
            "lastSeen": last_seen,
            "type": event["type"],
            "reason": event["reason"],
            "message": event["message"],
        })
    };
    let mut facts = Vec::from_iter(events.iter().map(fact));
    facts.sort_by_key(|fact| cell(fact, "/lastSeen"));
    facts
}

/// A running controller is blocked, or the Node is uninitialised and none would mend that.
fn is_blocked(report: &Value) -> bool {
    let running = || items(report, "controllers").filter(|view| view["enabled"] == true);
    let tainted = items(&report["node"], "taints").any(|key| key == UNINITIALIZED_TAINT);
    running().any(|view| !view["blockedBy"].is_null())
        || (tainted && !running().any(|view| view["controller"] == "cloud-node"))
}

fn text(report: &Value) -> String {
    let mut summary = SUMMARY.to_vec();
    summary.retain(|(_, at)| *at == "/node/providerId" || cell(report, at) != "-");
    let mut parts = vec![fields(&summary, report)];
    parts.extend(report.get("instance").map(|it| instance_view::rows([it])));
    let views = Vec::from_iter(items(report, "controllers").map(view_text));
    if !views.is_empty() {
        parts.push(views.join("\n"));
    }
    parts.push(match items(report, "events").next() {
        Some(_) => table(&EVENTS, items(report, "events")),
        None => "No Events.".into(),
    });
    parts.join("\n\n")
}

fn view_text(view: &Value) -> String {
    let name = cell(view, "/controller");
    if view["enabled"] == false {
        return format!("{name}: off");
    }
    let mut lines =
        Vec::from_iter(items(view, "would").map(|it| format!("  would: {}", cell(it, ""))));
    if !view["blockedBy"].is_null() {
        lines.push(format!("  blocked: {}", cell(view, "/blockedBy")));
    }
    if lines.is_empty() {
        return format!("{name}: nothing to do");
    }
    format!("{name}:\n{}", lines.join("\n"))
}
