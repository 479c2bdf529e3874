//! etcd and kube-apiserver, with RBAC and service-account tokens, and nothing else of Kubernetes.

mod audit;
mod history;
mod identity;
mod nodes;
mod services;
mod snapshot;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use rcgen::KeyPair;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{Authority, Port, Process, Tool, scratch_dir};

pub use audit::ApiRequest;
pub use history::{NodeHistory, NodeVersion};
pub use identity::Identity;
pub use snapshot::Snapshot;

/// The users in the API server's token file: the lab itself, and the default for controllers.
const ADMIN: &str = "lab-admin";
const CONTROLLER: &str = "system:serviceaccount:kube-system:lab-controller";
const ETCD_DATA: &str = "etcd";

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// Whether `Cluster::requests` works. The benchmark spares the API server that work.
    pub audit: bool,
    /// More flags for kube-apiserver.
    pub args: Vec<String>,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self {
            audit: true,
            args: Vec::new(),
        }
    }
}

/// Nothing runs Pods, collects garbage or judges Nodes, and admission neither taints new Nodes
/// nor asks a Pod for a service account.
pub struct Cluster {
    api_server: Process,
    etcd: Process,
    client: Client,
    admin: Identity,
    controller: Identity,
    authority: Authority,
    port: Port,
    etcd_ports: [Port; 2],
    dir: TempDir,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        Self::start_with(ClusterOptions::default()).await
    }

    pub async fn start_with(options: ClusterOptions) -> Result<Self> {
        let dir = scratch_dir()?;
        let (port, etcd_ports) = (Port::reserve()?, [Port::reserve()?, Port::reserve()?]);
        let etcd = Process::spawn_server(etcd_command(dir.path(), &etcd_ports)?)?;

        let authority = Authority::new("lab-cluster")?;
        let identity = |user: &str| {
            Identity::new(
                dir.path(),
                user,
                &random_token()?,
                port.address(),
                authority.cert(),
            )
        };
        let (admin, controller) = (identity(ADMIN)?, identity(CONTROLLER)?);
        // The controller is not in system:masters, so that API priority and fairness apply to it.
        let tokens = format!(
            "{},{ADMIN},1,system:masters\n\
             {},{CONTROLLER},2,\"system:serviceaccounts,system:serviceaccounts:kube-system\"\n",
            admin.token, controller.token
        );
        fs::write(dir.path().join("tokens.csv"), tokens)?;
        let mut command = api_server_command(dir.path(), &authority, &port, &etcd_ports[0])?;
        if options.audit {
            command.args(audit::flags(dir.path())?);
        }
        command.args(options.args);

        wait_for_etcd(&etcd, &etcd_ports[0]).await?;
        let cluster = Self {
            api_server: Process::spawn_server(command)?,
            etcd,
            client: admin.client().await?,
            admin,
            controller,
            authority,
            port,
            etcd_ports,
            dir,
        };
        cluster.wait_until_ready().await?;
        cluster.grant_everything(&cluster.controller).await?;
        Ok(cluster)
    }

    /// The administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn admin(&self) -> &Identity {
        &self.admin
    }

    /// What `Launch::controller` runs as: it may do everything, and its requests are recorded.
    pub fn controller(&self) -> &Identity {
        &self.controller
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    /// The API server's process, to kill, freeze or measure.
    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// Kills the API server if it runs, and starts it on the same port and data.
    pub async fn restart(&self) -> Result<()> {
        self.api_server.respawn()?;
        self.wait_until_ready().await
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        let namespaces = Api::<Namespace>::all(self.client());
        let ready = async || {
            let request = kube::core::Request::new("").get("readyz", &Default::default())?;
            self.client.request_text(request).await?;
            namespaces.get("kube-system").await?;
            namespaces.get("default").await?;
            Ok(())
        };
        self.api_server.wait_until_up(ready).await
    }
}

/// The API server would sleep for a second after finding etcd not yet there.
async fn wait_for_etcd(etcd: &Process, port: &Port) -> Result<()> {
    let listening = async || Ok(TcpStream::connect(port.address()).await.map(drop)?);
    etcd.wait_until_up(listening).await
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random
        .fill(&mut bytes)
        .map_err(|_| anyhow::anyhow!("the system gave no random bytes"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

fn etcd_command(dir: &Path, [client, peer]: &[Port; 2]) -> Result<Command> {
    let mut command = Tool::Etcd.command()?;
    command.env_clear().current_dir(dir).args([
        format!("--data-dir={ETCD_DATA}").as_str(),
        &format!("--listen-client-urls=http://{client}"),
        &format!("--advertise-client-urls=http://{client}"),
        &format!("--listen-peer-urls=http://{peer}"),
        &format!("--initial-advertise-peer-urls=http://{peer}"),
        &format!("--initial-cluster=default=http://{peer}"),
        "--unsafe-no-fsync",
        "--logger=zap",
        "--log-level=error",
    ]);
    if cfg!(target_arch = "aarch64") {
        // etcd 3.4 starts on Arm only with this.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

fn api_server_command(dir: &Path, ca: &Authority, port: &Port, etcd: &Port) -> Result<Command> {
    let serving = ca.server()?;
    let token_key = KeyPair::generate()?;
    fs::write(dir.join("token.key"), token_key.serialize_pem())?;
    fs::write(dir.join("token.pub"), token_key.public_key_pem())?;
    let mut command = Tool::KubeApiserver.command()?;
    command.env_clear().current_dir(dir).args([
        &format!("--etcd-servers=http://{etcd}"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        &format!("--secure-port={}", port.address().port()),
        &format!("--tls-cert-file={}", serving.cert.display()),
        &format!("--tls-private-key-file={}", serving.key.display()),
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=token.pub",
        "--service-account-signing-key-file=token.key",
        "--service-cluster-ip-range=172.20.0.0/16",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--allow-privileged=true",
        "--profiling=false",
    ]);
    Ok(command)
}
