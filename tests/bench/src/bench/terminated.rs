//! Many Nodes are not Ready and their instances terminated, and both services start.

use std::time::Instant;

use anyhow::Result;
use bulkhead_lab::TestNode;

use super::report::Figure;
use super::stage::{Bulkhead, Stage, slow_ec2};
use crate::progress::follow;

const MOST_REQUESTS: usize = 12;

pub async fn run(nodes: usize) -> Result<Vec<Figure>> {
    let ec2 = slow_ec2()?;
    let instances = ec2.launch_many(nodes);
    let stage =
        Stage::with_nodes(instances.iter().map(|i| TestNode::joined(i).ready(false))).await?;
    instances
        .iter()
        .for_each(|instance| ec2.terminate(&instance.id));

    let started = Instant::now();
    let bulkhead = Bulkhead::start(&stage, &ec2).await?;
    follow("deleted", nodes, &bulkhead.services(), || {
        nodes - stage.history.count(|_| true)
    })
    .await?;
    let mut figures = vec![Figure::seconds(
        "start to last Node deleted, s",
        stage.last_change()? - started,
    )];
    figures.extend(bulkhead.costs(&ec2, MOST_REQUESTS)?);
    Ok(figures)
}
