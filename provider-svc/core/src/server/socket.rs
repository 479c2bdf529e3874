//! A Unix socket that only one provider at a time can own.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use tokio::{
    net::{UnixListener, UnixSocket, UnixStream},
    time::{Instant, sleep},
};

/// A provider that is stopping lets go at once, so this only covers a rollout's overlap.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub(super) struct LockedSocket {
    pub listener: UnixListener,
    path: PathBuf,
    /// The lock file itself stays: removing it would let two providers lock different files.
    _lock: File,
}

impl LockedSocket {
    pub async fn bind(path: &Path, mode: u32) -> anyhow::Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).context("cannot make its folder")?;
        }
        let lock = lock(&path.with_added_extension("lock")).await?;
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                bail!("a file that is no socket is there")
            }
            Ok(_) if UnixStream::connect(path).await.is_ok() => {
                bail!("another program listens on it")
            }
            Ok(_) => fs::remove_file(path).context("cannot remove the old socket")?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // Before listening, so that nobody connects under the umask's mode.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        Ok(Self {
            listener: socket.listen(1024)?,
            path: path.to_owned(),
            _lock: lock,
        })
    }
}

impl Drop for LockedSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn lock(path: &Path) -> anyhow::Result<File> {
    let file = (File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path))
    .with_context(|| format!("cannot open {}", path.display()))?;
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(Duration::from_millis(50)).await;
            }
            Err(TryLockError::WouldBlock) => bail!(
                "it is in use: another provider holds the lock {}; stop that one or choose \
                 another path",
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock it"),
        }
    }
}
