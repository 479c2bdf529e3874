//! Runs both services on this machine, as the chart would run them with the values.

mod local;

use std::{
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

use self::local::Local;
use super::{
    release::{NAME, Release},
    store::Store,
};
use crate::{
    cluster::KubeArgs,
    output::{Format, note},
};

/// How the Pods listen, meet and divide the budget. Here there is one pair, on a private socket.
const PROVIDERS_WIRING: [&str; 6] = [
    "--admin-listen=",
    "--listen=",
    "--replicas=",
    "--tls-",
    "--reader=",
    "--writer=",
];
const CONTROLLERS_WIRING: [&str; 4] = [
    "--admin-listen=",
    "--provider-",
    "--kubeconfig=",
    "--master=",
];

const SETTINGS_ADVICE: &str = "Off the cluster's machines, give the cloud's credentials in the \
    environment, and on AWS --set cloud.clusterId=ID --set cloud.vpcId=ID";

#[derive(Default)]
pub struct Trial {
    /// The controller's own report: its JSON, or its table as text.
    pub report: Value,
    /// Where the run differed from the Pods.
    pub caveats: Vec<String>,
}

pub enum Outcome {
    Passed(Trial),
    /// Something would be deleted, or an address would change.
    NeedsReview(Trial),
    Failed(String, Trial),
    Skipped,
}

pub async fn run(
    release: &Release<'_>,
    store: Store<'_>,
    kube: &KubeArgs,
    format: Format,
    timeout: Duration,
) -> Outcome {
    let mut trial = Trial::default();
    // Dropping the attempt ends both services and removes the files, which may hold secrets.
    let code = tokio::select! {
        biased;
        error = interrupted() => Err(error),
        code = attempt(release, store, kube, format, timeout, &mut trial) => code,
    };
    let cause = match code {
        Ok(Some(0 | 3)) => return Outcome::Passed(trial),
        Ok(Some(4)) => return Outcome::NeedsReview(trial),
        Ok(_) => "the dry run failed, for the reason above. Correct the setting with --set".into(),
        Err(error) => format!("{error:#}"),
    };
    Outcome::Failed(cause, trial)
}

async fn interrupted() -> anyhow::Error {
    let wait = async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = interrupt.recv() => Ok(anyhow!("the dry run was interrupted")),
            _ = terminate.recv() => Ok(anyhow!("the dry run was terminated")),
        }
    };
    wait.await
        .unwrap_or_else(|error: std::io::Error| error.into())
}

/// Gives the controller's exit code.
async fn attempt(
    release: &Release<'_>,
    mut store: Store<'_>,
    kube: &KubeArgs,
    format: Format,
    timeout: Duration,
    trial: &mut Trial,
) -> anyhow::Result<Option<i32>> {
    let objects = render(release, kube).await?;
    for object in &objects {
        store.expect(object);
    }
    let mut local = Local::new(&store, &objects, &mut trial.caveats)?;
    let socket = local.folder().join("provider.sock");
    let mut provider = local.command("provider", &PROVIDERS_WIRING).await?;
    provider.arg(format!("--listen=unix:{}", socket.display()));
    let mut controller = local.command("controller", &CONTROLLERS_WIRING).await?;
    controller
        .arg(format!("--provider-endpoint=unix:{}", socket.display()))
        .args(["--dry-run", "--once"])
        .arg(match format {
            Format::Table => "--output=table",
            Format::Json => "--output=json",
        });
    share_kubeconfig(kube, local.folder(), &mut controller)?;

    note("Running the dry run. It writes nothing, to the cluster or the cloud.");
    let mut provider = spawn(provider.stdout(Stdio::null()))?;
    let started = tokio::time::timeout(timeout, listening(&mut provider, &socket)).await;
    started.with_context(|| {
        format!("provider-svc did not start within --timeout. {SETTINGS_ADVICE}")
    })??;
    let ended = spawn(controller.stdout(Stdio::piped()))?;
    let ended = ended.wait_with_output().await?;
    provider.kill().await?;
    trial.report = match format {
        Format::Table => String::from_utf8_lossy(&ended.stdout).trim_end().into(),
        Format::Json => serde_json::from_slice(&ended.stdout).unwrap_or_default(),
    };
    Ok(ended.status.code())
}

/// The chart's objects. `helm template` checks the values, and asks no cluster.
async fn render(release: &Release<'_>, kube: &KubeArgs) -> anyhow::Result<Vec<Value>> {
    let mut template = Command::new("helm");
    template.arg("template");
    // Only this user can read it, and the values may hold a secret.
    let installed = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    if release.exists {
        std::fs::write(&installed, installed_values(release, kube).await?)?;
        template.arg("--values").arg(installed.path());
    }
    template.args(release.arguments());
    template.args(["--set", "dryRun=true"]);
    let rendered = helm(template, "render --chart with these values").await?;
    // The parser's error would quote the text, which may hold a Secret.
    let objects = serde_saphyr::from_multiple(&String::from_utf8_lossy(&rendered));
    objects.ok().context("what Helm rendered is not YAML")
}

async fn installed_values(release: &Release<'_>, kube: &KubeArgs) -> anyhow::Result<Vec<u8>> {
    let mut get = Command::new("helm");
    get.args(["get", "values", NAME, "--output", "yaml"]);
    get.args(["--namespace", release.namespace]);
    if let Some(file) = &kube.kubeconfig {
        get.arg("--kubeconfig").arg(file);
    }
    if let Some(context) = &kube.context {
        get.args(["--kube-context", context]);
    }
    helm(get, "read the installed release's values").await
}

async fn helm(mut command: Command, purpose: &str) -> anyhow::Result<Vec<u8>> {
    let helm = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let ended = helm.wait_with_output().await?;
    let said = String::from_utf8_lossy(&ended.stderr);
    ensure!(
        ended.status.success(),
        "Helm cannot {purpose}: {}",
        Vec::from_iter(said.split_whitespace()).join(" ")
    );
    Ok(ended.stdout)
}

fn spawn(command: &mut Command) -> anyhow::Result<Child> {
    let child = command.stdin(Stdio::null()).kill_on_drop(true).spawn();
    let program = command.as_std().get_program().display();
    child.map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!(
            "the dry run needs {program}, which is not on PATH. Install it, or pass --skip-dry-run"
        ),
        _ => anyhow!("cannot start {program}: {error}"),
    })
}

async fn listening(provider: &mut Child, socket: &Path) -> anyhow::Result<()> {
    while !socket.exists() {
        if provider.try_wait()?.is_some() {
            bail!("provider-svc did not start, for the reason above. {SETTINGS_ADVICE}");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Has the controller look at the cluster that this command looked at. It has no `--context`, but
/// the first file in `KUBECONFIG` sets the current one.
fn share_kubeconfig(
    kube: &KubeArgs,
    folder: &Path,
    controller: &mut Command,
) -> anyhow::Result<()> {
    let mut files = match (&kube.kubeconfig, env::var_os("KUBECONFIG")) {
        (Some(file), _) => vec![file.clone()],
        (None, Some(list)) if !list.is_empty() => env::split_paths(&list).collect(),
        _ => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    if let Some(context) = &kube.context {
        let file: PathBuf = folder.join("context");
        std::fs::write(&file, json!({ "current-context": context }).to_string())?;
        files.insert(0, file);
    }
    controller.env("KUBECONFIG", env::join_paths(files)?);
    Ok(())
}
