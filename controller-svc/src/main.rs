//! The controller's binary.

// The work is mostly waiting, and each further thread costs memory. The main thread only keeps
// the Lease, so renewals never wait behind a busy controller.
#[tokio::main(worker_threads = 1)]
async fn main() -> std::process::ExitCode {
    controller_svc::main().await
}
