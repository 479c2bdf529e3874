//! `explain`: why a Node is as it is, by the controllers' own decision functions.

use std::{fs, time::Duration};

use anyhow::anyhow;
use bulkhead_client::{Client, Lookup};
use bulkhead_proto::v1::BatchGetInstancesRequest;
use controller_svc::explain::Subject;
use serde_json::{Value, json};

use crate::{
    cluster::KubeArgs,
    failure::{Exit, Failure},
    instance_view,
    output::{Output, cell, fields, items, note, table},
};

const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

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

    /// The flags that controller-svc runs with. In its container they are found by themselves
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
    let flags = match args.controller_flags.as_slice() {
        [] => containers_controller_flags(),
        given => given.to_vec(),
    };
    let subject =
        Subject::new(&node.to_string(), identity.clone().ok(), &flags).map_err(|error| {
            let message = format!("{error:#}");
            let first_line = message.lines().next().unwrap_or_default();
            Failure::new(Exit::Usage, first_line.trim_start_matches("error: "))
        })?;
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
        report["controllers"] = views(&subject, lookup, &nodes);
    }
    output.show(&report, text)?;
    Ok(if is_blocked(&report) {
        Exit::NeedsAttention
    } else {
        Exit::Success
    })
}

/// Under `kubectl exec`, the container's first process is the controller.
fn containers_controller_flags() -> Vec<String> {
    let command_line = fs::read_to_string("/proc/1/cmdline").unwrap_or_default();
    let mut words = command_line.split_terminator('\0').map(str::to_owned);
    match words.next() {
        Some(program) if program.ends_with("controller-svc") => words.collect(),
        _ => Vec::new(),
    }
}

fn views(subject: &Subject, lookup: Lookup, nodes: &[Value]) -> Value {
    let nodes = Vec::from_iter(nodes.iter().map(Value::to_string));
    let views = subject.explain(lookup, nodes.iter().map(String::as_str));
    Value::from_iter(views.into_iter().map(|view| {
        json!({
            "controller": view.controller,
            "enabled": view.enabled,
            "would": view.explanation.would,
            "blockedBy": view.explanation.blocked_by,
        })
    }))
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
