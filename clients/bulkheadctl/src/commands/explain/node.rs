//! What each controller would do with a Node.

use std::slice;

use anyhow::anyhow;
use bulkhead_client::{Client, Lookup};
use bulkhead_decisions::{
    explain::{ControllerView, Survey},
    flags::Flags,
    model::{Class, UNINITIALIZED_TAINT},
};
use serde_json::{Value, json};

use super::events;
use crate::{
    cluster::{Cluster, trimmed},
    failure::{Exit, Failure},
    instance_view,
    output::{Output, cell, fields, items},
    survey::{Depth, examine, if_readable},
};

const SUMMARY: [(&str, &str); 13] = [
    ("Node", "/node/name"),
    ("Class", "/class"),
    ("Foreign because", "/foreignBecause"),
    ("Blocked", "/blockedBy"),
    ("ProviderID", "/node/providerId"),
    ("Ready", "/node/ready"),
    ("Taints", "/node/taints"),
    ("Addresses", "/node/typedAddresses"),
    ("NetworkUnavailable", "/node/networkUnavailable"),
    ("Finalizers", "/node/finalizers"),
    ("Being deleted since", "/node/deletedAt"),
    ("Instance", "/answer"),
    ("Error", "/error"),
];

pub async fn run(
    provider: &Client,
    output: Output,
    cluster: &Cluster,
    flags: Flags,
    name: &str,
) -> Result<Exit, Failure> {
    let nodes = cluster.nodes().await?;
    let at = (nodes.iter())
        .position(|node| node["metadata"]["name"] == name)
        .ok_or_else(|| Failure::new(Exit::Absent, format!("there is no Node {name}")))?;
    let events = if_readable(cluster.events(Some(name)).await);

    let identity = provider.get_identity().await;
    let trimmed = nodes.iter().map(trimmed).collect::<Result<_, _>>()?;
    let survey = Survey::new(trimmed, identity.clone().ok(), flags)?;
    let node = &survey.nodes[at];
    let (lookup, views) = match identity {
        Ok(_) if node.is_foreign() => (None, Vec::new()),
        Err(error) => (
            Survey::query(node).map(|_| Lookup::Unknown(error)),
            Vec::new(),
        ),
        Ok(_) => {
            let mut found = examine(
                provider,
                &survey,
                slice::from_ref(node),
                &events,
                Depth::Thorough,
            )
            .await;
            let found = found
                .pop()
                .ok_or_else(|| anyhow!("the provider gave no result"))?;
            (Some(found.lookup), found.views)
        }
    };
    let (foreign_because, fault) = match &node.class {
        Class::Foreign(why) => (
            Some(why.to_string()),
            survey.fault_of(node).or_else(|| survey.fault_of_all()),
        ),
        _ => (None, None),
    };

    let mut report = json!({
        "node": node_facts(&nodes[at]),
        "class": node.class.label(),
        "foreignBecause": foreign_because,
        "blockedBy": fault.as_ref().map(|fault| fault.message()),
        "reason": fault.map(|fault| fault.reason),
        "events": events::facts(&events),
        "controllers": Value::from_iter(views.iter().map(view_facts)),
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
    output.show(&report, text)?;
    Ok(if is_blocked(&report) {
        Exit::NeedsAttention
    } else {
        Exit::Success
    })
}

fn view_facts(view: &ControllerView) -> Value {
    let explanation = &view.explanation;
    json!({
        "controller": view.controller,
        "enabled": view.enabled,
        "would": explanation.would,
        "blockedBy": explanation.blocked_by,
        "blocked": view.counts && explanation.blocked_by.is_some(),
        "reason": explanation.reason,
        "note": explanation.note,
    })
}

fn node_facts(node: &Value) -> Value {
    let (spec, status) = (&node["spec"], &node["status"]);
    let condition = |kind| items(status, "conditions").find(|condition| condition["type"] == kind);
    let typed =
        |address: &Value| format!("{} {}", cell(address, "/type"), cell(address, "/address"));
    let each =
        |parent, list, key: &str| Value::from_iter(items(parent, list).map(|it| it[key].clone()));
    json!({
        "name": node["metadata"]["name"],
        "providerId": spec["providerID"],
        "ready": condition("Ready").map(|it| &it["status"]),
        "networkUnavailable": condition("NetworkUnavailable").map(|it| &it["status"]),
        "taints": each(spec, "taints", "key"),
        "addresses": each(status, "addresses", "address"),
        "typedAddresses": Value::from_iter(items(status, "addresses").map(typed)),
        "finalizers": Value::from_iter(items(&node["metadata"], "finalizers").cloned()),
        "deletedAt": node["metadata"]["deletionTimestamp"],
    })
}

/// Something blocks the Node or is unknown of it, or it is uninitialised and nothing would mend that.
fn is_blocked(report: &Value) -> bool {
    let views = || items(report, "controllers");
    let tainted = items(&report["node"], "taints").any(|key| key == UNINITIALIZED_TAINT);
    let initializes = |view: &Value| view["controller"] == "cloud-node" && view["enabled"] == true;
    !report["blockedBy"].is_null()
        || report["answer"] == "unknown"
        || report["class"] == "unknown"
        || views().any(|view| view["blocked"] == true)
        || (tainted && !views().any(initializes))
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
    parts.push(events::text(report));
    parts.join("\n\n")
}

fn view_text(view: &Value) -> String {
    let (name, is_on) = (cell(view, "/controller"), view["enabled"] == true);
    let would = items(view, "would").filter(|_| is_on);
    let mut lines = Vec::from_iter(would.map(|it| format!("\n  would: {}", cell(it, ""))));
    if view["blocked"] == true {
        lines.push(format!("\n  blocked: {}", cell(view, "/blockedBy")));
    }
    let heading = match is_on {
        false => " off",
        true if lines.is_empty() => " nothing to do",
        true => "",
    };
    if is_on && !view["note"].is_null() {
        lines.push(format!("\n  note: {}", cell(view, "/note")));
    }
    format!("{name}:{heading}{}", lines.concat())
}
