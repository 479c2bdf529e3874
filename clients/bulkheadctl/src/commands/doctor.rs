//! `doctor`: what is wrong with the provider's set-up or with any Node or Service, and the fix for each fault.
//!
//! Each check is a file, and a line in [`examine`].

mod cloud;
mod cluster_tag;
mod connection;
mod exam;
mod finding;
mod nodes;
mod orphans;
mod permissions;
mod pool;
mod route_tables;
mod services;
mod stuck;

use std::time::Duration;

use bulkhead_client::Client;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{exam::Exam, finding::Finding};
use crate::{
    failure::{Exit, Failure},
    output::{Output, cell, items},
    survey::ClusterArgs,
};

/// Leaves a second of the 15 that are promised for starting and printing.
const DEFAULT_TIME: Duration = Duration::from_secs(14);
/// Keeps the deadlines within what a clock can hold.
const LONGEST_TIME: Duration = Duration::from_secs(86_400);

#[derive(Debug, clap::Args)]
#[command(after_help = "It answers within 15 s, or within --timeout if that is given.")]
pub struct Args {
    /// Leave out the checks for duties that you do not use, such as routes,tagging,node-termination,nodes,services,load-balancers
    #[arg(long, value_name = "DUTY", value_delimiter = ',',
          value_parser = clap::builder::NonEmptyStringValueParser::new())]
    skip: Vec<String>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(
    provider: &Client,
    output: Output,
    args: Args,
    timeout: Option<Duration>,
) -> Result<Exit, Failure> {
    let time = timeout.unwrap_or(DEFAULT_TIME).min(LONGEST_TIME);
    let findings = examine(provider, &args, time).await?;
    let checks = Value::from_iter(findings.iter().map(Finding::json));
    output.show(&json!({ "checks": checks }), |json| {
        Vec::from_iter(items(json, "checks").map(lines)).join("\n")
    })?;
    Ok(Exit::worst(findings.iter().map(Finding::exit)))
}

fn lines(check: &Value) -> String {
    let [result, name, detail, fix] =
        ["/result", "/check", "/detail", "/fix"].map(|at| cell(check, at));
    let name = match check.get("scope") {
        Some(_) => format!("{name} ({})", cell(check, "/scope")),
        None => name,
    };
    match result.as_str() {
        "ok" => format!("{result:9}  {name}: {detail}"),
        _ => format!("{result:9}  {name}: {detail}\n{:9}  fix: {fix}", ""),
    }
}

async fn examine(provider: &Client, args: &Args, time: Duration) -> Result<Vec<Finding>, Failure> {
    let (kube, flags) = (&args.cluster.kube, || args.cluster.controller_flags());
    let (for_nodes, for_services) = (flags()?, flags()?);
    let end = Instant::now() + time;
    // The last seventh is for asking the provider why some check got no answer.
    let deadline = end - time / 7;
    let identity = match provider.with_timeout(time - time / 7).get_identity().await {
        Ok(identity) => identity,
        Err(error) => return Ok(vec![connection::failed(&error)]),
    };
    let exam = &Exam::new(provider, identity, &args.skip, &for_services, deadline);
    let checks = tokio::join!(
        biased;
        exam.in_each_scope(cluster_tag::NAME, |at| cluster_tag::check(exam, at)),
        exam.in_each_scope(route_tables::NAME, |at| route_tables::check(exam, at)),
        exam.in_time(permissions::NAME, permissions::check(exam)),
        exam.in_time(nodes::NAME, nodes::check(exam, kube, for_nodes)),
        exam.in_time(services::NAME, services::check(exam, kube, for_services)),
        exam.in_time(orphans::NAME, orphans::check(exam, kube)),
    );
    let checks = <[_; _]>::from(checks).concat();
    let cloud = cloud::check(exam, &checks, end).await;
    Ok([vec![connection::made(exam)], cloud, checks].concat())
}
