//! The guard on the gRPC contract, and the Go code generated from it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_tools::{Tool, go_command, run, workspace_root};

use crate::target_dir;

const RELEASED: &str = "proto/released.binpb";
const STUBS: &str = "bulkheadv1";

pub(crate) fn check() -> Result<()> {
    run(buf()?.args(["lint", "proto"]))?;
    run(buf()?.args(["breaking", "proto", "--against", RELEASED]))
        .context("this change would break clients of the released contract")?;
    let fresh = target_dir()?.join("go-stubs");
    generate_into(&fresh)?;
    let committed = workspace_root().join("clients/go");
    ensure!(
        read_files(&fresh.join(STUBS))? == read_files(&committed.join(STUBS))?,
        "clients/go/{STUBS} is out of date: run `cargo xtask generate`"
    );
    Ok(())
}

pub(crate) fn generate() -> Result<()> {
    generate_into(&workspace_root().join("clients/go"))
}

/// Makes today's contract the one that later changes must not break.
pub(crate) fn freeze() -> Result<()> {
    run(buf()?.args([
        "build",
        "proto",
        "--exclude-source-info",
        "--output",
        RELEASED,
    ]))
}

fn buf() -> Result<Command> {
    let mut command = Command::new(Tool::Buf.ensure()?);
    command.current_dir(workspace_root());
    Ok(command)
}

fn generate_into(dir: &Path) -> Result<()> {
    Tool::Go.ensure()?;
    if dir.join(STUBS).exists() {
        fs::remove_dir_all(dir.join(STUBS))?;
    }
    // buf runs the plugins through `go tool`, so it needs Go's folder and environment.
    let go = go_command()?;
    let go_env = go
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    let module = workspace_root().join("clients/go");
    run(buf()?
        .current_dir(module)
        .envs(go_env)
        .args(["generate", "--output"])
        .arg(dir))
}

fn read_files(dir: &Path) -> Result<BTreeMap<OsString, Vec<u8>>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let read = |entry: fs::DirEntry| Ok((entry.file_name(), fs::read(entry.path())?));
    entries.map(|entry| read(entry?)).collect()
}
