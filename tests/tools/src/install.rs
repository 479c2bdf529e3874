//! Installing a pinned program into a folder of its own in the cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::catalog::{Source, Spec};
use crate::{Tool, cache_dir, candidates, run};

/// Written last, so that an interrupted install is never taken for a finished one.
const DONE: &str = ".installed";
const RATTLER: Source = Source::Pip(&["py-rattler==0.30.0"]);
const RATTLER_INSTALL: &str = "
import asyncio, sys
from rattler import VirtualPackage, install, solve
async def main():
    records = await solve(['conda-forge'], [sys.argv[2]], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1])
asyncio.run(main())
";

pub(crate) fn installed(spec: &Spec) -> Result<Option<PathBuf>> {
    let prefix = prefix(spec.name, spec.source)?;
    let program = prefix.join("bin").join(spec.program);
    Ok((prefix.join(DONE).exists() && program.exists()).then_some(program))
}

pub(crate) fn install(spec: &Spec) -> Result<()> {
    install_as(spec.name, spec.program, spec.source).map(drop)
}

fn prefix(name: &str, source: Source) -> Result<PathBuf> {
    let version = match source {
        Source::Conda(_, version) | Source::Go(_, version) | Source::DebianOrGo(_, _, version) => {
            version
        }
        Source::Pip(requirements) => requirements[0].rsplit("==").next().unwrap_or_default(),
    };
    Ok(cache_dir()?.join("tools").join(format!("{name}-{version}")))
}

fn install_as(name: &str, program: &str, source: Source) -> Result<PathBuf> {
    let prefix = prefix(name, source)?;
    let program = prefix.join("bin").join(program);
    let tools = cache_dir()?.join("tools");
    fs::create_dir_all(&tools).with_context(|| format!("cannot create {}", tools.display()))?;
    let lock = File::create(tools.join(format!("{name}.lock")))?;
    lock.lock()?;
    if prefix.join(DONE).exists() && program.exists() {
        return Ok(program);
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    eprintln!("==> Installing {name} into {}", prefix.display());
    let started = Instant::now();
    match source {
        Source::Conda(package, version) => conda(&prefix, &format!("{package}=={version}"))?,
        Source::Go(package, version) => go(&prefix, name, package, version)?,
        Source::DebianOrGo(debs, package, version) => {
            debian(&prefix, name, debs).or_else(|error| {
                eprintln!("    No Debian package ({error:#}), so building it with Go");
                go(&prefix, name, package, version)
            })?
        }
        Source::Pip(requirements) => pip(&prefix, requirements)?,
    }
    fs::write(prefix.join(DONE), "")?;
    eprintln!("    Installed {name} in {} s", started.elapsed().as_secs());
    Ok(program)
}

fn conda(prefix: &Path, package: &str) -> Result<()> {
    let Some(manager) = ["micromamba", "mamba", "conda"]
        .into_iter()
        .flat_map(candidates)
        .next()
    else {
        let python = install_as("py-rattler", "python3", RATTLER)?;
        return run(Command::new(python)
            .args(["-c", RATTLER_INSTALL])
            .arg(prefix)
            .arg(package));
    };
    let options = [
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
    ];
    run(Command::new(manager)
        .arg("create")
        .args(options)
        .arg("--prefix")
        .arg(prefix)
        .arg(package))
}

fn pip(prefix: &Path, requirements: &[&str]) -> Result<()> {
    run(Command::new("python3").args(["-m", "venv"]).arg(prefix))
        .context("this needs Python 3 with its venv module")?;
    let install = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
    ];
    run(Command::new(prefix.join("bin/python3"))
        .args(install)
        .args(requirements))
}

/// `go install` refuses modules that have `replace` lines, so this builds from an empty module.
fn go(prefix: &Path, name: &str, package: &str, version: &str) -> Result<()> {
    let go = Tool::Go.ensure()?;
    let module = prefix.join("module");
    fs::create_dir_all(&module)?;
    let go = |args: &[&str]| {
        let mut command = Command::new(&go);
        run(command
            .args(args)
            .current_dir(&module)
            .env("CGO_ENABLED", "0")
            .env("GOWORK", "off"))
    };
    go(&["mod", "init", "tools"])?;
    go(&["get", "-tool", &format!("{package}@{version}")])?;
    eprintln!("    Compiling {name}: about 8 minutes on 2 cores, and only this once");
    go(&["build", "-o", &format!("../bin/{name}"), package])
}

/// Unpacks a program from the first of `packages` that exists. The system is not changed, so this needs no root.
fn debian(prefix: &Path, name: &str, packages: &[&str]) -> Result<()> {
    let work = prefix.join("apt");
    fs::create_dir_all(work.join("lists/partial"))?;
    fs::create_dir_all(prefix.join("bin"))?;
    let apt = |args: &[&str]| {
        let lists = format!("-oDir::State::Lists={}", work.join("lists").display());
        let cache = format!("-oDir::Cache={}", work.display());
        run(Command::new("apt-get")
            .args(["-qq", &lists, &cache])
            .args(args)
            .current_dir(&work))
    };
    // One unreachable source fails the update; the download shows whether that matters.
    let _ = apt(&["update"]);
    packages
        .iter()
        .find(|package| apt(&["download", package]).is_ok())
        .context("apt-get has none")?;
    let mut files = fs::read_dir(&work)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension().is_some_and(|extension| extension == "deb"));
    let package = package.context("apt-get downloaded nothing")?;
    run(Command::new("dpkg-deb")
        .arg("--extract")
        .arg(package)
        .arg(work.join("root")))?;
    fs::rename(
        work.join("root/usr/bin").join(name),
        prefix.join("bin").join(name),
    )?;
    Ok(fs::remove_dir_all(work)?)
}
