//! The cluster's images. buildah builds the services' from `deploy/Dockerfile`, on stand-ins for its
//! base images that `images/build.sh` makes from this system's files.

use std::env;
use std::fs;
use std::io::{BufRead, BufReader, pipe};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_tools::{Tool, tail, workspace_root};

/// Has busybox's applets, and sleeps for ever unless it is given a command.
pub const BUSYBOX: &str = "localhost/lab/busybox:lab";

/// The chart's default.
const REGISTRY: &str = "localhost/bulkhead";
pub(crate) const ARCHIVES: [&str; 3] = ["provider-svc.tar", "controller-svc.tar", "busybox.tar"];
/// The whole workspace, as on the host: other packages have other features.
const PACKAGES: &str = "--workspace --bin provider-svc --bin controller-svc --bin bulkheadctl";
/// The script hides these, so that buildah leaves nothing in them.
const HIDDEN: [&str; 4] = ["/run", "/var/cache", "/var/lib", "/var/tmp"];

/// Writes the services' images and [`BUSYBOX`] as archives for `ctr images import`, and returns
/// their paths. It needs root, and the workspace's debug build.
pub fn build(out_dir: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(out_dir).with_context(|| format!("cannot create {}", out_dir.display()))?;
    let out_dir = out_dir.canonicalize()?;
    run_script(script(&out_dir)?).context("cannot build the images")?;
    Ok(ARCHIVES.map(|name| out_dir.join(name)).into())
}

fn script(out_dir: &Path) -> Result<Command> {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2);
    let paths = [
        ("OUT", out_dir.to_owned()),
        ("BUILDAH", Tool::Buildah.path()?),
        ("BUSYBOX", Tool::Busybox.path()?),
        ("TOOLCHAIN", toolchain.context("no toolchain")?.into()),
        ("CRATES", cargo_home()?),
        ("TARGET", target_dir()?),
    ];
    for (_, path) in &paths {
        if let Some(hidden) = HIDDEN.iter().find(|hidden| path.starts_with(hidden)) {
            let path = path.display();
            bail!("the build of the images hides {hidden}, so it cannot use {path}");
        }
    }
    let mut command = Command::new("unshare");
    command
        .args(["--net", "--mount", "--pid", "--uts", "--ipc"])
        .args(["--kill-child", "--mount-proc", "bash", "-c"])
        .args([include_str!("images/build.sh"), "build.sh"])
        .args(cargo_settings())
        .current_dir(workspace_root())
        .env_clear()
        .envs(paths)
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("HIDDEN", HIDDEN.join(" "))
        .env("PACKAGES", PACKAGES)
        .env("BUSYBOX_IMAGE", BUSYBOX)
        .env("REGISTRY", REGISTRY)
        .env("TAG", env!("CARGO_PKG_VERSION"));
    Ok(command)
}

/// Runs the script to its end, or stops it once it starts to compile the dependencies, which would
/// take many minutes and be thrown away.
fn run_script(mut command: Command) -> Result<()> {
    let (reader, writer) = pipe()?;
    command.stdin(Stdio::null());
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().context("cannot start unshare")?;
    // It holds the pipe open.
    drop(command);
    let mut lines = Vec::new();
    for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        if let Some(dependency) = compiled_dependency(&line) {
            child.kill()?;
            child.wait()?;
            bail!(
                "the workspace's debug build has no {dependency} to reuse: \
                 run `cargo build --workspace --bins` with the same settings first"
            );
        }
        lines.push(line);
    }
    let status = child.wait()?;
    let tail = tail(&lines.join("\n"));
    ensure!(status.success(), "{status}. The output ends:\n{tail}");
    Ok(())
}

/// Cargo prints a path after the name of a crate of the workspace, and none after a dependency's.
fn compiled_dependency(line: &str) -> Option<&str> {
    let name = line.trim().strip_prefix("Compiling ")?;
    (!name.contains("(/")).then_some(name)
}

/// The variables that decide whether cargo reuses a build, as `NAME=VALUE`.
fn cargo_settings() -> Vec<String> {
    let at_build = [
        ("CARGO_INCREMENTAL", option_env!("CARGO_INCREMENTAL")),
        ("RUSTFLAGS", option_env!("RUSTFLAGS")),
        (
            "RUSTC_WORKSPACE_WRAPPER",
            option_env!("RUSTC_WORKSPACE_WRAPPER"),
        ),
        ("CLIPPY_ARGS", option_env!("CLIPPY_ARGS")),
        ("CC", option_env!("CC")),
        ("CFLAGS", option_env!("CFLAGS")),
    ];
    let at_build = at_build
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    let profile = env::vars_os()
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .filter(|setting| setting.starts_with("CARGO_PROFILE_DEV_"));
    at_build.chain(profile).collect()
}

fn cargo_home() -> Result<PathBuf> {
    let default = || Some(Path::new(option_env!("HOME")?).join(".cargo"));
    let home = option_env!("CARGO_HOME").map(PathBuf::from);
    home.or_else(default).context("set CARGO_HOME")
}

fn target_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let debug = program.ancestors().find(|dir| dir.ends_with("debug"));
    let target = debug.and_then(Path::parent).map(PathBuf::from);
    target.with_context(|| format!("{} is not a debug build", program.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(script: &str) -> Result<(), String> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        run_script(command).map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_workspaces_own_crates_may_be_compiled() {
        outcome("echo '   Compiling provider-svc v0.1.0 (/src/provider-svc)' >&2").unwrap();
        let error = outcome("echo '   Compiling libc v0.2.1' >&2; exec sleep 600").unwrap_err();
        assert!(error.contains("no libc v0.2.1 to reuse"), "{error}");
    }

    #[test]
    fn a_failure_quotes_the_end_of_the_output() {
        let error = outcome("seq 100; echo broken >&2; exit 3").unwrap_err();
        assert!(error.ends_with("\n100\nbroken"), "{error}");
    }
}
