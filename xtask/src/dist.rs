//! `cargo xtask dist`: a release archive for this machine's platform.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bulkhead_tools::{run, workspace_root};

use crate::{bare_cargo, target_dir};

pub(crate) const BINARIES: [&str; 3] = ["provider-svc", "controller-svc", "bulkheadctl"];
const FROM_CHECKOUT: [&str; 4] = ["LICENSE", "README.md", "docs", "deploy"];

pub(crate) fn build() -> Result<()> {
    // Only these packages, so that the features which tests need stay out.
    let packages = BINARIES.iter().flat_map(|name| ["--package", name]);
    run(bare_cargo("build")
        .args(["--profile", "dist"])
        .args(packages))?;
    let dist = workspace_root().join("dist");
    let archive = archive(&target_dir()?.join("dist"), &format!("{OS}-{ARCH}"), &dist)?;
    let checksum = fs::File::create(dist.join(format!("{archive}.sha256")))?;
    run(Command::new("sha256sum")
        .arg(&archive)
        .current_dir(&dist)
        .stdout(checksum))?;
    println!("{}", dist.join(archive).display());
    Ok(())
}

/// Packs the programs in `binaries`, the manual and `deploy/` into `out`, and returns the file's name.
pub(crate) fn archive(binaries: &Path, platform: &str, out: &Path) -> Result<String> {
    let name = format!("bulkhead-{}-{platform}", env!("CARGO_PKG_VERSION"));
    let staging = out.join(&name);
    fresh_dir(&staging)?;
    for binary in BINARIES {
        fs::copy(binaries.join(binary), staging.join(binary))
            .with_context(|| format!("cannot copy {binary}"))?;
    }
    run(Command::new("cp")
        .arg("-R")
        .args(FROM_CHECKOUT)
        .arg(&staging)
        .current_dir(workspace_root()))?;
    let archive = format!("{name}.tar.gz");
    run(Command::new("tar")
        .args(["-czf", &archive, &name])
        .current_dir(out))?;
    fs::remove_dir_all(&staging)?;
    Ok(archive)
}

/// Makes `dir` exist and be empty.
pub(crate) fn fresh_dir(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}
