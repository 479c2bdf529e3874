//! What a cluster must leave as it found it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_cluster::seal::cgroup_of;

use crate::cluster::Cluster;

/// Those that a kubelet, kube-proxy, a CNI plugin or the router sets.
const SETTINGS: [&str; 11] = [
    "kernel/hostname",
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "net/ipv4/conf/all/route_localnet",
    "net/ipv4/conf/all/rp_filter",
    "net/ipv4/ip_forward",
    "net/netfilter/nf_conntrack_max",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];
/// Those that the same programs and containerd create.
const FOLDERS: [&str; 9] = [
    "/etc/cni",
    "/opt/containerd",
    "/run/bulkhead",
    "/run/containerd",
    "/usr/libexec/kubernetes",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/log/pods",
];

pub struct Traces {
    settings: [Option<String>; SETTINGS.len()],
    paths: BTreeSet<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Traces {
    pub fn before() -> Result<Self> {
        Ok(Self {
            settings: SETTINGS.map(setting),
            paths: folders_and_links()?,
            folders: Vec::new(),
        })
    }

    /// Records what must go, and checks that nothing of the cluster is on the host's network.
    pub fn note(&mut self, cluster: &Cluster) -> Result<()> {
        let cgroup = cgroup_of(&cluster.dir)?;
        let ours = fs::read_link("/proc/self/ns/net")?;
        let mut kubelets = 0;
        for process in processes(&cgroup) {
            let network = fs::read_link(process.join("ns/net")).ok();
            let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
            ensure!(network.as_ref() != Some(&ours), "{name} is not sealed");
            kubelets += usize::from(name == "kubelet\n");
        }
        ensure!(kubelets >= 3, "its cgroup holds {kubelets} kubelets");
        // A cgroup cannot be removed while it holds a process.
        self.folders = vec![cgroup, cluster.dir.clone()];
        Ok(())
    }

    pub fn ensure_gone(&self) -> Result<()> {
        for folder in &self.folders {
            ensure!(!folder.exists(), "{} is left", folder.display());
        }
        for (name, before) in SETTINGS.iter().zip(&self.settings) {
            ensure!(
                before.is_none() || *before == setting(name),
                "{name} changed"
            );
        }
        let (before, now) = (&self.paths, folders_and_links()?);
        ensure!(*before == now, "the host went from {before:?} to {now:?}");
        Ok(())
    }
}

/// `None` if its kernel module is not loaded yet.
fn setting(name: &str) -> Option<String> {
    fs::read_to_string(Path::new("/proc/sys").join(name)).ok()
}

fn folders_and_links() -> Result<BTreeSet<PathBuf>> {
    let folders = FOLDERS.iter().map(PathBuf::from);
    let mut paths = BTreeSet::from_iter(folders.filter(|folder| folder.exists()));
    for link in fs::read_dir("/sys/class/net")? {
        paths.insert(link?.path());
    }
    Ok(paths)
}

/// The folder in `/proc` of each process in `cgroup` or below. Containers' cgroups come and go.
fn processes(cgroup: &Path) -> Vec<PathBuf> {
    let ids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let mut found = Vec::from_iter(ids.lines().map(|id| Path::new("/proc").join(id)));
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        found.extend(processes(&entry.path()));
    }
    found
}
