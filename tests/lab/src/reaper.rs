//! Cleaning up when destructors do not run: after Ctrl-C, an abort or SIGKILL.
//!
//! A shell in a process group of its own reads the IDs of our live children from a pipe. However
//! this process ends, the pipe closes, and the shell kills them and removes our scratch folder.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::TempDir;

const SCRIPT: &str = r#"
while read -r line; do children=$line; done
[ -z "$children" ] || { kill -9 $children; sleep 1; }
rm -rf -- "$1"
"#;

struct Reaper {
    pipe: ChildStdin,
    children: BTreeSet<u32>,
    scratch: PathBuf,
}

fn with_reaper<T>(act: impl FnOnce(&mut Reaper) -> Result<T>) -> Result<T> {
    static REAPER: Mutex<Option<Reaper>> = Mutex::new(None);
    match &mut *REAPER.lock() {
        Some(reaper) => act(reaper),
        unstarted => act(unstarted.insert(start()?)),
    }
}

fn start() -> Result<Reaper> {
    let scratch = TempDir::with_prefix("bulkhead-")?.keep();
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", SCRIPT, "reaper"])
        .arg(&scratch)
        .process_group(0);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let pipe = shell
        .spawn()
        .context("cannot start /bin/sh")?
        .stdin
        .context("no pipe to the shell")?;
    Ok(Reaper {
        pipe,
        children: BTreeSet::new(),
        scratch,
    })
}

pub(crate) fn set_alive(pid: u32, alive: bool) -> Result<()> {
    with_reaper(|reaper| {
        if alive {
            reaper.children.insert(pid);
        } else {
            reaper.children.remove(&pid);
        }
        let line: String = reaper
            .children
            .iter()
            .map(|pid| format!("{pid} "))
            .collect();
        Ok(reaper.pipe.write_all((line + "\n").as_bytes())?)
    })
}

/// A folder that goes when it is dropped, or when this process ends.
pub fn scratch_dir() -> Result<TempDir> {
    with_reaper(|reaper| Ok(TempDir::with_prefix_in("", &reaper.scratch)?))
}
