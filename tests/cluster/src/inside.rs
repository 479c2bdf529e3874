//! The side in the sealed namespaces: brings the cluster up, and then serves the console.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{NodeExt, Process, eventually_within, keep_logs_quiet};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use tokio::sync::Mutex;

use crate::cloud::Cloud;
use crate::control_plane::ControlPlane;
use crate::machine::Role;
use crate::pki::Pki;
use crate::shell::Shell;
use crate::{IMAGES, Options, PROGRAMS, console, file, images, manual};

/// How soon a machine or a route follows a change in the simulated account.
const PERIOD: Duration = Duration::from_millis(200);
/// For each step of the start.
const LIMIT: Duration = Duration::from_secs(240);

/// The run's folder.
#[derive(Clone)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    pub(crate) fn programs(&self) -> PathBuf {
        self.0.join(PROGRAMS)
    }

    /// Starts `command`, with its log at `logs/NAME`.
    pub(crate) fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        let process = Process::spawn(command)?;
        let link = self.0.join("logs").join(name);
        let _ = fs::remove_file(&link);
        symlink(process.log_path(), link)?;
        Ok(process)
    }
}

pub(crate) async fn run(dir: &Path, options: &Options) -> Result<()> {
    keep_logs_quiet();
    fs::create_dir(dir.join("logs"))?;
    let folder = Folder(dir.into());
    let pki = Pki::new()?;
    let kubeconfig = dir.join("kubeconfig");
    pki.write_admin_kubeconfig(&kubeconfig, options.host_port)?;

    eprintln!("==> Starting the control plane");
    let mut cloud = Cloud::start(folder.clone())?;
    let (control_plane, ()) = tokio::try_join!(ControlPlane::start(&folder, &pki), bake(dir))?;
    for _ in 0..options.control_planes {
        cloud.launch(Role::ControlPlane, &[], &pki)?;
    }
    for _ in 0..options.workers {
        cloud.launch(Role::Worker, &[], &pki)?;
    }

    let cloud = Mutex::new(cloud);
    let nodes = Api::<Node>::all(control_plane.client.clone());
    let follow = async {
        loop {
            control_plane.ensure_running()?;
            let mut cloud = cloud.lock().await;
            cloud.follow_account()?;
            cloud.join_nodes(&nodes).await?;
            drop(cloud);
            tokio::time::sleep(PERIOD).await;
        }
    };
    let serve = async {
        bootstrap(&nodes, &control_plane.kubeconfig, options).await?;
        println!("export KUBECONFIG={}", kubeconfig.display());
        eprintln!("kubectl and helm are in {}", folder.programs().display());
        eprintln!("Type `help` for the cloud's commands. Ctrl-C removes the cluster");
        let shell = Shell::new(dir, &control_plane.kubeconfig)?;
        console::serve(&cloud, &pki, &shell).await
    };
    tokio::select! {
        result = follow => result,
        result = serve => result,
    }
}

async fn bake(dir: &Path) -> Result<()> {
    let archives = images::ARCHIVES.map(|name| dir.join(IMAGES).join(name));
    let mut command = Command::new("sh");
    command.arg(file("bake.sh")).args(archives);
    let output = Process::spawn(command)?.output(LIMIT).await?;
    output.success().context("cannot import the images")?;
    Ok(())
}

async fn bootstrap(nodes: &Api<Node>, kubeconfig: &Path, options: &Options) -> Result<()> {
    let count = usize::from(options.control_planes + options.workers);
    eprintln!("==> Booting {count} machines");
    eventually_within(LIMIT, "the Nodes to register", async || {
        let nodes = nodes.list(&Default::default()).await?.items;
        let marked = nodes
            .iter()
            .filter(|node| Role::of(node) == Role::ControlPlane);
        ensure!(nodes.len() == count, "{} have", nodes.len());
        ensure!(marked.count() == usize::from(options.control_planes));
        Ok(())
    })
    .await?;
    if options.no_install {
        return Ok(());
    }

    let args = manual::helm_install()?;
    eprintln!("==> helm {}", args.join(" "));
    let mut helm = Command::new("helm");
    helm.args(args)
        .current_dir(bulkhead_tools::workspace_root())
        .env("KUBECONFIG", kubeconfig);
    Process::spawn(helm)?.output(LIMIT).await?.success()?;
    eventually_within(LIMIT, "the Nodes to be ready for Pods", async || {
        for node in nodes.list(&Default::default()).await? {
            let ready = node.condition_status("Ready") == Some("True")
                && node.condition_status("NetworkUnavailable") == Some("False");
            ensure!(ready, "{} is not", node.name_any());
        }
        Ok(())
    })
    .await
}
