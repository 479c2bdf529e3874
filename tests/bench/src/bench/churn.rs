//! Nodes come and go while no route pass can succeed. Neither service may keep anything for them.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Fault, Instance};
use bulkhead_lab::{Cluster, TestNode};
use futures::{StreamExt, TryStreamExt, stream};

use super::report::{Figure, Target};
use super::stage::{Bulkhead, CLUSTER_CIDR, Stage, slow_ec2};

/// Not counted, since they bring the allocators to their working size.
const FIRST_ROUNDS: usize = 4;
const COUNTED_ROUNDS: usize = 8;

pub async fn run(nodes_a_round: usize) -> Result<Vec<Figure>> {
    let ec2 = slow_ec2()?;
    ec2.add_route_table();
    ec2.inject(Fault::internal_error().on("DescribeRouteTables"));
    let instances = ec2.launch_many(nodes_a_round);
    let stage = Stage::with_nodes([]).await?;
    let ours = Bulkhead::start_with(&stage, &ec2, Some(CLUSTER_CIDR)).await?;
    drop(stage.history);

    let mut resident = Vec::new();
    for round in 0..FIRST_ROUNDS + COUNTED_ROUNDS {
        come_and_go(&stage.cluster, &instances, round * instances.len()).await?;
        resident
            .push(ours.provider.usage()?.resident_bytes + ours.controller.usage()?.resident_bytes);
    }
    ensure!(ec2.calls("DescribeRouteTables") > 0, "no route pass ran");
    let (before, after) = (resident[FIRST_ROUNDS - 1], resident[resident.len() - 1]);
    let growth = after as f64 - before as f64;
    let gone = (COUNTED_ROUNDS * nodes_a_round) as f64;
    Ok(vec![
        Figure::mebibytes("MiB before", before),
        Figure::mebibytes("MiB after", after),
        Figure::new("KiB for each Node that went", growth / 1024.0 / gone)
            .target(Target::MedianAtMost(0.5)),
    ])
}

/// Each instance gets a Node with a name and a pod CIDR that none has had, and loses it again.
async fn come_and_go(cluster: &Cluster, instances: &[Instance], first: usize) -> Result<()> {
    let name = |serial: usize| format!("passing-{serial}");
    let nodes = (first..).zip(instances).map(|(serial, instance)| {
        let cidr = format!("100.{}.{}.0/24", 64 + serial / 256, serial % 256);
        TestNode::joined(instance)
            .renamed(name(serial))
            .pod_cidr(cidr)
    });
    cluster.create_all(nodes).await?;
    // Time for a pass to begin with them in it.
    tokio::time::sleep(Duration::from_secs(1)).await;
    stream::iter(first..first + instances.len())
        .map(async |serial| cluster.delete(&name(serial)).await)
        .buffer_unordered(16)
        .try_collect()
        .await
}
