//! Many Nodes wait, and the contestant starts. Each gets an API server of its own.

use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_lab::TestNode;
use bulkhead_lab::ec2::Instance;

use super::floor;
use super::report::{Figure, Target};
use super::stage::{Bulkhead, Stage, slow_ec2};
use crate::progress::follow;

const LONE_NODES: usize = 5;

pub struct Join {
    pub nodes: usize,
    pub by_name: bool,
    pub most_requests: usize,
    /// The most time that it may take, as a multiple of the floor's.
    pub most_of_floor: Option<f64>,
}

impl Join {
    pub async fn run(self) -> Result<Vec<Figure>> {
        let ec2 = slow_ec2()?;
        let instances = ec2.launch_many(self.nodes);
        let floor = self.floor(&instances).await?;

        let stage = self.stage(&instances).await?;
        let started = Instant::now();
        let bulkhead = Bulkhead::start(&stage, &ec2).await?;
        follow("joined", self.nodes, &bulkhead.services(), || {
            stage.joined()
        })
        .await?;
        let ours = stage.last_change()? - started;
        let mut figures = vec![
            Figure::seconds("start to last Node joined, s", ours),
            Figure::seconds("the floor, s", floor),
            Figure::new("times the floor", ours.div_duration_f64(floor))
                .target(self.most_of_floor.map(Target::MedianAtMost)),
        ];
        figures.extend(bulkhead.costs(&ec2, self.most_requests)?);

        let mut waits = Vec::new();
        for _ in 0..LONE_NODES {
            tokio::time::sleep(Duration::from_millis(500)).await;
            waits.push(stage.time_join(&ec2.launch()).await?);
        }
        waits.sort();
        figures.push(Figure::count(
            "then one more Node, ms",
            waits[LONE_NODES / 2].as_millis() as usize,
        ));
        Ok(figures)
    }

    async fn stage(&self, instances: &[Instance]) -> Result<Stage> {
        let node = if self.by_name {
            TestNode::joining_by_name
        } else {
            TestNode::joining
        };
        Stage::with_nodes(instances.iter().map(node)).await
    }

    async fn floor(&self, instances: &[Instance]) -> Result<Duration> {
        let stage = self.stage(instances).await?;
        let started = Instant::now();
        let followed = follow("joined by the floor", self.nodes, &[], || stage.joined());
        tokio::try_join!(floor::join(&stage.cluster, instances), followed)?;
        Ok(stage.last_change()? - started)
    }
}
