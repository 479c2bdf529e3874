//! `terminate`: ends one instance that never became a Node, after every check and a question.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, anyhow};
use bulkhead_client::{Client, Error, Lookup};
use bulkhead_decisions::{
    controllers::node_termination::claim::OPT_IN_TAG,
    model::{Claims, Cloud, NodeSelector},
};
use bulkhead_proto::v1::{GetInstanceRequest, Instance, TerminateInstancesRequest};
use bulkhead_service_kit::text::one_line;
use serde_json::json;
use tonic::Code;

use crate::{
    cluster::{KubeArgs, trimmed},
    failure::{Exit, Failure},
    instance_view,
    output::{Output, cell, note},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An instance ID or a providerID. Names can be reused, so they are not accepted
    id: String,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Make every check, and terminate nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask the API server whether the instance is a Node
    #[arg(long)]
    skip_node_check: bool,

    #[command(flatten)]
    kube: KubeArgs,
}

pub async fn run(
    provider: &Client,
    output: Output,
    args: Args,
    timeout: Duration,
) -> Result<Exit, Failure> {
    let result = terminate(provider, &args, timeout).await?;
    output.show(&json!({ "id": args.id, "result": result }), |json| {
        format!("{}: {}", cell(json, "/id"), result.replace('-', " "))
    })?;
    Ok(Exit::Success)
}

async fn terminate(
    provider: &Client,
    args: &Args,
    timeout: Duration,
) -> Result<&'static str, Failure> {
    // A dry run first, so that nobody is asked about what would be refused.
    if !send(provider, &args.id, true).await? {
        return Ok("already-gone");
    }
    let request = GetInstanceRequest {
        provider_id: args.id.clone(),
        ..Default::default()
    };
    let instance = match provider.get_instance(request).await {
        Lookup::Found(found) => found.instance,
        Lookup::Absent => return Ok("already-gone"),
        Lookup::Unknown(error) => return Err(error.into()),
    };
    let checked = refuse_a_node(provider, args, &instance, timeout).await?;
    if !checked && !args.skip_node_check {
        note("warning: there is no kubeconfig, so it was not checked that this is no Node");
    }
    if args.dry_run {
        return Ok("would-terminate");
    }
    if !args.yes {
        confirm(&instance).await?;
        // It may have joined while the question stood.
        refuse_a_node(provider, args, &instance, timeout).await?;
    }
    let changed = send(provider, &args.id, false).await?;
    Ok(if changed {
        "terminating"
    } else {
        "already-gone"
    })
}

/// Whether there was anything left to terminate.
async fn send(provider: &Client, id: &str, dry_run: bool) -> Result<bool, Failure> {
    let request = TerminateInstancesRequest {
        provider_ids: vec![id.into()],
        required_tags: [(OPT_IN_TAG.into(), "true".into())].into(),
        dry_run,
        authority: None,
    };
    let mut response = provider.terminate_instances(request).await?;
    let result = response
        .results
        .pop()
        .context("the provider gave no result")?;
    match result.error.map(Error::from) {
        None => Ok(result.changed),
        Some(error) if error.code() == Code::NotFound => Ok(false),
        Some(error) => Err(error.into()),
    }
}

/// Whether there was a cluster to ask.
async fn refuse_a_node(
    provider: &Client,
    args: &Args,
    instance: &Instance,
    timeout: Duration,
) -> Result<bool, Failure> {
    if args.skip_node_check || !args.kube.is_configured() {
        return Ok(false);
    }
    let cloud =
        Cloud::new(provider.get_identity().await?).context("cannot use the provider's naming")?;
    let nodes = async { args.kube.connect(timeout).await?.nodes().await };
    let nodes = nodes
        .await
        .context("cannot tell whether it is a Node (see --skip-node-check)")?;
    let mut claims = Claims::default();
    for node in &nodes {
        let mut node = trimmed(node)?;
        node.classify(Some(&cloud), &NodeSelector::default());
        claims.add(&node);
    }
    if let Some(claimant) = claims.rivals(instance, "").first() {
        let (id, name) = (&instance.id, &claimant.name);
        return Err(anyhow!("{id} is the Node {name}; drain and delete that instead").into());
    }
    Ok(true)
}

async fn confirm(instance: &Instance) -> anyhow::Result<()> {
    let summary = instance_view::rows([&instance_view::json(instance)]);
    let id = one_line(&instance.id);
    write!(io::stderr(), "{summary}\nTerminate {id} for good? [y/N] ")?;
    // Off the runtime's thread, which must keep answering the provider's pings.
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    match answer.map(|line| line.trim().to_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        Some(_) => Err(anyhow!("not confirmed, so nothing was terminated")),
        None => Err(anyhow!(
            "no answer, so nothing was terminated; in a script, pass --yes"
        )),
    }
}
