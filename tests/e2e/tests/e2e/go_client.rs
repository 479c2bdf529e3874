//! The Go module, through its two example programs.

mod controllers;
mod load_balancers;
mod lookup;
mod oci;

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Launch, Process, binary, go_command};

/// Builds the example beside our own binaries, where Go finds it up to date the next time.
async fn example(name: &str) -> Result<Launch> {
    const COLD_BUILD: Duration = Duration::from_secs(1200);
    static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _alone = BUILDING.lock().await;
    let program = binary("provider-svc")?.with_file_name(format!("go-{name}"));
    let mut go = go_command()?;
    go.args(["build", "-buildvcs=false", "-o"])
        .arg(&program)
        .arg(format!("./examples/{name}"));
    Process::spawn(go)?.output(COLD_BUILD).await?.success()?;
    Ok(Launch::bare(&program.to_string_lossy()))
}
