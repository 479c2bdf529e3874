use std::process::ExitCode;

use bulkhead_lab::Tool;
use bulkhead_soak::{Options, Report};
use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    bulkhead_lab::keep_logs_quiet();
    match run(&Options::parse()).await {
        Ok(report) => {
            println!("{report}");
            ExitCode::from(u8::from(!report.findings.violations.is_empty()))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

async fn run(options: &Options) -> anyhow::Result<Report> {
    for tool in [Tool::Etcd, Tool::KubeApiserver, Tool::Valkey] {
        tool.ensure()?;
    }
    bulkhead_soak::run(options).await
}
