//! The controller's binary.

// The work is mostly waiting, so more threads would only cost memory.
#[tokio::main(worker_threads = 1)]
async fn main() -> std::process::ExitCode {
    controller_svc::main().await
}
