//! HTTP from a client outside the VPC, through a Service's load balancer. Nothing is tried twice.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ServiceExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, wait};

/// Within the source ranges of `files/web.yaml`.
pub const CLIENT: &str = "203.0.113.9";
const PAUSE: Duration = Duration::from_millis(50);
const ANSWER_LIMIT: Duration = Duration::from_secs(20);

/// A Service's load balancer.
pub struct Balancer {
    pub service: &'static str,
    pub hostname: String,
}

impl Balancer {
    pub async fn wait_for(cluster: &Cluster, service: &'static str) -> Result<Self> {
        let hostname = wait(&format!("{service}'s address"), async || {
            let found = cluster.services().get(service).await?;
            Ok(found.hostname().context("it has none")?.to_owned())
        })
        .await?;
        Ok(Self { service, hostname })
    }

    /// The state of each Node that is a target.
    pub async fn targets(&self, cluster: &Cluster) -> Result<BTreeMap<String, String>> {
        let rows = cluster.cloud(&format!("targets {}", self.hostname)).await?;
        let states = rows.iter().map(|row| (row[0].clone(), row[1].clone()));
        Ok(states.collect())
    }

    /// Waits until `nodes` are in `state`, and any other target is draining.
    pub async fn wait_until(&self, cluster: &Cluster, nodes: &[String], state: &str) -> Result<()> {
        let wanted = BTreeMap::from_iter(nodes.iter().map(|node| (node.clone(), state.into())));
        wait(
            &format!("{} to have {wanted:?}", self.service),
            async || {
                let mut targets = self.targets(cluster).await?;
                targets.retain(|_, state| state != "draining");
                ensure!(targets == wanted, "it has {targets:?}");
                Ok(())
            },
        )
        .await
    }

    pub async fn client(&self, cluster: &Cluster, address: &str) -> Result<Client> {
        let command = format!("connect {} 80 {address}", self.hostname);
        Ok(Client {
            service: self.service,
            socket: cluster.cloud(&command).await?.concat().join(" ").into(),
            answers: RefCell::default(),
        })
    }
}

pub struct Client {
    pub service: &'static str,
    socket: PathBuf,
    /// How many of `keep_asking`'s requests each Pod has answered.
    answers: RefCell<BTreeMap<String, usize>>,
}

impl Client {
    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection(UnixStream::connect(&self.socket).await?))
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        self.connect().await?.get(path).await
    }

    /// Ends only at the first request that is lost.
    pub async fn keep_asking(&self) -> Result<()> {
        loop {
            let pod = self.get("/hostname").await;
            let pod = pod.with_context(|| format!("{} lost a request", self.service))?;
            ensure!(pod.starts_with("web-"), "{} said {pod:?}", self.service);
            *self.answers.borrow_mut().entry(pod).or_default() += 1;
            sleep(PAUSE).await;
        }
    }

    pub fn answered(&self) -> usize {
        self.answers.borrow().values().sum()
    }

    pub fn pods_seen(&self) -> BTreeSet<String> {
        self.answers.borrow().keys().cloned().collect()
    }
}

pub struct Connection(UnixStream);

impl Connection {
    /// The body of a successful answer.
    pub async fn get(mut self, path: &str) -> Result<String> {
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        self.0.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        timeout(ANSWER_LIMIT, self.0.read_to_string(&mut answer)).await??;
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        ensure!(head.contains(" 200 OK"), "the answer was {answer:?}");
        Ok(body.trim().into())
    }
}
