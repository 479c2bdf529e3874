//! `migrate`: plans the switch from the upstream controller. It only reads the cluster and the cloud.

mod arguments;
mod cloud_config;
mod dry_run;
mod environment;
mod load_balancers;
mod mounts;
mod plan;
mod release;
mod report;
mod steps;
mod store;
mod survey;
mod upstream;

use std::{
    fs,
    io::{ErrorKind, Write},
    time::Duration,
};

use anyhow::{Context, bail};
use serde_json::Value;

use self::{dry_run::Outcome, plan::Plan, release::Release, store::Store, survey::Survey};
use crate::{
    cluster::KubeArgs,
    failure::{Exit, Failure},
    output::Output,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write the Helm values. A file with other contents is never replaced
    #[arg(long, value_name = "FILE", default_value = "bulkhead-values.yaml")]
    out: String,

    /// A copy of upstream's cloud-config, where that is a file on its Nodes
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<String>,

    /// Leave the load balancers to upstream, which then runs beside Bulkhead
    #[arg(long)]
    keep_upstream: bool,

    /// Print the steps untried, where this machine cannot reach the cloud
    #[arg(long)]
    skip_dry_run: bool,

    #[command(flatten)]
    helm: release::HelmArgs,

    #[command(flatten)]
    search: upstream::Search,

    #[command(flatten)]
    kube: KubeArgs,
}

pub async fn run(output: Output, args: Args, timeout: Duration) -> Result<Exit, Failure> {
    let cluster = args.kube.connect(timeout).await?;
    let upstream = args.search.find(&cluster).await?;
    let mut store = Store::new(&cluster, &upstream.namespace);
    let survey = Survey::take(&cluster, &store, upstream, args.cloud_config.as_deref()).await?;
    let plan = Plan::new(&survey, args.keep_upstream)?;
    write_values(&args.out, &plan.values)?;

    let release = Release {
        helm: &args.helm,
        values_file: &args.out,
        namespace: &survey.upstream.namespace,
        exists: plan.completes,
    };
    let outcome = if args.skip_dry_run {
        Outcome::Skipped
    } else {
        store.expect(&plan.new_secret());
        dry_run::run(&release, store, &args.kube, output.format(), timeout).await
    };
    let steps = steps::steps(&survey, &plan, &release, &args.kube);
    let document = report::json(&survey, &plan, &args.out, &outcome, &steps);
    output.show(&document, report::text)?;
    match outcome {
        Outcome::Passed(_) => Ok(Exit::Success),
        Outcome::NeedsReview(_) | Outcome::Skipped => Ok(Exit::NeedsAttention),
        Outcome::Failed(cause, _) => Err(Failure::new(Exit::Failed, cause)),
    }
}

/// A file that differs may hold somebody's edits, or the values of a release that is installed.
fn write_values(path: &str, values: &Value) -> anyhow::Result<()> {
    let yaml = serde_saphyr::to_string(values)?;
    let text = format!("# Written by `bulkheadctl migrate`. It holds no secret.\n{yaml}");
    match fs::File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
                return Ok(());
            }
            bail!("{path} exists, with other contents: remove it, or name another file with --out")
        }
        file => (file.and_then(|mut file| file.write_all(text.as_bytes())))
            .with_context(|| format!("cannot write {path}")),
    }
}

/// A string of a Kubernetes object, which leaves out those that are empty.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
