//! A shell in a machine's network, as its administrator has after logging in.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bulkhead_tools::workspace_root;
use tokio::process::Command;

pub(crate) struct Shell {
    /// As an unpacked release, it holds `deploy`.
    home: PathBuf,
    /// It names loopback, where only a control-plane machine has the API server.
    kubeconfig: PathBuf,
    /// The workspace's programs, and then the cluster's.
    search_path: String,
}

impl Shell {
    pub(crate) fn new(dir: &Path, kubeconfig: &Path) -> Result<Self> {
        let home = dir.join("home");
        fs::create_dir(&home)?;
        symlink(workspace_root().join("deploy"), home.join("deploy"))?;
        let this = env::current_exe()?;
        let programs = this.parent().context("this program has no folder")?;
        Ok(Self {
            home,
            kubeconfig: kubeconfig.into(),
            search_path: format!("{}:{}", programs.display(), env::var("PATH")?),
        })
    }

    /// Prints what `script` wrote, each line after `| ` so that none reads as the console's own.
    pub(crate) async fn run(&self, link: &str, script: &str) -> Result<()> {
        let output = Command::new("nsenter")
            .arg(format!("--net=/run/netns/{link}"))
            .args(["sh", "-c", script])
            .current_dir(&self.home)
            .envs([("HOME", &self.home), ("KUBECONFIG", &self.kubeconfig)])
            .env("PATH", &self.search_path)
            .stdin(Stdio::null())
            .output()
            .await?;
        for stream in [&output.stdout, &output.stderr] {
            for line in String::from_utf8_lossy(stream).lines() {
                println!("| {line}");
            }
        }
        ensure!(output.status.success(), "{}", output.status);
        Ok(())
    }
}
