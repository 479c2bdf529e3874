//! Where the API server is, and who we are to it.

use std::path::Path;

use anyhow::Context as _;
use bulkhead_service_kit::kubectl_proxy;
use http::{Uri, header};
use kube::{
    Config,
    config::{Cluster, KubeConfigOptions, Kubeconfig},
};

const USER_AGENT: &str = concat!("bulkhead-controller/", env!("CARGO_PKG_VERSION"));

/// The kubeconfig if one is given, else `KUBECONFIG`, `~/.kube/config` or the Pod's account.
pub(crate) async fn load_config(
    kubeconfig: Option<&Path>,
    master: Option<&Uri>,
) -> anyhow::Result<Config> {
    let (mut config, file) = match kubeconfig {
        Some(path) => read_kubeconfig(path)
            .await
            .with_context(|| format!("cannot use --kubeconfig {}", path.display()))?,
        None => match (Config::infer().await, master) {
            (Ok(config), _) => (config, Kubeconfig::read().unwrap_or_default()),
            (Err(_), Some(master)) => (Config::new(master.clone()), Kubeconfig::default()),
            (Err(error), None) => anyhow::bail!(
                "no API server: pass --kubeconfig, or run in a Pod that has a ServiceAccount token ({error})"
            ),
        },
    };
    if let Some(master) = master {
        config.cluster_url = master.clone();
    }
    let cluster = current_cluster(file).unwrap_or_default();
    // kube follows a rotation of the CA only if it is given the path, as it is in a Pod.
    if let (Some(path), None) = (
        cluster.certificate_authority,
        cluster.certificate_authority_data,
    ) {
        config.root_cert_file.get_or_insert(path.into());
    }
    config.proxy_url = kubectl_proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref())?;
    if let Some(proxy) = config.proxy_url.as_ref().map(kubectl_proxy::address) {
        tracing::info!(proxy, "reaching the API server through a proxy");
    }
    let agent = header::HeaderValue::from_static(USER_AGENT);
    config.headers.push((header::USER_AGENT, agent));
    Ok(config)
}

async fn read_kubeconfig(path: &Path) -> anyhow::Result<(Config, Kubeconfig)> {
    let file = Kubeconfig::read_from(path)?;
    let config =
        Config::from_custom_kubeconfig(file.clone(), &KubeConfigOptions::default()).await?;
    Ok((config, file))
}

fn current_cluster(file: Kubeconfig) -> Option<Cluster> {
    let current = file.current_context?;
    let context = file.contexts.into_iter().find(|it| it.name == current)?;
    let name = context.context?.cluster;
    file.clusters
        .into_iter()
        .find(|it| it.name == name)?
        .cluster
}
