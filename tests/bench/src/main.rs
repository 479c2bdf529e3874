//! The program behind `cargo xtask demo` and `cargo xtask bench`.

mod bench;
mod demo;
mod progress;

use std::process::ExitCode;

use anyhow::Result;
use bulkhead_lab::Tool;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Joins Nodes to a real API server through both services, then routes to, stops and
    /// terminates some. On a terminal it stays up until Ctrl-C; otherwise it exits by itself.
    Demo(demo::Options),
    /// Measures both services against a real API server and a simulated EC2. Exits with 1 if a
    /// target is missed.
    Bench(bench::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    bulkhead_lab::keep_logs_quiet();
    Tool::Etcd.ensure()?;
    Tool::KubeApiserver.ensure()?;
    match command {
        Command::Demo(options) => demo::run(options).await,
        Command::Bench(options) => bench::run(options).await,
    }
}
