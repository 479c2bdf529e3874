//! Nodes that arrive while the contestant runs, in an account that already has many instances.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::ec2::Ec2;
use bulkhead_lab::{Service, TestNode, until};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::contestant::{Contestant, Heat};
use super::lap::{self, AFTER_BURST, Goal, Lap, MEDIAN_JOIN, ONE_MORE, P90_JOIN, REQUESTS};
use super::race::median_of_lone;
use super::report::Figure;
use super::stage::{Stage, racing_ec2};

const CONTESTANTS: [Contestant; 2] = [Contestant::Ours, Contestant::UpstreamTuned];
/// The most that a join may take, as a multiple of tuned upstream's.
const RATIO: f64 = 0.6;
const GAP: Duration = Duration::from_millis(400);
/// The provider's default, and EC2's largest page.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const PAGE: usize = 1000;

/// A contestant that has joined one Node, and whose calls at start-up have ended.
struct Running {
    contestant: Contestant,
    services: Vec<Service>,
    stage: Stage,
    ec2: Ec2,
}

/// `nodes` Nodes arrive one by one, as an autoscaler adds them.
pub async fn steady(heat: &Heat<'_>, instances: usize, nodes: usize) -> Result<Vec<Figure>> {
    let mut laps = Vec::new();
    for contestant in heat.line_up(&CONTESTANTS) {
        let running = Running::start(heat, contestant, instances).await?;
        let arrive = async |serial| {
            sleep(GAP * serial).await;
            running.time_join().await
        };
        let mut waits = try_join_all((0..nodes as u32).map(arrive)).await?;
        waits.sort();
        let percentile = |percent: usize| waits[(nodes * percent).div_ceil(100) - 1];
        laps.push(running.lap(&[(MEDIAN_JOIN, percentile(50)), (P90_JOIN, percentile(90))])?);
    }
    let refreshes = (GAP * nodes as u32)
        .div_duration_f64(REFRESH_INTERVAL)
        .ceil();
    let pages = (instances + 1 + nodes).div_ceil(PAGE);
    let goals = [
        Goal::Value(REQUESTS, nodes as f64 + refreshes * pages as f64),
        Goal::Ratio(P90_JOIN, Contestant::UpstreamTuned, RATIO),
    ];
    Ok(lap::figures(&laps, &goals))
}

/// One Node joins a quiet cluster, and one as soon as a burst of `burst` Nodes has joined.
pub async fn lone(heat: &Heat<'_>, instances: usize, burst: usize) -> Result<Vec<Figure>> {
    let mut laps = Vec::new();
    for contestant in heat.line_up(&CONTESTANTS) {
        let running = Running::start(heat, contestant, instances).await?;
        let quiet = median_of_lone(async || running.time_join().await).await?;
        let after_burst = median_of_lone(async || {
            running.join_burst(burst).await?;
            running.time_join().await
        })
        .await?;
        laps.push(running.lap(&[(ONE_MORE, quiet), (AFTER_BURST, after_burst)])?);
    }
    let goals = [ONE_MORE, AFTER_BURST].map(|it| Goal::Ratio(it, Contestant::UpstreamTuned, RATIO));
    Ok(lap::figures(&laps, &goals))
}

impl Running {
    async fn start(heat: &Heat<'_>, contestant: Contestant, instances: usize) -> Result<Self> {
        let ec2 = racing_ec2()?;
        ec2.launch_many(instances);
        let stage = Stage::with_nodes([]).await?;
        let services = heat.start(contestant, &stage, &ec2, None).await?;
        stage.time_join(&ec2.launch()).await?;
        // A listing's pages come a little over a second apart.
        while ec2.total_calls() > 0 {
            ec2.clear_requests();
            sleep(Duration::from_secs(3)).await;
        }
        Ok(Self {
            contestant,
            services,
            stage,
            ec2,
        })
    }

    async fn time_join(&self) -> Result<Duration> {
        self.stage.time_join(&self.ec2.launch()).await
    }

    async fn join_burst(&self, nodes: usize) -> Result<()> {
        let total = self.stage.joined() + nodes;
        let instances = self.ec2.launch_many(nodes);
        let joining = instances
            .iter()
            .map(|it| TestNode::joining(it).with_images());
        self.stage.cluster.create_all(joining).await?;
        until("the burst to join", || self.stage.joined() >= total).await
    }

    fn lap(&self, waits: &[(&'static str, Duration)]) -> Result<Lap> {
        let mut lap = Lap::of(self.contestant, None, &self.services, &self.ec2)?;
        for (measure, wait) in waits {
            lap.add(measure, wait.as_secs_f64() * 1000.0);
        }
        Ok(lap)
    }
}
