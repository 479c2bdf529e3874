//! `migrate`, on a real API server, with Helm and both services.

mod aws;
mod load_balancers;
mod oci;

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use bulkhead_lab::{Cluster, Launch, Output, Tool, run, scratch_dir, workspace_root};
use serde_json::Value;
use tempfile::TempDir;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Somebody's shell: a folder, a kubeconfig, kubectl and helm.
struct Desk<'a> {
    cluster: &'a Cluster,
    folder: TempDir,
    search_path: String,
}

impl<'a> Desk<'a> {
    fn new(cluster: &'a Cluster) -> Result<Self> {
        let folder = scratch_dir()?;
        for (tool, name) in [(Tool::Helm, "helm"), (Tool::Kubectl, "kubectl")] {
            std::os::unix::fs::symlink(tool.path()?, folder.path().join(name))?;
        }
        Ok(Self {
            cluster,
            search_path: format!("{}:/usr/bin:/bin", folder.path().display()),
            folder,
        })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    async fn shell(&self, script: &str) -> Result<String> {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script]).env_clear();
        command
            .env("PATH", &self.search_path)
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", self.cluster.admin().kubeconfig());
        run(command).await?.success()
    }

    /// Applies `upstream/NAME.yaml` in the new namespace NAME.
    async fn install(&self, name: &str) -> Result<()> {
        let folder = workspace_root().join("tests/e2e/tests/e2e/bulkheadctl/migrate/upstream");
        let file = folder.join(format!("{name}.yaml"));
        let script =
            format!("kubectl create namespace {name}; kubectl create -n {name} -f {file:?}");
        self.shell(&script).await.map(drop)
    }

    /// For the upstream in `namespace`. It writes the values to a file of that name.
    fn migrate(&self, namespace: &str) -> Launch {
        self.migrate_anywhere(namespace)
            .args(["--namespace", namespace])
    }

    fn migrate_anywhere(&self, out: &str) -> Launch {
        let chart = workspace_root().join("deploy/chart");
        Launch::bare("bulkheadctl")
            .arg("migrate")
            .arg(format!("--chart={}", chart.display()))
            .arg(format!("--out={}", self.file(out).display()))
            .env("PATH", &self.search_path)
            .env("KUBECONFIG", self.cluster.admin().kubeconfig())
    }

    /// The values, without the API server's port where that is this cluster's passing one.
    fn values(&self, name: &str) -> Result<Value> {
        let mut values: Value = serde_saphyr::from_str(&fs::read_to_string(self.file(name))?)?;
        let ours = serde_json::json!({ "port": self.cluster.address().port() });
        if let Some(values) = values.as_object_mut() {
            values.retain(|key, value| key != "apiServer" || *value != ours);
        }
        Ok(values)
    }
}

/// Each step's commands, under `handOver` or `rollback`.
fn commands(report: &Value, key: &str) -> Vec<String> {
    let steps = report[key].as_array().into_iter().flatten();
    let commands = steps.flat_map(|step| step["commands"].as_array().into_iter().flatten());
    commands
        .filter_map(|it| Some(it.as_str()?.to_owned()))
        .collect()
}

fn command_with(report: &Value, key: &str, words: &str) -> String {
    let found = commands(report, key)
        .into_iter()
        .find(|it| it.contains(words));
    found.unwrap_or_else(|| panic!("no `{words}` in {:#}", report[key]))
}

/// Asserts that each of `parts` is in a later command than the one before.
#[track_caller]
fn assert_order(report: &Value, key: &str, parts: &[&str]) {
    let mut rest = commands(report, key).into_iter();
    for part in parts {
        assert!(
            rest.any(|it| it.contains(part)),
            "{part}: {:#}",
            report[key]
        );
    }
}

fn not_carried(report: &Value) -> Vec<&str> {
    let left = report["notCarried"].as_array().into_iter().flatten();
    left.filter_map(|it| it["what"].as_str()).collect()
}

#[track_caller]
fn assert_fails_with_no_steps(output: &Output, cause: &str) {
    assert_eq!(output.code, Some(1), "{output:?}");
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(
        said.contains(cause) && !said.contains("helm install"),
        "{said}"
    );
}
