//! Whether any Service is stuck, or served by nobody.

use anyhow::Context;
use bulkhead_decisions::{explain::Survey, flags::Flags};

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
    stuck::Stuck,
};
use crate::{
    cluster::{Cluster, KubeArgs, trimmed},
    services::{Case, Controller, Duty, NOT_RELEASED, NOT_SERVED, cases},
    survey::if_readable,
};

pub const NAME: &str = "services";

pub async fn check(exam: &Exam<'_>, kube: &KubeArgs, flags: Flags) -> Vec<Finding> {
    let controller = Controller::new(exam.provider, &exam.identity, &flags);
    let warning = |detail: String, fix| vec![Finding::new(NAME, Verdict::Warning, detail, fix)];
    if !exam.wants(NAME) {
        return Vec::new();
    }
    if controller.is_on && !controller.is_supported() {
        let cloud = &exam.identity.cloud;
        let detail = format!("service is on, and this provider makes no load balancers on {cloud}");
        return warning(
            detail,
            "on AWS upgrade the provider, and elsewhere turn service off",
        );
    }
    if !kube.is_configured() {
        return Vec::new();
    }
    let cluster = kube.connect(exam.time_left() / 2);
    if !controller.is_on {
        // Such a cluster need not let anyone list its Services.
        let abandoned = async { abandoned(&cluster.await?).await };
        return abandoned.await.unwrap_or_default();
    }
    let stuck = async { stuck(exam, &controller, &cluster.await?, flags).await };
    stuck
        .await
        .unwrap_or_else(|error| match error.downcast_ref() {
            Some(error) => vec![Finding::of_failed_call(NAME, error)],
            None => warning(
                format!("{error:#}"),
                "pass a --kubeconfig that may list Services and Nodes, or --skip services",
            ),
        })
}

/// Where the controller is off, only what nobody at all attends to is worth a word.
async fn abandoned(cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
    let mut stuck = Stuck::default();
    for case in cases(&cluster.services().await?, &[])? {
        let blocker = case.blocker(false);
        if let Some(it) = blocker.filter(|it| [NOT_SERVED, NOT_RELEASED].contains(&&*it.reason)) {
            stuck.add(&it.reason, it.why, &case.service.path());
        }
    }
    Ok(stuck.findings(NAME, "Service"))
}

/// Only the Services that look stuck cost a dry run, which confirms that and finds the cause.
async fn stuck(
    exam: &Exam<'_>,
    controller: &Controller<'_>,
    cluster: &Cluster,
    flags: Flags,
) -> anyhow::Result<Vec<Finding>> {
    let events = async { Ok(if_readable(cluster.service_events(None).await)) };
    let (services, events) = tokio::try_join!(cluster.services(), events)?;
    let mut cases = cases(&services, &events)?;
    controller.plan(&mut cases).await?;
    let count = |duty| cases.iter().filter(|it| it.duty() == duty).count();
    let (served, others) = (count(Duty::Serve), count(Duty::Leave));

    cases.retain(|case| case.blocker(true).is_some());
    if cases.iter().map(Case::duty).any(|duty| duty != Duty::Leave) {
        let nodes = cluster.nodes().await?;
        let nodes = nodes.iter().map(trimmed).collect::<Result<_, _>>()?;
        let survey = Survey::new(nodes, Some(exam.identity.clone()), flags);
        let survey = survey.context("cannot judge the Nodes")?;
        controller.try_out(&mut cases, &survey.nodes).await?;
    }
    let mut stuck = Stuck::default();
    for case in &cases {
        if let Some(blocker) = case.blocker(true) {
            stuck.add(&blocker.reason, blocker.why, &case.service.path());
        }
    }
    let mut findings = stuck.findings(NAME, "Service");
    if findings.is_empty() {
        let detail = format!("none of {served} is stuck; {others} more are another controller's");
        findings.push(Finding::ok(NAME, detail));
    }
    Ok(findings)
}
