//! The work that contestants race on. The Nodes exist first, and the clock starts with the
//! contestant. Each gets an API server and a simulator of its own.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Ec2, Instance};
use bulkhead_lab::{NodeExt, Service, TestNode};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;

use super::contestant::{Contestant, Heat};
use super::floor;
use super::lap::{Lap, ONE_MORE};
use super::stage::{CLUSTER_CIDR, Stage, racing_ec2};
use crate::progress::follow;

#[derive(Clone, Copy)]
pub enum Work {
    Join,
    JoinByName,
    /// The Nodes are not Ready, and their instances terminated.
    Delete,
    /// The Nodes join, and each needs a route in one table.
    Route,
    /// The Nodes join, and then nothing changes until this long after the start.
    Settle(Duration),
}

struct Course {
    work: Work,
    contestant: Contestant,
    ec2: Ec2,
    instances: Vec<Instance>,
    stage: Stage,
}

impl Work {
    pub async fn race(
        self,
        heat: &Heat<'_>,
        nodes: usize,
        wanted: &[Contestant],
    ) -> Result<Vec<Lap>> {
        let mut laps = Vec::new();
        let mut side_by_side = Vec::new();
        for contestant in heat.line_up(wanted) {
            let course = self.prepare(contestant, nodes).await?;
            match self {
                // Token buckets and timers set their pace, not the machine.
                Self::Route | Self::Settle(_) => side_by_side.push(course.run(heat)),
                _ => laps.push(course.run(heat).await?),
            }
        }
        laps.extend(try_join_all(side_by_side).await?);
        Ok(laps)
    }

    async fn prepare(self, contestant: Contestant, nodes: usize) -> Result<Course> {
        let ec2 = racing_ec2()?;
        let instances = ec2.launch_many(nodes);
        let node = |(serial, instance): (usize, &Instance)| match self {
            Self::Join | Self::Settle(_) => TestNode::joining(instance),
            Self::JoinByName => TestNode::joining_by_name(instance),
            Self::Delete => {
                ec2.terminate(&instance.id);
                TestNode::joined(instance).ready(false)
            }
            Self::Route => TestNode::joining(instance).pod_cidr(format!("100.64.{serial}.0/24")),
        };
        let stage = Stage::with_nodes(instances.iter().enumerate().map(node)).await?;
        Ok(Course {
            work: self,
            contestant,
            ec2,
            instances,
            stage,
        })
    }
}

impl Course {
    async fn run(self, heat: &Heat<'_>) -> Result<Lap> {
        let Self {
            stage,
            ec2,
            contestant,
            ..
        } = &self;
        let nodes = self.instances.len();
        let table = matches!(self.work, Work::Route).then(|| ec2.add_route_table());
        let started = Instant::now();
        let cluster_cidr = table.as_ref().map(|_| CLUSTER_CIDR);
        let services = heat.start(*contestant, stage, ec2, cluster_cidr).await?;
        let watched: Vec<&Service> = services.iter().collect();
        if let Some(table) = &table {
            let routes = || {
                ec2.routes(table)
                    .keys()
                    .filter(|to| to.starts_with("100."))
                    .count()
            };
            follow("routes made", nodes, &watched, routes).await?;
        }
        let writes = async {
            match contestant {
                Contestant::Floor => floor::join(&stage.cluster, &self.instances).await,
                _ => Ok(()),
            }
        };
        tokio::try_join!(
            writes,
            follow(contestant.name(), nodes, &watched, || self.done())
        )?;

        if let Work::Settle(period) = self.work {
            tokio::time::sleep(period.saturating_sub(started.elapsed())).await;
            ensure!(self.done() == nodes, "{} lost Nodes", contestant.name());
            return Lap::of(*contestant, None, &services, ec2);
        }
        let mut lap = Lap::of(
            *contestant,
            Some(stage.last_change()? - started),
            &services,
            ec2,
        )?;
        if matches!(self.work, Work::Join) && !services.is_empty() {
            let wait = median_of_lone(async || stage.time_join(&ec2.launch()).await).await?;
            lap.add(ONE_MORE, wait.as_secs_f64() * 1000.0);
        }
        Ok(lap)
    }

    fn done(&self) -> usize {
        let history = &self.stage.history;
        let routed = |node: &Node| {
            let unavailable = node.condition("NetworkUnavailable");
            node.has_joined() && unavailable.is_some_and(|condition| condition.status == "False")
        };
        match self.work {
            Work::Delete => self.instances.len() - history.count(|_| true),
            Work::Route => history.count(routed),
            _ => self.stage.joined(),
        }
    }
}

/// Times five goes, with a pause before each in which everything falls quiet. The pauses vary,
/// or the goes would fall in step with a listing's pages, which come a second apart.
pub async fn median_of_lone(timed: impl AsyncFn() -> Result<Duration>) -> Result<Duration> {
    let mut waits = [Duration::ZERO; 5];
    for wait in &mut waits {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(1000..2000))).await;
        *wait = timed().await?;
    }
    waits.sort();
    Ok(waits[2])
}
