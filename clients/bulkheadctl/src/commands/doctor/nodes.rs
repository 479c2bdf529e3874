//! Whether any Node is stuck, by the same functions as `explain`.

use bulkhead_client::Lookup;
use bulkhead_decisions::{explain::Survey, flags::Flags};

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
    stuck::Stuck,
};
use crate::{
    cluster::{KubeArgs, trimmed},
    output::note,
    survey::{Depth, examine, if_readable},
};

pub const NAME: &str = "nodes";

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
    let events = async { Ok(if_readable(cluster.events(None).await)) };
    let (nodes, events) = tokio::try_join!(cluster.nodes(), events)?;
    // The listing brings the inventory up to date, which then answers for most Nodes.
    exam.list_every_scope().await;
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

    let mut stuck = Stuck::default();
    for node in &survey.nodes {
        if let Some(fault) = survey.fault_of(node) {
            stuck.add(fault.reason, fault.message(), &node.name);
        }
    }
    let examined = examine(exam.provider, &survey, &survey.nodes, &events, Depth::Quick).await;
    let count = examined.len();
    for one in examined {
        if let Lookup::Unknown(error) = &one.lookup {
            stuck.add("InstanceLookupFailed", error.to_string(), &one.node.name);
        }
        let is_wanted = |name| exam.wants(if name == "route" { "routes" } else { name });
        for view in one
            .views
            .into_iter()
            .filter(|view| view.counts && is_wanted(view.controller))
        {
            if let Some((reason, why)) = view.explanation.reason.zip(view.explanation.blocked_by) {
                stuck.add(reason, why, &one.node.name);
            }
        }
    }
    let mut findings = stuck.findings(NAME, "Node");
    if findings.is_empty() {
        let foreign = survey.nodes.len() - count;
        let detail = format!("none of {count} Node(s) is stuck; {foreign} more are foreign");
        findings.push(Finding::ok(NAME, detail));
    }
    Ok(findings)
}
