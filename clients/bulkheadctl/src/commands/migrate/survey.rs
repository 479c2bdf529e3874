//! Everything that is read from the cluster before a plan is made.

use kube::api::ListParams;
use serde_json::Value;

use super::{
    arguments::Arguments,
    cloud_config::CloudConfig,
    environment::Environment,
    load_balancers,
    release::CONTROLLERS,
    store::Store,
    upstream::{Cloud, Upstream},
};
use crate::{cluster::Cluster, failure::Failure, output::items};

pub struct Survey {
    pub upstream: Upstream,
    pub arguments: Arguments,
    pub environment: Environment,
    pub config: Option<CloudConfig>,
    /// Null on AWS.
    pub oci_config: Value,
    /// Upstream's ServiceAccount, or null.
    pub account: Value,
    pub nodes: Vec<Value>,
    /// Where the API servers listen, as the `kubernetes` Service has it.
    pub api_port: Option<u64>,
    /// The Services that have its load balancers. `None` if it makes none.
    pub served: Option<Vec<String>>,
    /// Whether Bulkhead's release runs in upstream's namespace already, and not as a dry run.
    pub is_installed: bool,
}

impl Survey {
    pub async fn take(
        cluster: &Cluster,
        store: &Store<'_>,
        upstream: Upstream,
        config_copy: Option<&str>,
    ) -> Result<Self, Failure> {
        let environment = Environment::read(store, &upstream.container).await?;
        let words = upstream.words.iter().map(|word| environment.expand(word));
        let arguments = Arguments::parse(&Vec::from_iter(words));

        let path = arguments.value("cloud-config");
        let config = CloudConfig::read(store, &upstream, path, config_copy).await?;
        let oci_config = config.as_ref().filter(|_| upstream.cloud == Cloud::Oci);
        let oci_config = oci_config.map(CloudConfig::as_yaml).unwrap_or_default();

        let mut served = None;
        if arguments.runs("service") && oci_config["loadBalancer"]["disabled"] != true {
            let services = cluster.services().await?;
            served = Some(load_balancers::served(&services, upstream.cloud));
        }
        let mut is_installed = false;
        for kind in ["deployments", "daemonsets"] {
            let path = format!("/apis/apps/v1/namespaces/{}/{kind}", upstream.namespace);
            let ours = cluster.list(&path, ListParams::default().labels(CONTROLLERS));
            is_installed |= ours.await?.iter().any(|workload| {
                let container = &workload["spec"]["template"]["spec"]["containers"][0];
                !items(container, "args").any(|it| it == "--dry-run")
            });
        }
        let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", upstream.namespace);
        let account = upstream.pod["serviceAccountName"].as_str();
        let account = cluster.get(&accounts, account.unwrap_or("default")).await?;
        let slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
        let api_servers = cluster.get(slices, "kubernetes").await?;
        Ok(Self {
            upstream,
            arguments,
            environment,
            config,
            oci_config,
            account: account.unwrap_or_default(),
            nodes: cluster.nodes().await?,
            api_port: api_servers.and_then(|slice| slice["ports"][0]["port"].as_u64()),
            served,
            is_installed,
        })
    }

    /// Whether some Node has this key in its `labels` or `annotations`.
    pub fn any_node_has(&self, map: &str, key: &str) -> bool {
        let mut nodes = self.nodes.iter();
        nodes.any(|node| node["metadata"][map].get(key).is_some())
    }
}
