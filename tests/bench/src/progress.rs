//! Waiting for many Nodes, with a progress bar on a terminal.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bulkhead_lab::{Cluster, Service, TestNode};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Upstream pauses for minutes once it has been throttled.
const LONGEST_STANDSTILL: Duration = Duration::from_mins(6);

fn bar(what: &str, total: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("    {msg} [{bar:40}] {pos}/{len} {elapsed}")?;
    let bar = ProgressBar::new(total as u64).with_style(style.progress_chars("=> "));
    Ok(bar
        .with_message(what.to_owned())
        .with_finish(ProgressFinish::AndClear))
}

pub fn step(what: impl AsRef<str>) {
    eprintln!("==> {}", what.as_ref());
}

pub async fn create(cluster: &Cluster, nodes: impl IntoIterator<Item = TestNode>) -> Result<()> {
    let nodes = Vec::from_iter(nodes);
    let bar = bar("registered", nodes.len())?;
    cluster.create_all(bar.wrap_iter(nodes.into_iter())).await
}

/// Waits until `done` reaches `total`. It fails, with the logs of `services`, if one of them
/// exits or if the count stands still for long.
pub async fn follow(
    what: &str,
    total: usize,
    services: &[&Service],
    done: impl Fn() -> usize,
) -> Result<()> {
    let bar = bar(what, total)?;
    let mut moved = Instant::now();
    loop {
        let count = done();
        if count >= total {
            return Ok(());
        }
        if count as u64 != bar.position() {
            bar.set_position(count as u64);
            moved = Instant::now();
        }
        if moved.elapsed() > LONGEST_STANDSTILL
            || services.iter().any(|service| !service.is_running())
        {
            let logs = Vec::from_iter(services.iter().map(|service| service.log_tail()));
            bail!("only {count} of {total} {what}\n{}", logs.join("\n"));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
