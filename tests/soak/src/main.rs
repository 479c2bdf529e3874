use std::process::ExitCode;

use bulkhead_soak::Options;
use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    bulkhead_lab::keep_logs_quiet();
    match bulkhead_soak::run(&Options::parse()).await {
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
