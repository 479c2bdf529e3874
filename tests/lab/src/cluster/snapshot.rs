//! Restoring etcd from an older copy, so that versions go back.

use std::fs;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::{Cluster, ETCD_DATA, wait_for_etcd};
use crate::scratch_dir;

/// A copy of etcd's data.
pub struct Snapshot(TempDir);

impl Cluster {
    /// Holds etcd still while its files are copied, as a disk's snapshot would.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let copy = scratch_dir()?;
        self.etcd.freeze()?;
        let copied = copy_tree(&self.dir.path().join(ETCD_DATA), copy.path());
        self.etcd.thaw()?;
        copied.map(|()| Snapshot(copy))
    }

    /// Kills etcd and the API server, and starts both on the snapshot's data.
    /// A `NodeHistory` from before sees nothing more.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.api_server.kill();
        self.etcd.kill();
        let data = self.dir.path().join(ETCD_DATA);
        fs::remove_dir_all(&data)?;
        copy_tree(snapshot.0.path(), &data)?;
        self.etcd.respawn()?;
        wait_for_etcd(&self.etcd, &self.etcd_ports[0]).await?;
        self.restart().await
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    fs::set_permissions(to, fs::metadata(from)?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else if entry.path().extension().is_none_or(|end| end != "tmp") {
            // The one left out is 64 MB of room for the next log file.
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
