//! Software bills of materials, in SPDX, by syft.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use bulkhead_tools::{Tool, run, workspace_root};

use super::assets::{CPUS, Cpu};
use super::{VERSION, output};
use crate::bare_cargo;
use crate::dist::BINARIES;

/// The system's packages in an image. syft cannot see crates in a program.
pub(super) fn of_image(image: &str, cpu: &Cpu, out: &Path) -> Result<()> {
    run(syft(&format!("registry:{image}"), out)?.args(["--platform", cpu.platform]))
}

/// The crates that the programs are built from.
pub(super) fn of_crates(scratch: &Path, out: &Path) -> Result<()> {
    fs::write(scratch.join("Cargo.lock"), shipped_lock_file()?)?;
    run(syft("file:Cargo.lock", out)?
        .args(["--source-name=bulkhead", "--source-version", VERSION])
        .current_dir(scratch))
}

fn syft(source: &str, out: &Path) -> Result<Command> {
    let mut syft = Command::new(Tool::Syft.ensure()?);
    syft.args(["scan", source])
        .arg(format!("--output=spdx-json={}", out.display()))
        .env("SYFT_CHECK_FOR_APP_UPDATE", "false");
    Ok(syft)
}

/// Cargo.lock without the crates that only tests, build scripts or other systems need.
fn shipped_lock_file() -> Result<String> {
    let tree = output(
        bare_cargo("tree")
            .args(["--edges=normal", "--prefix=none"])
            .args(BINARIES.map(|name| format!("--package={name}")))
            .args(CPUS.map(|cpu| format!("--target={}-unknown-linux-gnu", cpu.name))),
    )?;
    let shipped = BTreeSet::from_iter(tree.lines().filter_map(|line| {
        let (name, rest) = line.split_once(" v")?;
        Some((name, rest.split(' ').next()?))
    }));
    let lock = fs::read_to_string(workspace_root().join("Cargo.lock"))?;
    // An entry starts with its name and version, each in quotes. The header has no quotes.
    let entries = lock.split("[[package]]").filter(|entry| {
        let mut quoted = entry.split('"').skip(1).step_by(2);
        let package = quoted.next().zip(quoted.next());
        package.is_none_or(|package| shipped.contains(&package))
    });
    Ok(Vec::from_iter(entries).join("[[package]]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bill_has_what_ships_and_not_what_tests_it() -> Result<()> {
        let lock = shipped_lock_file()?;
        let has = |name| lock.contains(&format!("name = \"{name}\""));
        for name in ["bulkheadctl", "aws-sdk-ec2", "aws-lc-sys", "kube"] {
            assert!(has(name), "{name}");
        }
        for name in ["bulkhead-lab", "proptest", "protox", "windows-sys"] {
            assert!(!has(name), "{name}");
        }
        Ok(())
    }
}
