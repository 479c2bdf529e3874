//! `cargo xtask test` and `cargo xtask lint`.

use std::env;
use std::process::Command;
use std::thread::available_parallelism;

use anyhow::Result;
use bulkhead_tools::{Tool, run, workspace_root};

use crate::cargo;

pub(crate) fn test(filters: &[&str]) -> Result<()> {
    for tool in Tool::ALL {
        tool.ensure()?;
    }
    // `cargo test` alone does not build the binaries that the end-to-end tests start.
    run(cargo("build").args(["--bins", "--tests"]))?;
    // An end-to-end test runs an API server, etcd and both services: more than one test for each
    // core, and they starve each other.
    let threads = available_parallelism().map_or(1, usize::from).min(8);
    let threads = env::var("RUST_TEST_THREADS").unwrap_or(threads.to_string());
    run(cargo("test")
        .args(["--no-fail-fast", "--"])
        .args(filters)
        .env("RUST_TEST_THREADS", threads)
        .env("AWS_EC2_METADATA_DISABLED", "true"))
}

pub(crate) fn lint() -> Result<()> {
    let root = workspace_root();
    run(Command::new("cargo")
        .args(["fmt", "--all", "--check"])
        .current_dir(root))?;
    run(Command::new(Tool::Shellcheck.ensure()?)
        .arg(".ci/run")
        .current_dir(root))?;
    run(cargo("clippy").args(["--all-targets", "--", "-D", "warnings"]))
}
