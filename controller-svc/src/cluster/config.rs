//! Where the API server is, and who we are to it.

use std::path::Path;

use anyhow::Context as _;
use http::{Uri, header};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

const USER_AGENT: &str = concat!("bulkhead-controller/", env!("CARGO_PKG_VERSION"));

/// The kubeconfig if one is given, else `KUBECONFIG`, `~/.kube/config` or the Pod's account.
pub(crate) async fn load_config(
    kubeconfig: Option<&Path>,
    master: Option<&Uri>,
) -> anyhow::Result<Config> {
    let mut config = match kubeconfig {
        Some(path) => read_kubeconfig(path)
            .await
            .with_context(|| format!("cannot use --kubeconfig {}", path.display()))?,
        None => match (Config::infer().await, master) {
            (Ok(config), _) => config,
            (Err(_), Some(master)) => Config::new(master.clone()),
            (Err(error), None) => anyhow::bail!(
                "no API server: pass --kubeconfig, or run in a Pod that has a ServiceAccount token ({error})"
            ),
        },
    };
    if let Some(master) = master {
        config.cluster_url = master.clone();
    }
    // The API server is dialled directly: a proxy in the environment is meant for the cloud.
    config.proxy_url = None;
    let agent = header::HeaderValue::from_static(USER_AGENT);
    config.headers.push((header::USER_AGENT, agent));
    Ok(config)
}

async fn read_kubeconfig(path: &Path) -> anyhow::Result<Config> {
    let file = Kubeconfig::read_from(path)?;
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}
