//! `explain`: why a Node or a Service is as it is, by the controllers' own decision functions.

mod events;
mod node;
mod service;

use std::time::Duration;

use bulkhead_client::Client;

use crate::{
    cluster::dns_label,
    failure::{Exit, Failure},
    output::Output,
    survey::ClusterArgs,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A Node's name, or service/NAME
    #[arg(value_name = "NODE|service/NAME", value_parser = subject)]
    subject: Subject,

    /// The Service's namespace
    #[arg(long, short, value_name = "NAME", default_value = "default", value_parser = dns_label)]
    namespace: String,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Debug)]
enum Subject {
    Node(String),
    Service(String),
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    match text.split_once('/') {
        Some(("service" | "services" | "svc", name)) if name.contains('/') => {
            Err("write service/NAME --namespace NAMESPACE")
        }
        Some(("service" | "services" | "svc", name)) => dns_label(name).map(Subject::Service),
        _ => Ok(Subject::Node(text.to_owned())),
    }
}

pub async fn run(
    provider: &Client,
    output: Output,
    args: Args,
    timeout: Duration,
) -> Result<Exit, Failure> {
    let flags = args.cluster.controller_flags()?;
    let cluster = args.cluster.kube.connect(timeout).await?;
    match &args.subject {
        Subject::Node(name) => node::run(provider, output, &cluster, flags, name).await,
        Subject::Service(name) => {
            service::run(provider, output, &cluster, flags, (&args.namespace, name)).await
        }
    }
}
