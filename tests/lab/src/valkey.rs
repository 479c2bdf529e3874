//! A real `valkey-server`, as the store of the budget pool.

use std::net::SocketAddr;
use std::ops::Deref;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Authority, Port, Process, Tool, scratch_dir};

/// Also a [`Process`]. It saves only when it is told to, and a restart loads what it saved.
pub struct Valkey {
    process: Process,
    port: Port,
    tls_port: Port,
    _dir: TempDir,
}

impl Valkey {
    pub async fn start() -> Result<Self> {
        Self::start_with(None).await
    }

    /// With `authority`, it also serves TLS at [`Self::tls_url`].
    pub async fn start_with(authority: Option<&Authority>) -> Result<Self> {
        let (port, tls_port, dir) = (Port::reserve()?, Port::reserve()?, scratch_dir()?);
        let number = |port: &Port| port.address().port().to_string();
        let mut command = Tool::Valkey.command()?;
        command.current_dir(dir.path());
        command.args(["--bind", "127.0.0.1", "--port", &number(&port)]);
        command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        if let Some(authority) = authority {
            let files = authority.server()?;
            command.args(["--tls-port", &number(&tls_port), "--tls-auth-clients", "no"]);
            command.arg("--tls-cert-file").arg(files.cert);
            command.arg("--tls-key-file").arg(files.key);
        }
        let valkey = Self {
            process: Process::spawn_server(command)?,
            port,
            tls_port,
            _dir: dir,
        };
        valkey
            .wait_until_up(async || valkey.run("PING").await)
            .await?;
        Ok(valkey)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port)
    }

    pub fn tls_url(&self) -> String {
        format!("rediss://{}", self.tls_port)
    }

    /// Kills it if it runs, and starts it again on the same ports.
    pub async fn restart(&self) -> Result<()> {
        self.respawn()?;
        self.wait_until_up(async || self.run("PING").await).await
    }

    /// Sends commands, one a line, and fails if it refuses any.
    pub async fn run(&self, commands: &str) -> Result<()> {
        let mut stream = TcpStream::connect(self.address()).await?;
        let (lines, mut replies) = (format!("{commands}\nQUIT\n"), String::new());
        stream.write_all(lines.as_bytes()).await?;
        stream.read_to_string(&mut replies).await?;
        let refused = replies.lines().any(|reply| reply.starts_with('-'));
        ensure!(!refused && !replies.is_empty(), "{commands}: {replies}");
        Ok(())
    }
}

impl Deref for Valkey {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
