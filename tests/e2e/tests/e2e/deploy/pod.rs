//! Stands in for the kubelet: runs a Deployment's container as a process, with its volumes in a
//! scratch folder. Only paths and the wildcard address are rewritten.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use bulkhead_lab::{Cluster, Launch, Metrics, Output, Service, http_client, run, scratch_dir};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Api;
use serde_json::Value;
use tempfile::TempDir;

use super::{NAMESPACE, deployment, fetch, find, items, on_release, texts};

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// One Node's file system.
pub struct Host<'a> {
    cluster: &'a Cluster,
    root: TempDir,
    /// What Pods are told to trust the API server by.
    api_server_ca: &'a Path,
}

pub struct Pod {
    pub service: Service,
    admin_url: String,
}

impl<'a> Host<'a> {
    pub fn new(cluster: &'a Cluster, api_server_ca: &'a Path) -> Result<Self> {
        let root = scratch_dir()?;
        Ok(Self {
            cluster,
            root,
            api_server_ca,
        })
    }

    /// Starts the installed Deployment's Pod, and waits for its own readiness probe.
    pub async fn start(&self, component: &str) -> Result<Pod> {
        let spec = deployment(self.cluster, component).await?["spec"]["template"]["spec"].take();
        let container = &spec["containers"][0];
        let launch = self.prepare(&spec, &format!("{component}-svc")).await?;
        let probe = &container["readinessProbe"]["httpGet"];
        let port = items(&container["ports"]).find(|port| port["name"] == probe["port"]);
        let pod = Pod {
            service: launch.spawn()?,
            admin_url: format!("http://127.0.0.1:{}", port.unwrap()["containerPort"]),
        };
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let path = container[probe]["httpGet"]["path"].as_str().unwrap();
            pod.service
                .wait_until_up(async || pod.get(path).await.map(drop))
                .await?;
        }
        Ok(pod)
    }

    /// Runs the Pod that `helm test` would make.
    pub async fn run_test(&self) -> Result<Output> {
        let hooks = on_release(self.cluster, &["get", "hooks"]).await?;
        let hooks = serde_saphyr::from_multiple(&hooks)?;
        let spec = &find(&hooks, "Pod", "bulkhead-doctor")["spec"];
        let program = spec["containers"][0]["command"][0].as_str().unwrap();
        self.prepare(spec, program).await?.run().await
    }

    /// Runs `bulkheadctl` as `kubectl exec` would in the Deployment's container.
    pub async fn exec(&self, component: &str, words: &[&str]) -> Result<Output> {
        let mut spec =
            deployment(self.cluster, component).await?["spec"]["template"]["spec"].take();
        let socket = "--provider-endpoint=unix:/run/bulkhead/provider.sock";
        spec["containers"][0]["args"] = [&[socket], words].concat().into();
        self.prepare(&spec, "bulkheadctl").await?.run().await
    }

    /// Writes the Pod's volumes and runs its init containers.
    async fn prepare(&self, spec: &Value, program: &str) -> Result<Launch> {
        let container = &spec["containers"][0];
        let account = spec["serviceAccountName"].as_str().unwrap();
        let token = self
            .cluster
            .service_account(NAMESPACE, account)
            .await?
            .token;
        let files = self.root.path().join(program);
        let rewrite = |text: &str| {
            let inside = |path| format!("{}{path}", files.display());
            text.replace("/run/bulkhead", &self.socket_folder())
                .replace("/etc/bulkhead", &inside("/etc/bulkhead"))
                .replace(ACCOUNT_FOLDER, &inside(ACCOUNT_FOLDER))
                .replace("=0.0.0.0:", "=127.0.0.1:")
        };

        for mount in items(&container["volumeMounts"]) {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let contents = self
                .contents(volume.context("no such volume")?, &token)
                .await?;
            let folder = rewrite(mount["mountPath"].as_str().unwrap());
            write_all(
                &folder,
                contents
                    .into_iter()
                    .map(|(name, text)| (name, rewrite(&text))),
            )?;
        }
        if spec["automountServiceAccountToken"] == true {
            let ca = fs::read_to_string(self.api_server_ca)?;
            let account = [("token".into(), token), ("ca.crt".into(), ca)];
            write_all(&rewrite(ACCOUNT_FOLDER), account)?;
        }
        for init in items(&spec["initContainers"]) {
            let words = Vec::from_iter(texts(&init["command"]).map(rewrite));
            let mut command = std::process::Command::new(&words[0]);
            command.args(&words[1..]);
            run(command).await?.success()?;
        }

        let mut launch = Launch::bare(program);
        launch = launch.args(texts(&container["args"]).map(rewrite));
        for variable in items(&container["env"]) {
            let value = rewrite(variable["value"].as_str().unwrap());
            launch = launch.env(variable["name"].as_str().unwrap(), value);
        }
        Ok(launch)
    }

    fn socket_folder(&self) -> String {
        format!("{}/run", self.root.path().display())
    }

    async fn contents(&self, volume: &Value, token: &str) -> Result<Vec<(String, String)>> {
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{name}");
            let data = fetch(self.cluster, &path).await?["data"].take();
            let data: std::collections::BTreeMap<_, _> = serde_json::from_value(data)?;
            return Ok(Vec::from_iter(data));
        }
        if let Some(name) = volume["secret"]["secretName"].as_str() {
            let mut files = secret(self.cluster, NAMESPACE, name).await?;
            for item in items(&volume["secret"]["items"]) {
                let file = files.iter_mut().find(|(key, _)| item["key"] == *key);
                file.context("no such key")?.0 = item["path"].as_str().unwrap().into();
            }
            return Ok(files);
        }
        let projected = volume.pointer("/projected/sources/0/serviceAccountToken/path");
        let projected = projected.and_then(Value::as_str);
        Ok(Vec::from_iter(
            projected.map(|path| (path.into(), token.into())),
        ))
    }
}

impl Pod {
    async fn get(&self, path: &str) -> Result<String> {
        let response = http_client()?
            .get(format!("{}{path}", self.admin_url))
            .send()
            .await?;
        Ok(response.error_for_status()?.text().await?)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Metrics::parse(self.get("/metrics").await?)
    }
}

pub async fn secret(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<Vec<(String, String)>> {
    let secret = Api::<Secret>::namespaced(cluster.client(), namespace)
        .get(name)
        .await?;
    let text = |(key, ByteString(bytes))| Ok((key, String::from_utf8(bytes)?));
    secret.data.into_iter().flatten().map(text).collect()
}

pub fn write_all(folder: &str, files: impl IntoIterator<Item = (String, String)>) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (name, text) in files {
        fs::write(Path::new(folder).join(name), text)?;
    }
    Ok(())
}
