//! The controller's binary.

use std::process::ExitCode;

// The work is mostly waiting, so more threads would only cost memory.
#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    controller_svc::main().await
}
