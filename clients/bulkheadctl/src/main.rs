//! A command line for the provider.

mod cli;
mod cluster;
mod commands;
mod failure;
mod instance_view;
mod output;
mod ownership;
mod pool_trouble;
mod services;
mod survey;
mod trouble;

use std::process::ExitCode;

use bulkhead_client::Client;
use bulkhead_service_kit::{flags::CommonArgs, kubectl_proxy, telemetry, text::one_line, trace};
use tracing::Instrument;

use crate::{
    cli::{Cli, Command},
    failure::{Exit, Failure},
    output::Output,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    kubectl_proxy::restart_with_tidy_no_proxy();
    let exit = run(Cli::from_arguments()).await.unwrap_or_else(|failure| {
        if failure.exit != Exit::Success {
            eprintln!("error: {}", one_line(&failure.message));
        }
        failure.exit
    });
    ExitCode::from(exit as u8)
}

async fn run(cli: Cli) -> Result<Exit, Failure> {
    let telemetry = telemetry::init("bulkheadctl", &CommonArgs::default())?;
    let span = tracing::info_span!("bulkheadctl");
    trace::set_remote_parent(&span, &callers_trace());
    let outcome = dispatch(cli).instrument(span).await;
    telemetry.shutdown().await;
    outcome
}

async fn dispatch(cli: Cli) -> Result<Exit, Failure> {
    let provider = Client::new(&cli.provider, "bulkheadctl")?.with_timeout(cli.timeout);
    let output = Output::new(cli.output);
    match cli.command {
        Command::Get(args) => commands::get::run(&provider, output, args).await,
        Command::List(args) => commands::list::run(&provider, output, args).await,
        Command::Watch(filter) => commands::watch::run(&provider, output, filter).await,
        Command::Routes(args) => commands::routes::run(&provider, output, args).await,
        Command::LoadBalancers(args) => {
            commands::load_balancers::run(&provider, output, args, cli.timeout).await
        }
        Command::Status(args) => commands::status::run(&provider, output, args).await,
        Command::Terminate(args) => {
            commands::terminate::run(&provider, output, args, cli.timeout).await
        }
        Command::Explain(args) => {
            commands::explain::run(&provider, output, args, cli.timeout).await
        }
        Command::Doctor(args) => {
            commands::doctor::run(&provider, output, args, cli.given_timeout).await
        }
        Command::Migrate(args) => commands::migrate::run(output, args, cli.timeout).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::definition(), "bulkheadctl", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())?;
            Ok(Exit::Success)
        }
    }
}

/// A script's own trace, from the variables that OpenTelemetry defines for child processes.
fn callers_trace() -> http::HeaderMap {
    let header = |name: &str| {
        let value = std::env::var(name).ok()?;
        Some((name.parse().ok()?, value.parse().ok()?))
    };
    ["TRACEPARENT", "TRACESTATE"]
        .into_iter()
        .filter_map(header)
        .collect()
}
