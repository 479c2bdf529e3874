//! Everything that runs: the API server, the simulator, two replicas of each service, the checker.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_lab::ec2::Ec2;
use bulkhead_lab::{Cluster, ClusterOptions, Launch, Service};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::checker::{Checker, TAGGING_TAG};
use crate::options::{Options, Pace};
use crate::scenery::{self, CLUSTER_CIDR};

const CONTROLLERS: &str = "*,node-ipam,node-labels,node-termination,tagging";
const BRIEF_PERIODS: [&str; 6] = [
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
    "--node-monitor-period=1s",
    "--node-status-update-frequency=10s",
    "--route-reconciliation-period=2s",
];

pub(crate) struct Replica {
    /// For a provider, also the access key that tells its requests from the other's.
    pub name: &'static str,
    pub service: Service,
    down: AtomicBool,
}

impl Replica {
    async fn start(name: &'static str, launch: Launch) -> Result<Self> {
        Ok(Self {
            name,
            service: launch.start().await?,
            down: AtomicBool::new(false),
        })
    }

    pub fn expect_down(&self, down: bool) {
        self.down.store(down, Ordering::Relaxed);
    }

    pub fn is_expected_down(&self) -> bool {
        self.down.load(Ordering::Relaxed)
    }
}

pub(crate) struct Stage {
    pub options: Options,
    pub pace: Pace,
    /// The second of each pair is frozen but never killed, so that a leak has time to show.
    pub controllers: [Replica; 2],
    pub providers: [Replica; 2],
    pub cluster: Cluster,
    pub ec2: Ec2,
    checker: Mutex<Checker>,
    churning: watch::Sender<bool>,
    /// What each slot that is not at rest is doing.
    busy: Mutex<BTreeMap<u16, String>>,
}

impl Stage {
    pub async fn start(options: &Options) -> Result<Self> {
        if let Some(folder) = &options.logs {
            fs::create_dir_all(folder).with_context(|| format!("--logs {}", folder.display()))?;
        }
        let pace = options.pace();
        let unaudited = ClusterOptions {
            audit: false,
            ..ClusterOptions::default()
        };
        let (cluster, ec2) = (Cluster::start_with(unaudited).await?, Ec2::start()?);
        ec2.configure(|settings| settings.shutdown_time = pace.grace / 5);
        crate::faults::heal(&ec2);
        let tables = scenery::build(&ec2, &cluster).await?;
        let mut checker = Checker::new(pace.grace, tables);

        let mut provider = |name| {
            checker.provider_started(name, Instant::now());
            let launch = Launch::provider(&ec2).env("AWS_ACCESS_KEY_ID", name);
            Replica::start(
                name,
                launch.args(pace.brief.then_some("--refresh-interval=3s")),
            )
        };
        let providers = [provider("provider-a").await?, provider("provider-b").await?];
        let controller = Launch::controller(&cluster, &providers[0].service)
            .also(format!(
                "--provider-endpoint={}",
                providers[1].service.endpoint()
            ))
            .arg("--leader-elect=true")
            .arg(format!("--controllers={CONTROLLERS}"))
            .arg(format!("--cluster-cidr={CLUSTER_CIDR}"))
            .arg(format!("--tags={TAGGING_TAG}=true"))
            .arg(format!(
                "--missing-instance-grace={}s",
                pace.grace.as_secs()
            ))
            .args(BRIEF_PERIODS.into_iter().filter(|_| pace.brief));
        let controllers = [
            Replica::start("controller-a", controller.clone()).await?,
            Replica::start("controller-b", controller).await?,
        ];
        Ok(Self {
            options: options.clone(),
            pace,
            controllers,
            providers,
            cluster,
            ec2,
            checker: Mutex::new(checker),
            churning: watch::Sender::new(true),
            busy: Mutex::default(),
        })
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock()
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.controllers.iter().chain(&self.providers)
    }

    pub fn is_churning(&self) -> bool {
        *self.churning.borrow()
    }

    pub fn end_churn(&self) {
        self.churning.send_replace(false);
    }

    /// Sleeps for `time`, or until the churn ends. Returns whether it goes on.
    pub async fn rest(&self, time: Duration) -> bool {
        let mut churning = self.churning.subscribe();
        let _ = tokio::time::timeout(time, churning.wait_for(|on| !on)).await;
        self.is_churning()
    }

    pub fn set_busy(&self, slot: u16, with: Option<String>) {
        match with {
            Some(what) => self.busy.lock().insert(slot, what),
            None => self.busy.lock().remove(&slot),
        };
    }

    pub fn unfinished_episodes(&self) -> Vec<String> {
        self.busy.lock().values().cloned().collect()
    }

    pub fn save_logs(&self, folder: &Path) -> Result<()> {
        for replica in self.replicas() {
            let copy = folder.join(format!("{}.log", replica.name));
            fs::copy(replica.service.log_path(), copy).context("saving the logs")?;
        }
        Ok(())
    }
}
