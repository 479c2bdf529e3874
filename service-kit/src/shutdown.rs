//! What ends a process: a signal, or the death of a task that it cannot do without.

use anyhow::{Context, anyhow};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

/// A token that the first SIGTERM or SIGINT cancels. A second SIGINT exits at once.
pub fn on_signal() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let token = CancellationToken::new();
    let stopping = token.clone();
    tokio::spawn(async move {
        let signal = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        tracing::info!(signal, "stopping");
        stopping.cancel();
        if interrupt.recv().await.is_some() {
            crate::telemetry::flush_log();
            std::process::exit(130);
        }
    });
    Ok(token)
}

/// Waits until one of `tasks`, which should all run for ever, ends or panics.
pub async fn first_death(tasks: &mut JoinSet<()>) -> anyhow::Error {
    match tasks.join_next().await {
        Some(Ok(())) => anyhow!("a core task ended"),
        Some(Err(error)) => anyhow!("a core task died: {error}"),
        None => std::future::pending().await,
    }
}
