//! A cgroup and a folder that hold all of one run, and that go however the run ends.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::{Child, Command};

use crate::{PROGRAMS, file};

/// `seal.sh` mounts empty folders over these.
const COVERED: [&str; 3] = ["/run", "/var/lib", "/var/log"];

pub(crate) struct Seal {
    pub(crate) dir: PathBuf,
    cgroup: PathBuf,
    janitor: Child,
}

impl Seal {
    pub(crate) fn create() -> Result<Self> {
        let mut dir = tempfile::Builder::new()
            .prefix("bulkhead-cluster-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        for path in [dir.path(), &file(""), &env::current_exe()?] {
            ensure_visible(path)?;
        }
        let cgroup = cgroup_of(dir.path())?;
        // In a process group of its own, so that it outlives a signal to ours.
        let janitor = Command::new("sh")
            .args([&file("janitor.sh"), &cgroup, dir.path()])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start sh")?;
        dir.disable_cleanup(true);
        fs::create_dir(&cgroup).with_context(|| format!("cannot create {}", cgroup.display()))?;
        ensure!(
            cgroup.join("cgroup.kill").exists(),
            "the cluster needs Linux 5.14 or later, which can kill a cgroup"
        );
        Ok(Self {
            dir: dir.path().into(),
            cgroup,
            janitor,
        })
    }

    /// This program again, in the cgroup but in the host's namespaces.
    pub(crate) fn tracked(&self) -> Result<Command> {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#])
            .args([&self.cgroup, &env::current_exe()?])
            .env("TMPDIR", &self.dir)
            .stdin(Stdio::null())
            .process_group(0);
        Ok(command)
    }

    /// This program again, in the cgroup and in new namespaces, with none of our environment.
    pub(crate) fn sealed(&self) -> Result<Command> {
        let programs = self.dir.join(PROGRAMS);
        let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display());
        let mut command = Command::new("/bin/sh");
        command
            .args([&file("seal.sh"), &self.cgroup, &env::current_exe()?])
            .env_clear()
            .envs([("HOME", &self.dir), ("TMPDIR", &self.dir)])
            .env("PATH", path)
            // Trades memory for less CPU in the Go servers.
            .env("GOGC", "400")
            .process_group(0);
        Ok(command)
    }

    /// Returns when everything is gone. Without this call it goes just after this process.
    pub(crate) async fn remove(mut self) -> Result<()> {
        // Waiting closes its input, which sets it to work.
        let status = self.janitor.wait().await?;
        let (cgroup, dir) = (self.cgroup.display(), self.dir.display());
        ensure!(status.success(), "cannot remove {cgroup} or {dir}");
        Ok(())
    }
}

pub(crate) fn ensure_visible(path: &Path) -> Result<()> {
    let path = fs::canonicalize(path).with_context(|| format!("no {}", path.display()))?;
    ensure!(
        !COVERED.iter().any(|folder| path.starts_with(folder)),
        "the cluster cannot see {}: keep the checkout, the cache and TMPDIR out of {}",
        path.display(),
        COVERED.join(", ")
    );
    Ok(())
}

/// The cgroup of the run that has this folder: a child of ours in the version 2 hierarchy.
pub fn cgroup_of(dir: &Path) -> Result<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let mount_point = mounts.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let place = fields.next()?;
        (fields.next()? == "cgroup2").then_some(place)
    });
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships
        .lines()
        .find_map(|line| line.strip_prefix("0::/"));
    let (mount_point, own) = mount_point
        .zip(own)
        .context("the cluster needs cgroup v2, which is not mounted")?;
    let name = dir.file_name().context("the folder has no name")?;
    Ok(Path::new(mount_point).join(own).join(name))
}
