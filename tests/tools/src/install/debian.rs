//! Unpacking Debian packages into the cache. The system is not changed, so this needs no root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::InstallLog;

const PROGRAM_DIRS: [&str; 5] = ["usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/cni"];

/// Takes one program from the first of `packages` that exists.
pub(super) fn unpack_program(
    log: &InstallLog,
    prefix: &Path,
    name: &str,
    packages: &[&str],
) -> Result<()> {
    let apt = Apt::update(log, prefix)?;
    packages
        .iter()
        .find(|package| log.run(apt.command("download").arg(package)).is_ok())
        .context("apt-get has none")?;
    let root = apt.work.join("root");
    apt.extract(&root)?;
    fs::rename(find(&root, name)?, prefix.join("bin").join(name))?;
    Ok(fs::remove_dir_all(apt.work)?)
}

/// Unpacks `package`, and what it needs that the system lacks, into `prefix/root`. Each of
/// `programs` gets an entry in `prefix/bin`: a link, or a script if there are libraries to find.
pub(super) fn unpack_with_libraries(
    log: &InstallLog,
    prefix: &Path,
    package: &str,
    programs: &[&str],
) -> Result<()> {
    let apt = Apt::update(log, prefix)?;
    let packages = apt.lacking(package)?;
    log.run(apt.command("download").args(packages))?;
    let root = prefix.join("root");
    apt.extract(&root)?;
    let libraries = library_dirs(&root).join(":");
    for name in programs {
        let (program, entry) = (find(&root, name)?, prefix.join("bin").join(name));
        if libraries.is_empty() {
            symlink(program, entry)?;
        } else {
            let (libraries, program) = (quoted(&libraries), quoted(&program.to_string_lossy()));
            let script = format!("#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {program} \"$@\"\n");
            fs::write(&entry, script)?;
            fs::set_permissions(entry, Permissions::from_mode(0o755))?;
        }
    }
    Ok(fs::remove_dir_all(apt.work)?)
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn find(root: &Path, name: &str) -> Result<PathBuf> {
    let mut places = PROGRAM_DIRS.iter().map(|dir| root.join(dir).join(name));
    places
        .find(|path| path.is_file())
        .with_context(|| format!("the package has no program called {name}"))
}

/// Such as `usr/lib/x86_64-linux-gnu`.
fn library_dirs(root: &Path) -> Vec<String> {
    let parents = ["usr/lib", "lib"].map(|dir| fs::read_dir(root.join(dir)));
    let entries = parents.into_iter().flatten().flatten().flatten();
    entries
        .map(|entry| entry.path().to_string_lossy().into_owned())
        .filter(|path| path.ends_with("-linux-gnu"))
        .collect()
}

/// `apt-get` with package lists of its own, in a folder that also takes the downloads.
struct Apt<'a> {
    log: &'a InstallLog,
    work: PathBuf,
}

impl<'a> Apt<'a> {
    fn update(log: &'a InstallLog, prefix: &Path) -> Result<Self> {
        let work = prefix.join("apt");
        fs::create_dir_all(work.join("lists/partial"))?;
        fs::create_dir_all(prefix.join("bin"))?;
        let apt = Self { log, work };
        // One unreachable source fails the update; the download shows whether that matters.
        let _ = log.run(&mut apt.command("update"));
        Ok(apt)
    }

    fn command(&self, verb: &str) -> Command {
        let work = self.work.display();
        let lists = format!("-oDir::State::Lists={work}/lists");
        let mut command = Command::new("apt-get");
        command
            .args(["-qq", &lists, &format!("-oDir::Cache={work}"), verb])
            .current_dir(&self.work);
        command
    }

    /// The packages that installing `package` would fetch, itself included.
    fn lacking(&self, package: &str) -> Result<Vec<String>> {
        let options = ["--simulate", "--reinstall", "--no-install-recommends"];
        let plan = self.command("install").args(options).arg(package).output();
        let plan = plan.context("this needs apt-get")?;
        let complaint = String::from_utf8_lossy(&plan.stderr);
        ensure!(plan.status.success(), "apt-get: {}", complaint.trim());
        let plan = String::from_utf8_lossy(&plan.stdout);
        let names = plan
            .lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(String::from).collect())
    }

    fn extract(&self, root: &Path) -> Result<()> {
        for entry in fs::read_dir(&self.work)? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "deb") {
                let mut extract = Command::new("dpkg-deb");
                self.log.run(extract.arg("--extract").arg(file).arg(root))?;
            }
        }
        Ok(())
    }
}
