//! Reads Nodes, Services and Events from the API server.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use bulkhead_decisions::model::{Node, Versioned};
use bulkhead_service_kit::kubectl_proxy;
use kube::{
    Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde_json::Value;

const PAGE_SIZE: u32 = 500;
/// The one manager of a Node that cloud-node goes by has this.
const SET_INSTANCE_TYPE: &str = "/fieldsV1/f:metadata/f:labels/f:beta.kubernetes.io~1instance-type";

#[derive(Debug, clap::Args)]
pub struct KubeArgs {
    /// Instead of KUBECONFIG, ~/.kube/config or the Pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// A context of the kubeconfig, instead of its current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

pub struct Cluster {
    client: kube::Client,
    url: String,
    timeout: Duration,
}

impl KubeArgs {
    /// Whether anything names a cluster, even if in a way that does not work.
    pub fn is_configured(&self) -> bool {
        self.has_kubeconfig() || Config::incluster().is_ok()
    }

    fn has_kubeconfig(&self) -> bool {
        self.kubeconfig.is_some()
            || self.context.is_some()
            || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
            || env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
    }

    pub async fn connect(&self, timeout: Duration) -> anyhow::Result<Cluster> {
        let (mut config, proxy_url) = if self.has_kubeconfig() {
            let config = self.read().await;
            config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?
        } else {
            let unnamed = |_| anyhow!("no cluster is named: pass --kubeconfig");
            (Config::incluster().map_err(unnamed)?, None)
        };
        config.proxy_url = kubectl_proxy::choose(&config.cluster_url, proxy_url.as_deref())?;
        let mut url = config.cluster_url.to_string();
        if let Some(proxy) = &config.proxy_url {
            url += &format!(" through the proxy {}", kubectl_proxy::address(proxy));
        }
        Ok(Cluster {
            url,
            client: config.try_into().context("cannot use the kubeconfig")?,
            timeout,
        })
    }

    /// The settings, and the `proxy-url` of their cluster.
    async fn read(&self) -> Result<(Config, Option<String>), kube::config::KubeconfigError> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)?,
            None => match Kubeconfig::from_env()? {
                Some(merged) => merged,
                None => Kubeconfig::read()?,
            },
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        let proxy_url = self.proxy_url(&file);
        Ok((
            Config::from_custom_kubeconfig(file, &options).await?,
            proxy_url,
        ))
    }

    fn proxy_url(&self, file: &Kubeconfig) -> Option<String> {
        let chosen = self.context.as_ref().or(file.current_context.as_ref())?;
        let context = file.contexts.iter().find(|it| it.name == *chosen)?;
        let name = &context.context.as_ref()?.cluster;
        let cluster = file.clusters.iter().find(|it| it.name == *name)?;
        cluster.cluster.as_ref()?.proxy_url.clone()
    }
}

impl Cluster {
    /// Every Node, without the images and other managers that are most of its size.
    pub async fn nodes(&self) -> anyhow::Result<Vec<Value>> {
        self.list("/api/v1/nodes", ListParams::default()).await
    }

    /// The Events about the Node of this name, or about all.
    pub async fn events(&self, node: Option<&str>) -> anyhow::Result<Vec<Value>> {
        let named = node.map(|name| format!(",involvedObject.name={name}"));
        let about = format!("involvedObject.kind=Node{}", named.unwrap_or_default());
        let params = ListParams::default().fields(&about);
        self.list("/api/v1/namespaces/default/events", params).await
    }

    /// Every Service, or an error: never a part of them.
    pub async fn services(&self) -> anyhow::Result<Vec<Value>> {
        self.list("/api/v1/services", ListParams::default()).await
    }

    /// By a list, which is all that the controller may do.
    pub async fn service(&self, namespace: &str, name: &str) -> anyhow::Result<Option<Value>> {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let path = format!("/api/v1/namespaces/{namespace}/services");
        Ok(self.list(&path, named).await?.pop())
    }

    /// The Events about the Service of this namespace and name, or about all.
    pub async fn service_events(&self, of: Option<(&str, &str)>) -> anyhow::Result<Vec<Value>> {
        let (scope, named) = of.map_or_else(Default::default, |(namespace, name)| {
            let scope = format!("/namespaces/{namespace}");
            (scope, format!(",involvedObject.name={name}"))
        });
        let params = ListParams::default().fields(&format!("involvedObject.kind=Service{named}"));
        self.list(&format!("/api/v1{scope}/events"), params).await
    }

    /// The object of this name in the collection at `path`, if there is one.
    pub async fn get(&self, path: &str, name: &str) -> anyhow::Result<Option<Value>> {
        let request = Request::new(path).get(name, &Default::default())?;
        let failed = |why: String| anyhow!("cannot read {path}/{name} at {}: {why}", self.url);
        match tokio::time::timeout(self.timeout, self.client.request(request)).await {
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
            Ok(reply) => reply.map(Some).map_err(|error| failed(cause(error))),
            Err(_) => Err(failed(format!("no answer within {:?}", self.timeout))),
        }
    }

    pub async fn list(&self, path: &str, params: ListParams) -> anyhow::Result<Vec<Value>> {
        let mut params = params.limit(PAGE_SIZE);
        let mut all = Vec::new();
        loop {
            let reply = self
                .client
                .request::<Value>(Request::new(path).list(&params)?);
            let failed = |why: String| anyhow!("cannot read {path} at {}: {why}", self.url);
            let mut page = tokio::time::timeout(self.timeout, reply)
                .await
                .map_err(|_| failed(format!("no answer within {:?}", self.timeout)))?
                .map_err(|error| failed(cause(error)))?;
            for item in page["items"].as_array_mut().into_iter().flatten() {
                item.pointer_mut("/status/images").map(Value::take);
                if let Some(Value::Array(managers)) = item.pointer_mut("/metadata/managedFields") {
                    managers.retain(|one| one.pointer(SET_INSTANCE_TYPE).is_some());
                }
                all.push(item.take());
            }
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() => params = params.continue_token(token),
                _ => return Ok(all),
            }
        }
    }
}

/// The name of a namespace or a Service, which is then safe in a path or a selector.
pub fn dns_label(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let name = Some(text.to_owned()).filter(|it| !it.is_empty() && it.chars().all(allowed));
    name.ok_or("expected lower-case letters, digits and -")
}

/// The Node as the controller reads it.
pub fn trimmed(node: &Value) -> anyhow::Result<Node> {
    let seen: Versioned = serde_json::from_value(node.clone()).context("cannot read a Node")?;
    Ok(seen.node)
}

fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => anyhow::Error::new(other).root_cause().to_string(),
    }
}
