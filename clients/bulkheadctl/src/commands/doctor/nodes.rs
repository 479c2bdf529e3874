//! Whether any Node is stuck, by the same functions as `explain`.

use std::collections::BTreeMap;

use bulkhead_client::Lookup;
use bulkhead_decisions::{explain::Survey, flags::Flags};

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
};
use crate::{
    cluster::{KubeArgs, trimmed},
    output::note,
    survey::{Depth, events_if_readable, examine},
};

pub const NAME: &str = "nodes";
/// The others of a kind are only counted.
const MOST_NAMES: usize = 5;

pub async fn check(exam: &Exam<'_>, kube: &KubeArgs, flags: Flags) -> Vec<Finding> {
    if !exam.wants(NAME) {
        return Vec::new();
    }
    if !kube.is_configured() {
        note(
            "The Nodes are not checked: run doctor in the controller's container, or pass --kubeconfig.",
        );
        return Vec::new();
    }
    look(exam, kube, flags).await.unwrap_or_else(|error| {
        let fix = "pass a --kubeconfig that may list Nodes and Events, or --skip nodes";
        vec![Finding::new(
            NAME,
            Verdict::Warning,
            format!("{error:#}"),
            fix,
        )]
    })
}

async fn look(exam: &Exam<'_>, kube: &KubeArgs, flags: Flags) -> anyhow::Result<Vec<Finding>> {
    // Short of the deadline, so that the cloud is not blamed for a silent API server.
    let cluster = kube.connect(exam.time_left() / 2).await?;
    let events = async { Ok(events_if_readable(&cluster, None).await) };
    let (nodes, events) = tokio::try_join!(cluster.nodes(), events)?;
    // The listing brings the inventory up to date, which then answers for most Nodes.
    let _ = exam.members().await;
    let nodes = nodes.iter().map(trimmed).collect::<Result<_, _>>()?;
    let survey = Survey::new(nodes, Some(exam.identity.clone()), flags)?;
    if let Some(fault) = survey.fault_of_all() {
        let detail = format!("{}: {}", fault.reason, fault.cause);
        return Ok(vec![Finding::new(
            NAME,
            Verdict::Warning,
            detail,
            fault.fix,
        )]);
    }

    // By reason: what blocks the first such Node, and the names of them all.
    let mut stuck = BTreeMap::<_, (String, Vec<_>)>::new();
    let mut add = |reason, why, name: &str| {
        let (_, names) = stuck.entry(reason).or_insert((why, Vec::new()));
        if names.last().is_none_or(|last| last != name) {
            names.push(name.to_owned());
        }
    };
    for node in &survey.nodes {
        if let Some(fault) = survey.fault_of(node) {
            add(fault.reason, fault.message(), &node.name);
        }
    }
    let examined = examine(exam.provider, &survey, &survey.nodes, &events, Depth::Quick).await;
    let count = examined.len();
    for one in examined {
        if let Lookup::Unknown(error) = &one.lookup {
            add("InstanceLookupFailed", error.to_string(), &one.node.name);
        }
        let is_wanted = |name| exam.wants(if name == "route" { "routes" } else { name });
        for view in one
            .views
            .into_iter()
            .filter(|view| view.counts && is_wanted(view.controller))
        {
            if let Some((reason, why)) = view.explanation.reason.zip(view.explanation.blocked_by) {
                add(reason, why, &one.node.name);
            }
        }
    }
    if stuck.is_empty() {
        let foreign = survey.nodes.len() - count;
        let detail = format!("none of {count} Node(s) is stuck; {foreign} more are foreign");
        return Ok(vec![Finding::ok(NAME, detail)]);
    }
    let findings = stuck.into_iter().map(|(reason, (why, names))| {
        let shown = names[..names.len().min(MOST_NAMES)].join(", ");
        let detail = format!("{reason} for {} Node(s), such as {shown}", names.len());
        Finding::new(
            NAME,
            Verdict::Warning,
            detail,
            format!("for {}: {why}", names[0]),
        )
    });
    Ok(findings.collect())
}
