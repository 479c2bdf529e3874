//! `cargo xtask cluster` and `cargo xtask test --cluster`.

use anyhow::Result;
use bulkhead_tools::{Tool, require_root, run};

use crate::{BUILDING, cargo, hand_over};

const PROGRAM: &str = "bulkhead-cluster";

/// Hands over to the program that parses the options and installs what it needs.
pub(crate) fn start(options: &[&str]) -> Result<()> {
    let mut build = cargo("build");
    if options.iter().any(|arg| matches!(*arg, "--help" | "-h")) {
        build.args(["--bin", PROGRAM]);
    } else {
        require_root()?;
        eprintln!("{BUILDING}");
        build.arg("--bins");
    }
    run(&mut build)?;
    hand_over("debug", PROGRAM, options)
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
