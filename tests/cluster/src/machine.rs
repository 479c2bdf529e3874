//! One instance as a machine: its disk, its metadata service, and its kubelet while it has power.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ec2::{Imds, Instance};
use bulkhead_lab::{NodeExt, Process};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::Patch;
use serde_json::json;

use crate::control_plane::API_PORT;
use crate::file;
use crate::inside::Folder;
use crate::pki::Pki;
use crate::vpc::{Interface, ROUTER, Vpc};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Where `bake.sh` left the images.
const BAKED: &str = "/var/lib/containerd";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    ControlPlane,
    Worker,
}

impl Role {
    pub(crate) fn of(node: &Node) -> Self {
        match node.label(CONTROL_PLANE) {
            Some(_) => Self::ControlPlane,
            None => Self::Worker,
        }
    }
}

pub(crate) struct Machine {
    pub(crate) id: String,
    /// Its host name, and so its Node's. A terminated instance no longer has it.
    pub(crate) name: String,
    pub(crate) role: Role,
    /// Also names its network namespace.
    pub(crate) link: String,
    address: Ipv4Addr,
    /// Its `/var/lib`, which lasts through a stop.
    disk: PathBuf,
    metadata: Imds,
    system: Option<Process>,
    /// Whether it has yet to get the Pods' network since it was powered on.
    joining: bool,
}

impl Machine {
    pub(crate) fn new(
        serial: usize,
        instance: &Instance,
        role: Role,
        folder: &Folder,
        pki: &Pki,
    ) -> Result<Self> {
        let link = format!("machine{serial}");
        let machine = Self {
            id: instance.id.clone(),
            name: instance.private_dns_name.clone(),
            role,
            address: instance.private_ip().context("it has no address")?,
            disk: Path::new("/var/lib/disks").join(&link),
            link,
            metadata: Imds::start(instance)?,
            system: None,
            joining: false,
        };
        machine.write_disk(folder, pki)?;
        Ok(machine)
    }

    fn write_disk(&self, folder: &Folder, pki: &Pki) -> Result<()> {
        let config = self.disk.join("machine");
        fs::create_dir_all(config.join("cni"))?;
        fs::create_dir(self.disk.join("log"))?;
        share_images(Path::new(BAKED), &self.disk.join("containerd"))?;
        symlink(folder.programs(), config.join("bin"))?;

        let serving = pki.server(&[&self.name])?;
        fs::copy(pki.authority.cert(), config.join("ca.crt"))?;
        fs::copy(serving.cert, config.join("kubelet.crt"))?;
        fs::copy(serving.key, config.join("kubelet.key"))?;
        let server = format!("{ROUTER}:{API_PORT}");
        let kubelet = pki.user(&format!("system:node:{}", self.name), "system:nodes")?;
        pki.write_kubeconfig(&config.join("kubelet.kubeconfig"), &server, &kubelet)?;
        let proxy = pki.authority.client("system:kube-proxy")?;
        pki.write_kubeconfig(&config.join("kube-proxy.kubeconfig"), &server, &proxy)?;

        // A control-plane Node finds the API server on loopback, as if it ran there.
        let rules = match self.role {
            Role::Worker => String::new(),
            Role::ControlPlane => format!(
                "table ip api {{
                   chain out {{
                     type nat hook output priority -100
                     ip daddr 127.0.0.1 tcp dport {API_PORT} dnat to {server}
                   }}
                   chain post {{
                     type nat hook postrouting priority 100
                     ip saddr 127.0.0.1 oifname eth0 masquerade
                   }}
                 }}\n"
            ),
        };
        Ok(fs::write(config.join("rules.nft"), rules)?)
    }

    pub(crate) fn set_power(&mut self, on: bool, vpc: &mut Vpc, folder: &Folder) -> Result<()> {
        match (&self.system, on) {
            (None, true) => {
                vpc.plug(&self.link, self.address)?;
                self.system = Some(folder.spawn(&self.name, self.boot_command())?);
                self.joining = true;
            }
            (Some(_), false) => {
                // The link first, so that nothing says goodbye.
                vpc.unplug(&self.link)?;
                (self.system, self.joining) = (None, false);
            }
            (Some(system), true) => {
                let name = &self.name;
                ensure!(system.is_running(), "{name} crashed\n{}", system.log_tail());
            }
            (None, false) => {}
        }
        Ok(())
    }

    fn boot_command(&self) -> Command {
        let mut command = Command::new("sh");
        command.arg(file("boot.sh")).arg(&self.link).arg(&self.disk);
        command.arg(&self.name).args([
            "--cloud-provider=external",
            "--kubeconfig=/var/lib/machine/kubelet.kubeconfig",
        ]);
        if self.role == Role::ControlPlane {
            command.arg(format!(
                "--register-with-taints={CONTROL_PLANE}=:NoSchedule"
            ));
        }
        command
    }

    /// `None` while it has no power.
    pub(crate) fn interface(&self, instance: &Instance) -> Option<Interface> {
        self.system.as_ref()?;
        Some(Interface {
            link: self.link.clone(),
            address: self.address,
            source_dest_check: instance.interfaces.first()?.source_dest_check,
            metadata_port: self.metadata.address().port(),
        })
    }

    /// Does an installer's part: labels a control-plane Node, and gives a Node the Pods' network
    /// once it is initialised. What the API server fails is left for the next call.
    pub(crate) async fn join(&mut self, nodes: &Api<Node>) -> Result<()> {
        if !self.joining {
            return Ok(());
        }
        let Ok(node) = nodes.get(&self.name).await else {
            return Ok(());
        };
        if Role::of(&node) != self.role {
            // As kubeadm's.
            let labels = json!({ CONTROL_PLANE: "", EXCLUDED: "" });
            let label = Patch::Merge(json!({ "metadata": { "labels": labels } }));
            let _ = nodes.patch(&self.name, &Default::default(), &label).await;
        } else if node.has_joined()
            && let Some(cidr) = node.pod_cidrs().first()
        {
            // No overlay and no masquerading: a Pod's packets leave with its own address.
            let routes = json!([{ "dst": "0.0.0.0/0" }]);
            let ipam = json!({ "type": "host-local", "subnet": cidr, "routes": routes });
            let plugins = json!([{ "type": "ptp", "ipam": ipam }]);
            let network = json!({ "cniVersion": "1.0.0", "name": "pods", "plugins": plugins });
            // In place, since containerd takes no notice of a file that is moved there.
            let path = self.disk.join("machine/cni/pods.conflist");
            fs::write(path, network.to_string())?;
            self.joining = false;
        }
        Ok(())
    }
}

/// Copies containerd's folder by hard links, except the databases, which alone change in place.
fn share_images(from: &Path, to: &Path) -> Result<()> {
    bulkhead_tools::run(Command::new("cp").arg("-al").args([from, to]))?;
    for database in [
        "io.containerd.metadata.v1.bolt/meta.db",
        "io.containerd.snapshotter.v1.overlayfs/metadata.db",
    ] {
        fs::remove_file(to.join(database))?;
        fs::copy(from.join(database), to.join(database))?;
    }
    Ok(())
}
