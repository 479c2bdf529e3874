//! A Unix socket that only one provider at a time can own.

use std::{
    fs::{self, File, Metadata, Permissions, TryLockError},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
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
    mode: u32,
    /// The file that `listener` made. Another at the same path is someone else's.
    file: Metadata,
    /// The lock file itself stays: removing it would let two providers lock different files.
    lock: File,
}

impl LockedSocket {
    pub async fn bind(path: &Path, mode: u32) -> anyhow::Result<Self> {
        Self::listen(path, mode, lock(&lock_path(path)).await?).await
    }

    /// Binds again if the socket's file is gone. Fails if something else is in its place.
    pub async fn restore(&mut self) -> anyhow::Result<()> {
        if is_at(&self.file, &self.path) {
            return Ok(());
        }
        let path = &self.path.clone();
        let again = async {
            match is_at(&self.lock.metadata()?, &lock_path(path)) {
                true => Self::listen(path, self.mode, self.lock.try_clone()?).await,
                false => Self::bind(path, self.mode).await,
            }
        };
        let lost = || {
            format!(
                "lost the socket {}, and cannot bind it again",
                path.display()
            )
        };
        *self = again.await.with_context(lost)?;
        tracing::warn!(?path, "the socket's file was removed; listening again");
        Ok(())
    }

    async fn listen(path: &Path, mode: u32, lock: File) -> anyhow::Result<Self> {
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                bail!("a file that is no socket is there")
            }
            // Only a refusal shows that its owner is gone. A busy or private socket fails otherwise.
            Ok(_) => match UnixStream::connect(path).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    fs::remove_file(path).context("cannot remove the old socket")?;
                }
                Err(error) => bail!("another program may be using it: {error}"),
                Ok(_) => bail!("another program listens on it"),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // Before listening, so that nobody connects under the umask's mode.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        Ok(Self {
            file: fs::symlink_metadata(path)?,
            listener: socket.listen(1024)?,
            path: path.to_owned(),
            mode,
            lock,
        })
    }
}

impl Drop for LockedSocket {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// An inode's number is not reused while it is open, as the socket's and the lock's are.
fn is_at(file: &Metadata, path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (file.dev(), file.ino()))
}

fn lock_path(socket: &Path) -> PathBuf {
    socket.with_added_extension("lock")
}

async fn lock(path: &Path) -> anyhow::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).context("cannot make its folder")?;
    }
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
