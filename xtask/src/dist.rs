//! `cargo xtask dist`: a release archive for this machine's platform.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use bulkhead_tools::{run, workspace_root};

use crate::{bare_cargo, target_dir};

const BINARIES: [&str; 3] = ["provider-svc", "controller-svc", "bulkheadctl"];
const FROM_CHECKOUT: [&str; 4] = ["LICENSE", "README.md", "docs", "deploy"];

pub(crate) fn build() -> Result<()> {
    // Only these packages, so that the features which tests need stay out.
    let packages = BINARIES.iter().flat_map(|name| ["--package", name]);
    run(bare_cargo("build")
        .args(["--profile", "dist"])
        .args(packages))?;
    let root = workspace_root();
    let name = format!("bulkhead-{}-{OS}-{ARCH}", env!("CARGO_PKG_VERSION"));
    let dist = root.join("dist");
    let staging = dist.join(&name);
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    fs::create_dir_all(&staging)?;
    for binary in BINARIES {
        fs::copy(
            target_dir()?.join("dist").join(binary),
            staging.join(binary),
        )
        .with_context(|| format!("cannot copy {binary}"))?;
    }
    run(Command::new("cp")
        .arg("-R")
        .args(FROM_CHECKOUT)
        .arg(&staging)
        .current_dir(root))?;
    let archive = format!("{name}.tar.gz");
    run(Command::new("tar")
        .args(["-czf", &archive, &name])
        .current_dir(&dist))?;
    fs::remove_dir_all(&staging)?;
    let checksum = fs::File::create(dist.join(format!("{archive}.sha256")))?;
    run(Command::new("sha256sum")
        .arg(&archive)
        .current_dir(&dist)
        .stdout(checksum))?;
    println!("{}", dist.join(archive).display());
    Ok(())
}
