//! Installing a pinned program into a folder of its own in the cache.

mod debian;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};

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

const TAIL_LINES: usize = 30;

/// As much of a program's output as a failure shows.
pub fn tail(output: &str) -> String {
    let lines = Vec::from_iter(output.lines());
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}

/// The file that takes an installer's output, so that an install prints only its one line.
struct InstallLog {
    path: PathBuf,
    file: File,
}

impl InstallLog {
    fn create(path: PathBuf) -> Result<Self> {
        let file =
            File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path, file })
    }

    /// Runs `command` to its end. A failure quotes the end of the log.
    fn run(&self, command: &mut Command) -> Result<()> {
        command.stdin(Stdio::null());
        command
            .stdout(self.file.try_clone()?)
            .stderr(self.file.try_clone()?);
        run(command).map_err(|error| {
            let bytes = fs::read(&self.path).unwrap_or_default();
            let tail = tail(&String::from_utf8_lossy(&bytes));
            anyhow!("{error:#}. The end of {}:\n{tail}", self.path.display())
        })
    }
}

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
        Source::Debian(..) => "debian",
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
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!(
                "==> Waiting for {name}, which is being installed{}",
                how_long(source)
            );
            lock.lock()?;
        }
        locked => locked?,
    }
    if prefix.join(DONE).exists() && program.exists() {
        return Ok(program);
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    eprintln!("==> Installing {name}{}", how_long(source));
    let log = &InstallLog::create(tools.join(format!("{name}.log")))?;
    match source {
        Source::Conda(package, version) => conda(log, &prefix, &format!("{package}=={version}"))?,
        Source::Go(package, version) => go(log, &prefix, name, package, version)?,
        Source::DebianOrGo(debs, package, version) => {
            debian::unpack_program(log, &prefix, name, debs).or_else(|_| {
                eprintln!("==> No Debian package has {name}, so building it with Go");
                go(log, &prefix, name, package, version)
            })?
        }
        Source::Debian(package, programs) => {
            debian::unpack_with_libraries(log, &prefix, package, programs)?;
        }
        Source::Pip(requirements) => pip(log, &prefix, requirements)?,
    }
    fs::write(prefix.join(DONE), "")?;
    Ok(program)
}

fn how_long(source: Source) -> &'static str {
    match source {
        Source::Go(..) => ": up to 8 minutes on 2 cores, and only this once",
        _ => "",
    }
}

fn conda(log: &InstallLog, prefix: &Path, package: &str) -> Result<()> {
    // One at a time, since they share a cache of packages.
    let lock = File::create(prefix.with_file_name("conda.lock"))?;
    lock.lock()?;
    let Some(manager) = ["micromamba", "mamba", "conda"]
        .into_iter()
        .flat_map(candidates)
        .next()
    else {
        let python = install_as("py-rattler", "python3", RATTLER)?;
        return log.run(
            Command::new(python)
                .args(["-c", RATTLER_INSTALL])
                .arg(prefix)
                .arg(package),
        );
    };
    let options = [
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
    ];
    log.run(
        Command::new(manager)
            .arg("create")
            .args(options)
            .arg("--prefix")
            .arg(prefix)
            .arg(package),
    )
}

fn pip(log: &InstallLog, prefix: &Path, requirements: &[&str]) -> Result<()> {
    log.run(Command::new("python3").args(["-m", "venv"]).arg(prefix))
        .context("this needs Python 3 with its venv module")?;
    let install = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
    ];
    log.run(
        Command::new(prefix.join("bin/python3"))
            .args(install)
            .args(requirements),
    )
}

/// `go install` refuses modules that have `replace` lines, so this builds from an empty module.
fn go(log: &InstallLog, prefix: &Path, name: &str, package: &str, version: &str) -> Result<()> {
    let go = Tool::Go.ensure()?;
    let module = prefix.join("module");
    fs::create_dir_all(&module)?;
    let go = |args: &[&str]| {
        let mut command = Command::new(&go);
        log.run(
            command
                .args(args)
                .current_dir(&module)
                .env("CGO_ENABLED", "0")
                .env("GOWORK", "off"),
        )
    };
    go(&["mod", "init", "tools"])?;
    go(&["get", "-tool", &format!("{package}@{version}")])?;
    // Leaves out inlining and debug information, which cost time and which no test needs.
    let quick = ["-gcflags=all=-l -dwarf=false", "-ldflags=-s -w"];
    go(&[
        "build",
        quick[0],
        quick[1],
        "-o",
        &format!("../bin/{name}"),
        package,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_quotes_the_end_of_the_log_and_names_it() {
        let path = std::env::temp_dir().join(format!("bulkhead-{}.log", std::process::id()));
        let log = InstallLog::create(path.clone()).unwrap();
        let sh = |script| log.run(Command::new("sh").args(["-c", script]));
        sh("seq 100").unwrap();
        let error = sh("echo broken >&2; exit 3").unwrap_err().to_string();
        fs::remove_file(&path).unwrap();
        assert!(error.contains(path.to_str().unwrap()), "{error}");
        assert!(error.ends_with("\n100\nbroken"), "{error}");
        assert_eq!(error.lines().count(), 1 + TAIL_LINES);
    }
}
