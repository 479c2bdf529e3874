//! A child process: its log, its signals, its use of the machine, and its certain end.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::reaper::{self, scratch_dir};
use crate::wait::{PATIENCE, eventually, eventually_within};

const SHOWN_LINES: usize = 60;
static QUIET: AtomicBool = AtomicBool::new(false);

/// For programs that are not tests, whose output nobody captures: print no log on drop.
pub fn keep_logs_quiet() {
    QUIET.store(true, Ordering::Relaxed);
}

/// Killed when dropped. Its logs carry on across restarts.
pub struct Process {
    name: String,
    command: Mutex<Command>,
    child: Mutex<Child>,
    logs: TempDir,
    /// Set for servers that are not under test.
    pub(crate) quiet: bool,
}

/// What a process has used since it last started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, or an error with both streams if the program failed.
    pub fn success(self) -> Result<String> {
        let Self {
            code,
            stdout,
            stderr,
        } = self;
        ensure!(code == Some(0), "exit code {code:?}\n{stdout}\n{stderr}");
        Ok(stdout)
    }
}

/// Runs `command` to its end, with nothing on its standard input.
pub async fn run(command: Command) -> Result<Output> {
    Process::spawn(command)?.output(PATIENCE).await
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let logs = scratch_dir()?;
        let log = |name| {
            File::options()
                .create(true)
                .append(true)
                .open(logs.path().join(name))
        };
        command
            .stdin(Stdio::null())
            .stdout(log("stdout")?)
            .stderr(log("stderr")?);
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default();
        let name = name.to_string_lossy().into_owned();
        let child = Mutex::new(start(&mut command)?);
        Ok(Self {
            name,
            command: Mutex::new(command),
            child,
            logs,
            quiet: false,
        })
    }

    /// For a server that is not under test: its log is shown only if it fails to start.
    pub(crate) fn spawn_server(command: Command) -> Result<Self> {
        let mut process = Self::spawn(command)?;
        process.quiet = true;
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log_path(&self) -> PathBuf {
        self.logs.path().join("stderr")
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        read_lossy(&self.log_path())
    }

    pub fn stdout(&self) -> String {
        read_lossy(&self.logs.path().join("stdout"))
    }

    /// The log's lines that hold `text`.
    pub fn log_lines(&self, text: &str) -> Vec<String> {
        self.log()
            .lines()
            .filter(|line| line.contains(text))
            .map(str::to_owned)
            .collect()
    }

    /// The first log line that holds `text`.
    pub async fn wait_for_log(&self, text: &str) -> Result<String> {
        let what = format!("{} to log {text:?}", self.name);
        eventually(&what, async || {
            self.log_lines(text).into_iter().next().context("not yet")
        })
        .await
    }

    /// The last lines of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let shown = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
        let (name, count) = (&self.name, shown.len());
        format!(
            "---- {name}: last {count} of {} log lines\n{}",
            lines.len(),
            shown.join("\n")
        )
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock();
        let status = child.try_wait().ok()??;
        let _ = reaper::set_alive(child.id(), false);
        Some(status)
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    pub async fn wait_for_exit(&self) -> Result<ExitStatus> {
        self.wait_for_exit_within(PATIENCE).await
    }

    async fn wait_for_exit_within(&self, limit: Duration) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        eventually_within(limit, &what, async || {
            self.exit_status().context("it still runs")
        })
        .await
    }

    /// Waits for its end, for `limit` at most.
    pub async fn output(mut self, limit: Duration) -> Result<Output> {
        let code = self.wait_for_exit_within(limit).await?.code();
        self.quiet = true;
        Ok(Output {
            code,
            stdout: self.stdout(),
            stderr: self.log(),
        })
    }

    /// Repeats `probe` until it succeeds, and gives up at once if the process exits.
    pub async fn wait_until_up(&self, mut probe: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let what = format!("{} to come up", self.name);
        let up_or_exited = eventually(&what, async || match self.exit_status() {
            Some(status) => Ok(Some(status)),
            None => probe().await.map(|()| None),
        });
        match up_or_exited.await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => bail!("{} stopped ({status})\n{}", self.name, self.log_tail()),
            Err(error) => bail!("{error:#}\n{}", self.log_tail()),
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.lock();
        ensure!(child.try_wait()?.is_none(), "{} has exited", self.name);
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    /// SIGTERM, and then its exit status.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait_for_exit().await
    }

    /// SIGKILL. It is gone when this returns.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = reaper::set_alive(child.id(), false);
        let _ = child.wait();
    }

    /// SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Kills it if it runs, and runs the same command again.
    pub fn respawn(&self) -> Result<()> {
        self.kill();
        *self.child.lock() = start(&mut self.command.lock())?;
        Ok(())
    }

    /// Linux only.
    pub fn usage(&self) -> Result<Usage> {
        ensure!(
            self.is_running(),
            "{} has exited\n{}",
            self.name,
            self.log_tail()
        );
        let proc = |file| fs::read_to_string(format!("/proc/{}/{file}", self.pid()));
        let (stat, status) = (proc("stat")?, proc("status")?);
        // User and system time are the 12th and 13th fields after the name.
        let fields = stat
            .rsplit_once(')')
            .context("unreadable stat")?
            .1
            .split_whitespace();
        let ticks = fields
            .skip(11)
            .take(2)
            .map(str::parse::<u64>)
            .sum::<Result<u64, _>>()?;
        let bytes = |key: &str| -> Result<u64> {
            let line = status.lines().find_map(|line| line.strip_prefix(key));
            let kibibytes = line
                .with_context(|| format!("no {key}"))?
                .trim_end_matches("kB");
            Ok(kibibytes.trim().parse::<u64>()? * 1024)
        };
        Ok(Usage {
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            resident_bytes: bytes("VmRSS:")?,
            peak_resident_bytes: bytes("VmHWM:")?,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if !self.quiet && !QUIET.load(Ordering::Relaxed) {
            // The test harness shows this only if the test fails.
            eprintln!("{}", self.log_tail());
        }
    }
}

fn start(command: &mut Command) -> Result<Child> {
    let child = command.spawn();
    let child =
        child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    reaper::set_alive(child.id(), true)?;
    Ok(child)
}

fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
