//! The command line, against a real provider.

mod cloud_trouble;
mod doctor;
mod explain;
mod filters;
mod migrate;
mod reads;
mod services;
mod terminate;

use anyhow::Result;
use bulkhead_lab::{Launch, Output, Service};
use serde_json::Value;

/// The endpoint comes after the command, as only a global flag may.
pub fn ctl(provider: &Service, words: &str) -> Launch {
    let command = Launch::bare("bulkheadctl").args(words.split_whitespace());
    command.arg(format!("--provider-endpoint={}", provider.endpoint()))
}

/// Runs with `-o json`, and returns the exit code and the document.
pub async fn json(command: Launch) -> Result<(i32, Value)> {
    let output = command.args(["-o", "json"]).run().await?;
    let document = serde_json::from_str(&output.stdout);
    let document = document.map_err(|error| anyhow::anyhow!("{error}: {output:?}"))?;
    Ok((output.code.unwrap_or(-1), document))
}

#[track_caller]
fn assert_one_line_error(output: &Output, code: i32, cause: &str) {
    assert_eq!(output.code, Some(code), "{output:?}");
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert!(output.stderr.contains(cause), "{output:?}");
    assert_eq!(output.stdout, "");
}
