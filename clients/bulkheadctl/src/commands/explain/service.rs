//! What the service controller would do with a Service.

use std::slice;

use bulkhead_client::Client;
use bulkhead_decisions::{controllers::service::words::describe, explain::Survey, flags::Flags};
use bulkhead_proto::v1::{LoadBalancerChange, LoadBalancerProblem};
use serde_json::{Value, json};

use super::events;
use crate::{
    cluster::{Cluster, trimmed},
    failure::{Exit, Failure},
    output::{Output, cell, fields, items, table},
    ownership::spelled,
    services::{Case, Controller, Duty, cases},
    survey::if_readable,
};

const SUMMARY: [(&str, &str); 10] = [
    ("Service", "/service/path"),
    ("Type", "/service/type"),
    ("Class", "/service/class"),
    ("Addresses", "/service/addresses"),
    ("Finalizers", "/service/finalizers"),
    ("Being deleted since", "/service/deletedAt"),
    ("Controller", "/controller"),
    ("Verdict", "/verdict"),
    ("Blocked", "/blockedBy"),
    ("Error", "/error"),
];
const CHANGES: [(&str, &str); 4] = [
    ("WOULD", "/detail"),
    ("RESOURCE", "/resource"),
    ("ACTION", "/action"),
    ("DESTROYS", "/destroys"),
];

pub async fn run(
    provider: &Client,
    output: Output,
    cluster: &Cluster,
    flags: Flags,
    (namespace, name): (&str, &str),
) -> Result<Exit, Failure> {
    let absent = || format!("there is no Service {name} in the namespace {namespace}");
    let object = cluster.service(namespace, name).await?;
    let object = object.ok_or_else(|| Failure::new(Exit::Absent, absent()))?;
    let mut events = if_readable(cluster.service_events(Some((namespace, name))).await);
    events.retain(|event| event["involvedObject"]["uid"] == object["metadata"]["uid"]);
    let mut found = cases(slice::from_ref(&object), &events)?;
    let is_on = flags.controllers.includes("service");
    let error = examine(provider, cluster, flags, &mut found).await.err();

    let case = &found[0];
    let (trial, blocker) = (case.trial.as_ref(), case.blocker(is_on));
    let described = |problems: &[LoadBalancerProblem]| {
        Value::from_iter(problems.iter().map(|it| describe(&case.service, it)))
    };
    let report = json!({
        "service": {
            "path": case.service.path(),
            "type": object["spec"]["type"],
            "class": case.service.class,
            "addresses": spelled(&case.service.addresses),
            "finalizers": case.service.finalizers,
            "deletedAt": object["metadata"]["deletionTimestamp"],
        },
        "enabled": is_on,
        "duty": match case.duty() {
            Duty::Serve => "serve",
            Duty::CleanUp => "clean-up",
            Duty::Leave => "leave",
            Duty::None => "none",
        },
        "settled": trial.map(|it| it.is_settled),
        "would": Value::from_iter(trial.iter().flat_map(|it| &it.changes).map(change)),
        "errors": described(trial.map_or(&[], |it| &it.errors)),
        "warnings": described(trial.map_or(&[], |it| &it.warnings)),
        "blockedBy": blocker.as_ref().map(|it| &it.why),
        "reason": blocker.as_ref().map(|it| &it.reason),
        "error": error.as_ref().map(|error| format!("{error:#}")),
        "events": events::facts(&events),
    });
    output.show(&report, text)?;
    Ok(match blocker.is_some() || error.is_some() {
        true => Exit::NeedsAttention,
        false => Exit::Success,
    })
}

/// It asks even while the controller is off, so that one can see what turning it on would do.
async fn examine(
    provider: &Client,
    cluster: &Cluster,
    flags: Flags,
    cases: &mut [Case],
) -> anyhow::Result<()> {
    if !matches!(cases[0].duty(), Duty::Serve | Duty::CleanUp) {
        return Ok(());
    }
    let identity = provider.get_identity().await?;
    let controller = Controller::new(provider, &identity, &flags);
    anyhow::ensure!(
        controller.is_supported(),
        "provider {} makes no load balancers on {}",
        identity.version,
        identity.cloud
    );
    controller.plan(cases).await?;
    let nodes = cluster.nodes().await?;
    let nodes = nodes.iter().map(trimmed).collect::<Result<_, _>>()?;
    let survey = Survey::new(nodes, Some(identity.clone()), flags)?;
    Ok(controller.try_out(cases, &survey.nodes).await?)
}

fn change(change: &LoadBalancerChange) -> Value {
    json!({
        "action": change.action,
        "resource": change.resource,
        "detail": change.detail,
        "destroys": change.destroys,
    })
}

fn verdict(report: &Value) -> Option<&'static str> {
    Some(
        match (report["duty"].as_str()?, report["settled"].as_bool()) {
            ("leave", _) => "it is marked for another controller",
            ("none", _) => "there is nothing to do for it",
            ("clean-up", _) => "its load balancer is to be removed, and then the finalizer",
            (_, Some(true)) => "its load balancer is as it asks",
            (_, Some(false)) => "its load balancer or its status is not as it asks",
            (_, None) => return None,
        },
    )
}

fn text(report: &Value) -> String {
    let mut shown = report.clone();
    shown["verdict"] = verdict(report).into();
    if report["enabled"] == false {
        shown["controller"] = "service is off in these flags; this is what it would do".into();
    }
    let mut summary = SUMMARY.to_vec();
    summary.retain(|(_, at)| *at == "/service/addresses" || cell(&shown, at) != "-");
    let mut parts = vec![fields(&summary, &shown)];
    if items(report, "would").next().is_some() {
        parts.push(table(&CHANGES, items(report, "would")));
    }
    let problems = [("error", "errors"), ("warning", "warnings")].map(|(word, key)| {
        let others = items(report, key).filter(|it| **it != report["blockedBy"]);
        others.map(move |it| format!("{word}: {}", cell(it, "")))
    });
    parts.push(Vec::from_iter(problems.into_iter().flatten()).join("\n"));
    parts.push(events::text(report));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}
