//! The chart and what ships with it. No container engine is needed, so no image is tested.

mod environments;
pub mod iam;
mod installed;
mod pod;
mod pool;
mod rendered;
mod rollout;
mod scopes;
mod syntax;

use std::{fs, path::PathBuf};

use anyhow::Result;
use bulkhead_lab::{Cluster, Output, Tool, run, scratch_dir, workspace_root};
use serde_json::Value;

const NAMESPACE: &str = "kube-system";

fn deploy_path(relative: &str) -> PathBuf {
    workspace_root().join("deploy").join(relative)
}

fn files_in(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(deploy_path(folder))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

async fn helm_with(words: &[&str]) -> Result<Output> {
    let home = scratch_dir()?;
    let mut command = Tool::Helm.command()?;
    command.env_clear().env("HOME", home.path());
    command.current_dir(deploy_path(""));
    command.args(["--namespace", NAMESPACE]).args(words);
    run(command).await
}

/// Runs `helm WORDS bulkhead deploy/chart` with `values` on top of any that `words` name.
async fn helm(words: &[&str], values: &Value) -> Result<Output> {
    let scratch = scratch_dir()?;
    let file = scratch.path().join("values.json");
    fs::write(&file, values.to_string())?;
    let rest = ["bulkhead", "chart", "--values", file.to_str().unwrap()];
    helm_with(&[words, &rest].concat()).await
}

async fn render(words: &[&str], values: Value) -> Result<Vec<Value>> {
    let output = helm(&[&["template"], words].concat(), &values).await?;
    Ok(serde_saphyr::from_multiple(&output.success()?)?)
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let wanted = |it: &&Value| it["kind"] == kind && it["metadata"]["name"] == name;
    objects.iter().find(wanted).unwrap()
}

fn as_admin(cluster: &Cluster) -> String {
    format!("--kubeconfig={}", cluster.admin().kubeconfig().display())
}

async fn install(cluster: &Cluster, values: &Value) -> Result<()> {
    let output = helm(&["upgrade", "--install", &as_admin(cluster)], values).await?;
    output.success().map(drop)
}

/// Runs `helm WORDS bulkhead`.
async fn on_release(cluster: &Cluster, words: &[&str]) -> Result<String> {
    let rest = ["bulkhead", &as_admin(cluster)];
    helm_with(&[words, &rest].concat()).await?.success()
}

/// `path` is under the API server's root.
async fn fetch(cluster: &Cluster, path: &str) -> Result<Value> {
    let (collection, name) = path.rsplit_once('/').unwrap();
    let request = kube::core::Request::new(collection).get(name, &Default::default())?;
    Ok(cluster.client().request(request).await?)
}

async fn deployment(cluster: &Cluster, component: &str) -> Result<Value> {
    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/bulkhead-{component}");
    fetch(cluster, &path).await
}

fn items(array: &Value) -> impl Iterator<Item = &Value> + Clone {
    array.as_array().into_iter().flatten()
}

fn texts(array: &Value) -> impl Iterator<Item = &str> + Clone {
    items(array).filter_map(Value::as_str)
}
