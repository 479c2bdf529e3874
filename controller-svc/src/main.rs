//! The controller's binary.

use std::{process::ExitCode, time::Duration};

use tokio::runtime::{Builder, Handle};

/// More tasks than this are alive only while there is a backlog of Nodes.
const BACKLOG_TASKS: usize = 256;
const GATHER_REPLIES: Duration = Duration::from_millis(10);

fn main() -> anyhow::Result<ExitCode> {
    let runtime = Builder::new_multi_thread()
        // The work is mostly waiting, so more threads would only cost memory.
        .worker_threads(1)
        .on_thread_park(gather_replies)
        .enable_all()
        .build()?;
    Ok(runtime.block_on(controller_svc::main()))
}

/// Waking for each reply costs more CPU than handling it, and in a backlog none is urgent.
fn gather_replies() {
    if Handle::current().metrics().num_alive_tasks() > BACKLOG_TASKS {
        std::thread::sleep(GATHER_REPLIES);
    }
}
