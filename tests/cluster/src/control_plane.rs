//! One etcd, API server, controller manager and scheduler, which run beside the machines.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use bulkhead_lab::Process;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client};
use rcgen::KeyPair;
use tokio::io::{self, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener};

use crate::API_SOCKET;
use crate::inside::Folder;
use crate::pki::{Pki, client};
use crate::vpc::ROUTER;

pub(crate) const API_PORT: u16 = 6443;
/// As in `files/values.yaml`.
const CLUSTER_CIDR: &str = "10.244.0.0/16";

pub(crate) struct ControlPlane {
    pub(crate) client: Client,
    /// The administrator's, for use inside the namespaces.
    pub(crate) kubeconfig: PathBuf,
    servers: [Process; 4],
}

impl ControlPlane {
    pub(crate) async fn start(folder: &Folder, pki: &Pki) -> Result<Self> {
        let dir = Path::new("/var/lib/control-plane");
        fs::create_dir(dir)?;
        let kubeconfig = dir.join("kubeconfig");
        pki.write_admin_kubeconfig(&kubeconfig, API_PORT)?;
        let token_key = KeyPair::generate()?;
        fs::write(dir.join("token.key"), token_key.serialize_pem())?;
        fs::write(dir.join("token.pub"), token_key.public_key_pem())?;
        fs::copy(pki.authority.cert(), dir.join("ca.crt"))?;
        let spawn = |name: &str, args: &[&str]| {
            let mut command = Command::new(name);
            command.args(args).current_dir(dir);
            if cfg!(target_arch = "aarch64") {
                // etcd 3.4 starts on Arm only with this.
                command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
            }
            folder.spawn(name, command)
        };

        let etcd = spawn("etcd", &["--logger=zap", "--log-level=error"])?;
        let listening = async || Ok(TcpStream::connect("127.0.0.1:2379").await.map(drop)?);
        etcd.wait_until_up(listening).await?;

        // As kubeadm's, it does not hold 127.0.0.1.
        let names = ["kubernetes", "kubernetes.default.svc", "172.20.0.1"];
        let serving = pki.server(&[&names[..], &[&ROUTER.to_string()]].concat())?;
        let api_server = spawn(
            "kube-apiserver",
            &[
                "--etcd-servers=http://127.0.0.1:2379",
                &format!("--advertise-address={ROUTER}"),
                &format!("--secure-port={API_PORT}"),
                &format!("--tls-cert-file={}", serving.cert.display()),
                &format!("--tls-private-key-file={}", serving.key.display()),
                "--client-ca-file=ca.crt",
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
                &format!("--kubelet-client-certificate={}", pki.admin.cert.display()),
                &format!("--kubelet-client-key={}", pki.admin.key.display()),
                "--kubelet-preferred-address-types=InternalIP",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=token.pub",
                "--service-account-signing-key-file=token.key",
                "--service-cluster-ip-range=172.20.0.0/16",
                "--allow-privileged=true",
            ],
        )?;
        let client = client(&kubeconfig).await?;
        let ready = async || {
            let request = kube::core::Request::new("").get("readyz", &Default::default())?;
            Ok(client.request_text(request).await.map(drop)?)
        };
        api_server.wait_until_up(ready).await?;
        tokio::spawn(relay(UnixListener::bind(folder.0.join(API_SOCKET))?));

        let alone = [
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
        ];
        let scheduler = spawn("kube-scheduler", &alone)?;
        let flags = [
            "--cloud-provider=external",
            "--allocate-node-cidrs",
            &format!("--cluster-cidr={CLUSTER_CIDR}"),
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=token.key",
            // The default is a folder of the host's, which it would create.
            "--flex-volume-plugin-dir=volume-plugins",
            "--node-monitor-period=1s",
            "--node-monitor-grace-period=15s",
        ];
        let manager = spawn("kube-controller-manager", &[&alone[..], &flags].concat())?;
        // No Pod is admitted before this exists.
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
        let at_work = async || Ok(accounts.get("default").await.map(drop)?);
        manager.wait_until_up(at_work).await?;
        Ok(Self {
            client,
            kubeconfig,
            servers: [etcd, api_server, scheduler, manager],
        })
    }

    pub(crate) fn ensure_running(&self) -> Result<()> {
        for server in &self.servers {
            let running = server.is_running();
            ensure!(running, "a server stopped\n{}", server.log_tail());
        }
        Ok(())
    }
}

/// The inner half of the host's way to the API server.
async fn relay(listener: UnixListener) -> io::Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT)).await?;
            server.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}
