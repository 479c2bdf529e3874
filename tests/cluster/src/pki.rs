//! The cluster's certificates and kubeconfigs.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bulkhead_lab::{Authority, Credentials};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{CertificateParams, DnType};
use serde_json::json;

pub(crate) struct Pki {
    pub(crate) authority: Authority,
    pub(crate) admin: Credentials,
}

impl Pki {
    pub(crate) fn new() -> Result<Self> {
        let authority = Authority::new("kubernetes")?;
        let admin = authority.issue(user("admin", "system:masters"))?;
        Ok(Self { authority, admin })
    }

    pub(crate) fn server(&self, hosts: &[&str]) -> Result<Credentials> {
        let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|&h| h.into())))?;
        params.extended_key_usages.push(ServerAuth);
        self.authority.issue(params)
    }

    pub(crate) fn user(&self, name: &str, group: &str) -> Result<Credentials> {
        self.authority.issue(user(name, group))
    }

    /// For an API server on this port of loopback.
    pub(crate) fn write_admin_kubeconfig(&self, path: &Path, port: u16) -> Result<()> {
        self.write_kubeconfig(path, &format!("127.0.0.1:{port}"), &self.admin)
    }

    pub(crate) fn write_kubeconfig(
        &self,
        path: &Path,
        server: &str,
        user: &Credentials,
    ) -> Result<()> {
        let cluster = json!({
            "server": format!("https://{server}"),
            "certificate-authority": self.authority.cert(),
            "tls-server-name": "kubernetes",
        });
        let user = json!({ "client-certificate": user.cert, "client-key": user.key });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": "lab", "user": user }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
            "current-context": "lab",
        });
        Ok(fs::write(path, format!("{kubeconfig:#}"))?)
    }
}

fn user(name: &str, group: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    let subject = &mut params.distinguished_name;
    subject.push(DnType::CommonName, name);
    subject.push(DnType::OrganizationName, group);
    params.extended_key_usages.push(ClientAuth);
    params
}

/// A client for one of the cluster's kubeconfigs. It ignores proxy variables.
pub async fn client(kubeconfig: &Path) -> Result<Client> {
    // Fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}
