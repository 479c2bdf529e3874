//! Waiting for conditions, never for a guessed time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Repeats `attempt` until it succeeds. If it never does, the error holds its last one.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, attempt).await
}

pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(10);
    let mut last_error = anyhow!("the first attempt did not finish");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    Err(last_error).with_context(|| format!("waited {limit:?} in vain for: {what}"))
}

/// [`eventually`], for a plain condition.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    eventually(what, async || {
        ensure!(holds(), "it is still false");
        Ok(())
    })
    .await
}

/// Fails as soon as `check` does. The last check begins after `period` is over.
pub async fn stays(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let started = Instant::now();
    loop {
        let elapsed = started.elapsed();
        check()
            .await
            .with_context(|| format!("no longer true after {elapsed:?}: {what}"))?;
        if elapsed >= period {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_in_vain_reports_the_last_error() {
        let result: Result<()> = eventually("rain", async || Err(anyhow!("dry"))).await;
        assert_eq!(
            format!("{:#}", result.unwrap_err()),
            "waited 90s in vain for: rain: dry"
        );
        let hung: Result<()> = eventually("an answer", async || std::future::pending().await).await;
        assert!(hung.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn stays_notices_a_change_at_the_very_end() {
        let period = Duration::from_secs(3);
        let started = Instant::now();
        let check = async || {
            ensure!(started.elapsed() < period);
            Ok(())
        };
        assert!(stays(period, "calm", check).await.is_err());
    }
}
