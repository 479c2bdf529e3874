//! The programs that tests, the demo and the benchmark run.
//!
//! A program in `KUBEBUILDER_ASSETS` or on `PATH` is used if it is of the right kind and new
//! enough. Otherwise `cargo xtask` installs a pinned version into the cache folder.

mod catalog;
mod install;

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};

pub use catalog::Tool;
pub use install::tail;

/// `BULKHEAD_CACHE_DIR`, else `bulkhead` in the user's cache folder.
pub fn cache_dir() -> Result<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let dir = variable("BULKHEAD_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("bulkhead")))
        .or_else(|| Some(variable("HOME")?.join(".cache/bulkhead")))
        .context("there is no cache folder: set HOME or BULKHEAD_CACHE_DIR")?;
    Ok(std::path::absolute(dir)?)
}

/// The root of the checkout that this code was built from.
pub fn workspace_root() -> &'static Path {
    let manifest_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest_dir.ancestors().nth(2).unwrap_or(manifest_dir)
}

/// `go`, in the Go module's folder. All builds go through this, so that they share Go's cache.
pub fn go_command() -> Result<Command> {
    let go = Tool::Go.path()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = go
        .parent()
        .map(PathBuf::from)
        .into_iter()
        .chain(env::split_paths(&path));
    let mut command = Command::new(&go);
    command.current_dir(workspace_root().join("clients/go"));
    command
        .env("PATH", env::join_paths(path)?)
        .env("CGO_ENABLED", "0")
        .env("GOWORK", "off");
    Ok(command)
}

/// Runs `command` to its end on this process's own streams.
pub fn run(command: &mut Command) -> Result<()> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ");
    let status = command
        .status()
        .with_context(|| format!("cannot start `{line}`"))?;
    if !status.success() {
        bail!("`{line}` failed ({status})");
    }
    Ok(())
}

/// Fails unless this process may make the namespaces that the cluster of real kubelets needs.
pub fn require_root() -> Result<()> {
    let process = std::fs::metadata("/proc/self").context("the cluster needs Linux")?;
    if process.uid() != 0 {
        bail!("the cluster needs root, to make its namespaces and run containers");
    }
    run(Command::new("unshare").args(["--net", "--mount", "--pid", "--fork", "true"]))
        .context("the cluster needs to make namespaces; in a container, make that privileged")
}

impl Tool {
    /// Where the program is. This never installs it.
    pub fn path(self) -> Result<PathBuf> {
        static FOUND: Mutex<BTreeMap<Tool, PathBuf>> = Mutex::new(BTreeMap::new());
        let found = || FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = found().get(&self) {
            return Ok(path.clone());
        }
        let spec = self.spec();
        let provided = candidates(spec.program).find(|path| spec.probe.accepts(path));
        let Some(path) = provided.or(install::installed(&spec)?) else {
            bail!(
                "{0} is not installed: run `cargo xtask tools {0}`",
                self.name()
            );
        };
        found().insert(self, path.clone());
        Ok(path)
    }

    pub fn command(self) -> Result<Command> {
        Ok(Command::new(self.path()?))
    }

    /// Installs the program if it is lacking, and says where it is.
    pub fn ensure(self) -> Result<PathBuf> {
        self.path().or_else(|_| {
            install::install(&self.spec())
                .with_context(|| format!("cannot install {}; put one on PATH", self.name()))?;
            self.path()
        })
    }
}

/// The files called `program` in `KUBEBUILDER_ASSETS` and on `PATH`.
fn candidates(program: &str) -> impl Iterator<Item = PathBuf> {
    let lists = ["KUBEBUILDER_ASSETS", "PATH"]
        .into_iter()
        .filter_map(env::var_os);
    let dirs = lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>());
    dirs.filter_map(move |dir| std::path::absolute(dir.join(program)).ok())
        .filter(|path| path.is_file())
}

/// A run that tells the wanted program from an older one, or from another of the same name.
struct Probe {
    args: &'static [&'static str],
    /// The output has this, and after it a version of at least `minimum`.
    marker: &'static str,
    minimum: (u32, u32),
}

impl Probe {
    fn accepts(&self, program: &Path) -> bool {
        let output = Command::new(program)
            .args(self.args)
            .stdin(Stdio::null())
            .output();
        output.is_ok_and(|output| {
            let text = [output.stdout, output.stderr].concat();
            output.status.success() && self.accepts_output(&String::from_utf8_lossy(&text))
        })
    }

    fn accepts_output(&self, output: &str) -> bool {
        let Some((_, rest)) = output.split_once(self.marker) else {
            return false;
        };
        let word = rest.split_whitespace().next().unwrap_or_default();
        let mut numbers = word
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|n| n.parse().ok());
        numbers
            .next()
            .is_some_and(|major| (major, numbers.next().unwrap_or(0)) >= self.minimum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_of_the_wrong_kind_or_age_is_passed_over() {
        for (tool, output, accepted) in [
            (Tool::Jaeger, "Jaeger backend v2\n\nUsage:", true),
            (
                Tool::Jaeger,
                "Jaeger all-in-one distribution with agent, collector and query",
                false,
            ),
            (Tool::KubeApiserver, "Kubernetes v1.34.3", true),
            (Tool::KubeApiserver, "Kubernetes v1.9.11", false),
            (Tool::Etcd, "etcd Version: 3.6.4\nGo Version: go1.23", true),
            (
                Tool::Etcd,
                "etcd Version: 3.3.25\nGo Version: go1.23",
                false,
            ),
            (Tool::Go, "go version go1.26.3 linux/amd64", true),
            (Tool::Go, "go version go1.19.8 linux/amd64", false),
            (Tool::Helm, "v4.2.0+g3e5ed4b", true),
            (Tool::Helm, "Client: v2.17.0+ga690bad", false),
            (Tool::Buf, "", false),
        ] {
            assert_eq!(
                tool.spec().probe.accepts_output(output),
                accepted,
                "{output}"
            );
        }
    }
}
