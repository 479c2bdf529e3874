//! Who calls the API server: tokens and kubeconfigs.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::{Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};
use serde_json::json;

use super::Cluster;
use crate::eventually;

#[derive(Clone, Debug)]
pub struct Identity {
    pub user: String,
    pub token: String,
    /// The PEM file of the authority that signed the API server's certificate.
    pub ca: PathBuf,
    kubeconfig: PathBuf,
}

impl Identity {
    pub(super) fn new(
        dir: &Path,
        user: &str,
        token: &str,
        server: SocketAddr,
        ca: PathBuf,
    ) -> Result<Self> {
        let kubeconfig = dir.join(format!("{}.kubeconfig", user.replace(':', "_")));
        let identity = Self {
            user: user.into(),
            token: token.into(),
            ca,
            kubeconfig,
        };
        identity.write_kubeconfig(&identity.kubeconfig, server)?;
        Ok(identity)
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A kubeconfig that reaches the API server at another address, such as a `Proxy`'s.
    pub fn kubeconfig_via(&self, server: SocketAddr) -> Result<PathBuf> {
        let path = self
            .kubeconfig
            .with_added_extension(server.port().to_string());
        self.write_kubeconfig(&path, server)?;
        Ok(path)
    }

    pub async fn client(&self) -> Result<Client> {
        crate::install_crypto();
        let kubeconfig = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.proxy_url = None;
        Ok(config.try_into()?)
    }

    fn write_kubeconfig(&self, path: &Path, server: SocketAddr) -> Result<()> {
        let cluster =
            json!({ "server": format!("https://{server}"), "certificate-authority": self.ca });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": "lab", "user": { "token": self.token } }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
            "current-context": "lab",
        });
        Ok(fs::write(path, format!("{kubeconfig:#}"))?)
    }
}

impl Cluster {
    /// A real token of this service account, which is created if need be. It is granted nothing.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Identity> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), namespace);
        if accounts.get_opt(name).await?.is_none() {
            let mut account = ServiceAccount::default();
            account.metadata.name = Some(name.into());
            accounts.create(&Default::default(), &account).await?;
        }
        let request = TokenRequest::default();
        let issued = accounts
            .create_token_request(name, &Default::default(), &request)
            .await?;
        let token = json!(issued)["status"]["token"]
            .as_str()
            .context("no token")?
            .to_owned();
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Identity::new(
            self.dir.path(),
            &user,
            &token,
            self.address(),
            self.authority.cert(),
        )
    }

    /// One more user that may do everything, to tell replicas apart in `Cluster::requests`.
    pub async fn identity(&self, name: &str) -> Result<Identity> {
        let identity = self.service_account("kube-system", name).await?;
        self.grant_everything(&identity).await?;
        Ok(identity)
    }

    pub(super) async fn grant_everything(&self, identity: &Identity) -> Result<()> {
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": { "name": identity.user },
            "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" },
            "subjects": [{ "kind": "User", "name": identity.user }],
        });
        Api::<ClusterRoleBinding>::all(self.client())
            .patch(
                &identity.user,
                &PatchParams::apply("lab"),
                &Patch::Apply(binding),
            )
            .await?;
        let nodes = Api::<Node>::all(identity.client().await?);
        eventually("a role binding to take effect", async || {
            Ok(nodes
                .get_opt(super::audit::UNRECORDED_NAME)
                .await
                .map(drop)?)
        })
        .await
    }
}
