//! `cargo xtask cluster` and `cargo xtask test --cluster`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use bulkhead_tools::{Tool, require_root, run};

use crate::{cargo, target_dir};

const PROGRAM: &str = "bulkhead-cluster";

/// Hands over to the program that parses the options and installs what it needs.
pub(crate) fn start(options: &[&str]) -> Result<()> {
    let mut build = cargo("build");
    if options.iter().any(|arg| matches!(*arg, "--help" | "-h")) {
        build.args(["--bin", PROGRAM]);
    } else {
        require_root()?;
        eprintln!("==> Building. The first time, the AWS SDK takes several minutes");
        build.arg("--bins");
    }
    run(&mut build)?;
    let program = target_dir()?.join("debug").join(PROGRAM);
    Err(Command::new(&program).args(options).exec())
        .with_context(|| format!("cannot start {}", program.display()))
}

pub(crate) fn test(filters: &[&str]) -> Result<()> {
    require_root()?;
    for tool in Tool::CLUSTER {
        tool.ensure()?;
    }
    run(cargo("build").arg("--bins"))?;
    run(cargo("test")
        .args(["--test", "cluster", "--"])
        .args(filters))
}
