//! A running `bulkhead-cluster`, with its console and its kubeconfig.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_lab::{Process, binary, eventually_within, scratch_dir, workspace_root};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::{Api, Client};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

/// Only a failing test waits this long. It is under the five minutes for which Kubernetes leaves
/// Pods on a dead Node by default.
const LIMIT: Duration = Duration::from_secs(200);
const START_LIMIT: Duration = Duration::from_secs(1200);

pub async fn wait<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(LIMIT, what, attempt).await
}

pub struct Cluster {
    pub client: Client,
    /// The run's folder.
    pub dir: PathBuf,
    name: &'static str,
    started: Instant,
    child: Child,
    console: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
}

/// Built once for all clusters.
async fn images() -> Result<&'static PathBuf> {
    static IMAGES: OnceCell<PathBuf> = OnceCell::const_new();
    let build = async || {
        if let Some(given) = env::var_os("BULKHEAD_IMAGES") {
            return Ok(given.into());
        }
        let dir = scratch_dir()?.keep();
        let mut command = Command::new(binary("bulkhead-cluster")?);
        command.arg("--build-images").arg(&dir);
        let output = Process::spawn(command)?.output(START_LIMIT).await?;
        output.success().map(|_| dir)
    };
    IMAGES.get_or_try_init(build).await
}

impl Cluster {
    pub async fn start(name: &'static str, options: &[&str]) -> Result<Self> {
        let images = images().await?;
        let started = Instant::now();
        let mut child = tokio::process::Command::new(binary("bulkhead-cluster")?)
            .args(options)
            .arg("--images")
            .arg(images)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let input = child.stdin.take().context("no input")?;
        let mut output = BufReader::new(child.stdout.take().context("no output")?).lines();
        let line = timeout(START_LIMIT, output.next_line()).await??;
        let line = line.context("the cluster did not start; its error is above")?;
        let kubeconfig = line.strip_prefix("export KUBECONFIG=");
        let kubeconfig = Path::new(kubeconfig.with_context(|| format!("it printed {line}"))?);
        Ok(Self {
            client: bulkhead_cluster::client(kubeconfig).await?,
            dir: kubeconfig.parent().context("no folder")?.into(),
            name,
            started,
            child,
            console: Mutex::new((input, output)),
        })
    }

    pub fn step(&self, title: &str) {
        let seconds = self.started.elapsed().as_secs();
        println!("[{} {seconds:3} s] {title}", self.name);
    }

    /// Runs `story`, and shows the cluster's state if it fails.
    pub async fn tell(&self, story: impl Future<Output = Result<()>>) -> Result<()> {
        let result = story.await;
        self.step("The end");
        if result.is_err() {
            for line in [
                "get nodes,pods,services,leases --all-namespaces -o wide",
                "events --all-namespaces --types=Warning",
                "logs -n kube-system -l app.kubernetes.io/instance=bulkhead --prefix --tail=40 \
                 --ignore-errors --request-timeout=10s",
            ] {
                let shown = self.kubectl(line).await;
                println!("{}", shown.unwrap_or_else(|error| format!("{error:#}")));
            }
            for command in ["instances", "routes", "load-balancers", "rules", "calls"] {
                println!("{command}: {:?}", self.cloud(command).await);
            }
        }
        result
    }

    /// Types `command` at the console, and returns the words of each line of its answer.
    pub async fn cloud(&self, command: &str) -> Result<Vec<Vec<String>>> {
        let (input, output) = &mut *self.console.lock().await;
        input.write_all(format!("{command}\n").as_bytes()).await?;
        let mut rows = Vec::<Vec<String>>::new();
        loop {
            let line = timeout(LIMIT, output.next_line()).await??;
            match line.context("the cluster has stopped")?.as_str() {
                "ok" => return Ok(rows),
                error if error.starts_with("error: ") => {
                    let said = Vec::from_iter(rows.iter().map(|row| row.join(" ")));
                    bail!("`{command}`: {error}\n{}", said.join("\n"))
                }
                row => rows.push(row.split_whitespace().map(String::from).collect()),
            }
        }
    }

    /// Runs a shell's command on a machine, and returns what it wrote, with single spaces.
    pub async fn on(&self, machine: &str, script: &str) -> Result<String> {
        let rows = self.cloud(&format!("on {machine} {script}")).await?;
        Ok(Vec::from_iter(rows.iter().map(|row| row[1..].join(" "))).join("\n"))
    }

    /// Returns the new machine's name.
    pub async fn launch(&self, options: &str) -> Result<String> {
        let rows = self.cloud(&format!("launch {options}")).await?;
        rows.concat().pop().context("it printed no name")
    }

    /// The target of each destination: a machine's name, or `blackhole`.
    pub async fn routes(&self) -> Result<BTreeMap<String, String>> {
        let rows = self.cloud("routes").await?.into_iter();
        Ok(rows.map(|row| (row[0].clone(), row[1].clone())).collect())
    }

    pub async fn instance_state(&self, name: &str) -> Result<String> {
        let rows = self.cloud("instances").await?;
        let row = rows.iter().find(|row| row[0] == name);
        Ok(row.context("no such instance")?[2].clone())
    }

    pub async fn ensure_policies_sufficed(&self) -> Result<()> {
        let calls = self.cloud("calls").await?;
        let refused =
            |row: &Vec<String>| matches!(&*row[1], "UnauthorizedOperation" | "AccessDenied");
        ensure!(!calls.iter().any(refused), "IAM refused a call: {calls:?}");
        for action in ["DescribeInstances", "CreateRoute", "CreateTags"] {
            let made = calls.iter().any(|row| row[0] == action && row[1] == "ok");
            ensure!(made, "no {action} succeeded: {calls:?}");
        }
        Ok(())
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    pub fn pods(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn services(&self) -> Api<Service> {
        Api::namespaced(self.client.clone(), "default")
    }

    pub async fn kubectl(&self, line: &str) -> Result<String> {
        self.run("kubectl", line.split_whitespace()).await
    }

    pub async fn helm(&self, line: &str) -> Result<String> {
        self.run("helm", line.split_whitespace()).await
    }

    /// Runs helm or kubectl from the checkout's root, and returns its output if it succeeds.
    pub async fn run<'a>(
        &self,
        program: &str,
        args: impl IntoIterator<Item = &'a str>,
    ) -> Result<String> {
        let args = Vec::from_iter(args);
        let mut command = Command::new(self.dir.join("bin").join(program));
        command
            .args(&args)
            .current_dir(workspace_root())
            .env_clear()
            .env("HOME", &self.dir)
            .env("KUBECONFIG", self.dir.join("kubeconfig"));
        let output = Process::spawn(command)?.output(LIMIT).await;
        let stdout = output.and_then(|output| output.success());
        stdout.with_context(|| format!("{program} {}", args.join(" ")))
    }

    pub async fn quit(mut self) -> Result<()> {
        self.console.get_mut().0.write_all(b"quit\n").await?;
        let status = timeout(LIMIT, self.child.wait()).await??;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }

    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
