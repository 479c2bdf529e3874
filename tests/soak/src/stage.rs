//! Everything that runs: the API server, the clouds, the store, both services twice, the checker.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_lab::{Cluster, ClusterOptions, Launch, Proxy, Service, Valkey};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::account::{Account, SCOPES};
use crate::checker::{Checker, Machine, Settings, TAGGING_TAG};
use crate::journal::journal;
use crate::options::{Options, Pace};
use crate::scenery::{self, CLUSTER_CIDR};
use crate::store;

const CONTROLLERS: &str = "*,node-ipam,node-labels,node-termination,service,tagging";
/// `--node-selector` leaves out the Nodes that have this label.
pub(crate) const OUTSIDE_LABEL: &str = "soak.example/outside";
/// Providers divide their budget as the chart's do, though only two run.
const REPLICAS: u32 = 3;
const BRIEF_PERIODS: [&str; 6] = [
    "--leader-elect-lease-duration=4s",
    "--leader-elect-retry-period=500ms",
    "--node-monitor-period=1s",
    "--node-status-update-frequency=10s",
    "--route-reconciliation-period=2s",
    "--service-check-period=30s",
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

    /// SIGKILL, after SIGTERM if `gently`. One that has crashed is left for the checker to report.
    pub async fn end(&self, gently: bool) -> Result<()> {
        if self.service.is_running() {
            self.expect_down(true);
            if gently {
                self.service.terminate().await?;
            }
            self.service.kill();
        }
        Ok(())
    }

    /// Whether this controller says that it leads.
    pub async fn leads(&self) -> bool {
        let metrics = self.service.metrics().await;
        metrics.is_ok_and(|metrics| metrics.get("bulkhead_leader", &[]) == Some(1.0))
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
    /// The second controller's way to the API server.
    pub standby_link: Proxy,
    pub cluster: Cluster,
    /// Held by whoever restarts the API server, or needs it to stay up.
    pub api_server_turn: tokio::sync::Mutex<()>,
    /// The checker's time zero.
    pub began: Instant,
    pub accounts: [Account; SCOPES],
    pub store: Valkey,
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
        let (cluster, store) = (
            Cluster::start_with(unaudited).await?,
            Valkey::start().await?,
        );
        let (first, second) = (Account::start(0, pace)?, Account::start(1, pace)?);
        let settings = Settings {
            grace: pace.grace,
            renew_deadline: pace.renew_deadline,
            replicas: REPLICAS,
            share: 1.0,
        };
        let mut checker = Checker::new(settings, scenery::build(&first, &cluster).await?);
        checker.add_scope(scenery::build(&second, &cluster).await?);
        checker.allow_pool(store::POOL_SHARE);
        scenery::add_foreign_balancers(&first, &cluster, &mut checker).await?;
        let began = Instant::now();
        journal("the services start; the checker counts its times from here");

        let mut provider = |name| {
            checker.provider_started(name, began.elapsed());
            let launch = Launch::provider(&first)
                .env("AWS_ACCESS_KEY_ID", name)
                .arg(second.flag())
                .arg(format!("--budget-store={}", store.url()))
                .arg(format!("--replicas={REPLICAS}"));
            Replica::start(
                name,
                launch.args(pace.brief.then_some("--refresh-interval=3s")),
            )
        };
        let providers = [provider("provider-a").await?, provider("provider-b").await?];
        // Each prefers a provider of its own, as in a Pod of the chart.
        let controller = |own: usize| {
            Launch::controller(&cluster, &providers[own].service)
                .also(format!(
                    "--provider-endpoint={}",
                    providers[1 - own].service.endpoint()
                ))
                .arg(format!("--node-selector=!{OUTSIDE_LABEL}"))
                .arg(format!(
                    "--leader-elect-renew-deadline={}s",
                    pace.renew_deadline.as_secs()
                ))
                .arg("--leader-elect=true")
                .arg(format!("--controllers={CONTROLLERS}"))
                .arg(format!("--cluster-cidr={CLUSTER_CIDR}"))
                .arg(format!("--tags={TAGGING_TAG}=true"))
                .arg(format!(
                    "--missing-instance-grace={}s",
                    pace.grace.as_secs()
                ))
                .args(BRIEF_PERIODS.into_iter().filter(|_| pace.brief))
        };
        let standby_link = Proxy::to(cluster.address()).await?;
        let kubeconfig = cluster
            .controller()
            .kubeconfig_via(standby_link.address())?;
        let linked = controller(1).arg(format!("--kubeconfig={}", kubeconfig.display()));
        let controllers = [
            Replica::start("controller-a", controller(0)).await?,
            Replica::start("controller-b", linked).await?,
        ];
        Ok(Self {
            options: options.clone(),
            pace,
            controllers,
            providers,
            standby_link,
            cluster,
            api_server_turn: Default::default(),
            began,
            accounts: [first, second],
            store,
            checker: Mutex::new(checker),
            churning: watch::Sender::new(true),
            busy: Mutex::default(),
        })
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock()
    }

    pub fn account_of(&self, machine: &Machine) -> &Account {
        &self.accounts[machine.scope]
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Undoes `Replica::end`.
    pub async fn start_again(&self, replica: &Replica) -> Result<()> {
        if replica.is_expected_down() {
            self.checker().provider_started(replica.name, self.now());
            replica.service.restart().await?;
            replica.expect_down(false);
        }
        Ok(())
    }

    /// On a starved machine a start takes minutes, and the API server may give up on it by itself.
    pub async fn restart_api_server(&self, down_for: Duration) -> Result<()> {
        const WAITS: u32 = 10;
        let cluster = &self.cluster;
        cluster.api_server().kill();
        tokio::time::sleep(down_for).await;
        for _ in 1..WAITS {
            if !cluster.api_server().is_running() {
                cluster.api_server().respawn()?;
            }
            if cluster.wait_until_ready().await.is_ok() {
                return Ok(());
            }
        }
        cluster.wait_until_ready().await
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

    /// Returns what it was busy with before.
    pub fn set_busy(&self, slot: u16, with: Option<String>) -> Option<String> {
        match with {
            Some(what) => self.busy.lock().insert(slot, what),
            None => self.busy.lock().remove(&slot),
        }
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
