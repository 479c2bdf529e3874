//! The controller's binary.

use std::process::ExitCode;

// The work is mostly waiting, so more threads would only cost memory.
#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    bulkhead_service_kit::kubectl_proxy::restart_with_tidy_no_proxy();
    controller_svc::main().await
}
