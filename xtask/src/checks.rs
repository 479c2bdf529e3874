//! `cargo xtask test` and `cargo xtask lint`.

use std::env;
use std::panic::resume_unwind;
use std::process::Command;
use std::thread::{self, available_parallelism};

use anyhow::{Result, ensure};
use bulkhead_tools::{Tool, go_command, run, workspace_root};

use crate::{cargo, contract, imports, python};

pub(crate) fn test(filters: &[&str]) -> Result<()> {
    // Side by side, since the AWS SDK compiles on one core for minutes.
    thread::scope(|scope| {
        let tools = scope.spawn(|| install_tools_and_test_go(filters));
        // `cargo test` alone does not build the binaries that the end-to-end tests start.
        let built = run(cargo("build").args(["--bins", "--tests"]));
        built.and(tools.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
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

fn install_tools_and_test_go(filters: &[&str]) -> Result<()> {
    for tool in Tool::ALL {
        tool.ensure()?;
    }
    if filters.is_empty() {
        contract::check()?;
        // `lint` runs all of vet. The part that `go test` runs would go through client-go again.
        run(go_command()?.args(["test", "-vet=off", "./..."]))?;
    }
    // So that no test spends minutes compiling client-go beside another.
    run(go_command()?.args(["build", "./..."]))
}

pub(crate) fn lint() -> Result<()> {
    lint_without_clippy()?;
    run(cargo("clippy").args(["--all-targets", "--", "-D", "warnings"]))
}

pub(crate) fn lint_without_clippy() -> Result<()> {
    let root = workspace_root();
    run(Command::new("cargo")
        .args(["fmt", "--all", "--check"])
        .current_dir(root))?;
    let shellcheck = Tool::Shellcheck.ensure()?;
    run(Command::new(&shellcheck)
        .args([".ci/run", "tests/cluster/src/images/build.sh"])
        .args(["bake", "boot", "janitor", "seal"].map(|s| format!("tests/cluster/files/{s}.sh")))
        .current_dir(root))?;
    run(Command::new(Tool::Actionlint.ensure()?)
        .arg("-shellcheck")
        .arg(shellcheck)
        .arg(".github/workflows/release.yaml")
        .current_dir(root))?;
    Tool::Go.ensure()?;
    let go_root = String::from_utf8(go_command()?.args(["env", "GOROOT"]).output()?.stdout)?;
    let gofmt = Command::new(format!("{}/bin/gofmt", go_root.trim()))
        .args(["-l", "clients/go"])
        .current_dir(root)
        .output()?;
    let complaints = String::from_utf8([gofmt.stdout, gofmt.stderr].concat())?;
    ensure!(complaints.is_empty(), "run gofmt on:\n{complaints}");
    run(go_command()?.args(["vet", "./..."]))?;
    python::lint()?;
    client_is_light()?;
    imports::check()
}

/// Without its default features, the Rust client must bring in nothing of a service's.
fn client_is_light() -> Result<()> {
    let tree = Command::new("cargo")
        .args([
            "tree",
            "--locked",
            "--package=bulkhead-client",
            "--no-default-features",
        ])
        .args(["--edges=normal", "--prefix=none"])
        .current_dir(workspace_root())
        .output()?;
    ensure!(
        tree.status.success(),
        "cargo tree failed:\n{}",
        String::from_utf8_lossy(&tree.stderr)
    );
    let tree = String::from_utf8(tree.stdout)?;
    for heavy in ["axum", "clap", "opentelemetry", "prometheus"] {
        ensure!(
            !tree.lines().any(|package| package.starts_with(heavy)),
            "bulkhead-client needs {heavy} even without its default features"
        );
    }
    Ok(())
}
