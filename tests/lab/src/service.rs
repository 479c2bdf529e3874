//! A running `provider-svc` or `controller-svc`.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::net::{TcpStream, UnixStream};

use crate::{Metrics, Port, Process, eventually, http_client, scratch_dir};

/// The folder and ports behind a launch's placeholders.
pub(crate) struct Places {
    dir: TempDir,
    admin: Port,
    tcp: Port,
    /// The arguments, placeholders and all, which tell what it will listen on.
    template: String,
}

impl Places {
    pub(crate) fn for_args(args: &[String]) -> Result<Self> {
        let (admin, tcp) = (Port::reserve()?, Port::reserve()?);
        Ok(Self {
            dir: scratch_dir()?,
            admin,
            tcp,
            template: args.join(" "),
        })
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn socket(&self) -> PathBuf {
        self.dir().join("provider.sock")
    }

    pub(crate) fn fill(&self, text: &str) -> String {
        text.replace("{dir}", &self.dir().to_string_lossy())
            .replace("{socket}", &self.socket().to_string_lossy())
            .replace("{admin}", &self.admin.to_string())
            .replace("{tcp}", &self.tcp.to_string())
    }
}

/// Also a [`Process`], for its log, signals and usage.
pub struct Service {
    process: Process,
    places: Places,
}

impl Service {
    pub(crate) fn new(process: Process, places: Places) -> Self {
        Self { process, places }
    }

    pub fn dir(&self) -> &Path {
        self.places.dir()
    }

    pub fn socket(&self) -> PathBuf {
        self.places.socket()
    }

    /// `unix:<socket>`.
    pub fn endpoint(&self) -> String {
        format!("unix:{}", self.socket().display())
    }

    pub fn tcp_address(&self) -> SocketAddr {
        self.places.tcp.address()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.places.admin.address()
    }

    /// The status and body of a GET on the admin address.
    pub async fn admin(&self, path: &str) -> Result<(u16, String)> {
        let url = format!("http://{}{path}", self.admin_address());
        let response = http_client()?.get(url).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let (status, text) = self.admin("/metrics").await?;
        ensure!(status == 200, "/metrics answered {status}: {text}");
        Metrics::parse(text)
    }

    /// Waits until the sum of the series that have these labels is `value`.
    pub async fn wait_for_metric(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) -> Result<()> {
        eventually(&format!("{name}{labels:?} to be {value}"), async || {
            let found = self.metrics().await?.get(name, labels);
            ensure!(found == Some(value), "it is {found:?}");
            Ok(())
        })
        .await
    }

    /// Waits until `/readyz` answers 200.
    pub async fn wait_until_ready(&self) -> Result<()> {
        self.wait_until_up(async || {
            let (status, body) = self.admin("/readyz").await?;
            ensure!(status == 200, "/readyz answered {status}: {body}");
            Ok(())
        })
        .await
    }

    /// Kills it if it runs, and starts it again with the same flags, socket and ports.
    pub async fn restart(&self) -> Result<()> {
        self.respawn()?;
        self.wait_until_listening().await
    }

    pub(crate) async fn wait_until_listening(&self) -> Result<()> {
        let uses = |placeholder| self.places.template.contains(placeholder);
        self.wait_until_up(async || {
            if uses("{admin}") {
                TcpStream::connect(self.admin_address()).await?;
            }
            if uses("{socket}") {
                UnixStream::connect(self.socket()).await?;
            }
            if uses("{tcp}") {
                TcpStream::connect(self.tcp_address()).await?;
            }
            Ok(())
        })
        .await
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
