//! Clients ask for random unknown IDs as fast as they can, and obey no `RetryInfo`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Service, TestNode};
use bulkhead_proto::v1::instance_result::Outcome;
use bulkhead_proto::v1::instance_service_client::InstanceServiceClient;
use bulkhead_proto::v1::{BatchGetInstancesRequest, GetInstanceRequest, InstanceQuery};
use futures::future::try_join_all;
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::Channel;

use super::report::{Figure, Target};
use super::stage::{Bulkhead, Stage, slow_ec2};
use crate::progress::follow;

const SETTLED_NODES: usize = 200;
/// Eight in all. For each kind: how many, the IDs in a call, and the calls that one keeps in
/// flight. The first kind fills its connection, and the second overruns its queue.
const CLIENTS: [(usize, usize, usize); 2] = [(6, 1, 1000), (2, 1000, 8)];

/// A Node joins each second, for `seconds`. Then single clients try to fill the provider's memory.
pub async fn run(seconds: usize) -> Result<Vec<Figure>> {
    let mut figures = joins_under_flood(seconds).await?;
    figures.extend(super::hoarding::run().await?);
    Ok(figures)
}

async fn joins_under_flood(seconds: usize) -> Result<Vec<Figure>> {
    let ec2 = slow_ec2()?;
    let stage =
        Stage::with_nodes(ec2.launch_many(SETTLED_NODES).iter().map(TestNode::joining)).await?;
    let bulkhead = Bulkhead::start(&stage, &ec2).await?;
    follow("joined", SETTLED_NODES, &bulkhead.services(), || {
        stage.joined()
    })
    .await?;

    ec2.clear_requests();
    let mut flood = Flood::default();
    for (clients, ids, in_flight) in CLIENTS {
        for _ in 0..clients {
            flood.add_client(&bulkhead.provider, ids, in_flight).await?;
        }
    }
    // The first Node comes once the flood has had time to spend the provider's burst.
    let join_after = async |second: usize| {
        tokio::time::sleep(Duration::from_secs(3 + second as u64)).await;
        stage.time_join(&ec2.launch()).await
    };
    let mut waits = try_join_all((0..seconds).map(join_after)).await?;
    waits.sort();
    let peak = bulkhead.provider.usage()?.peak_resident_bytes;
    let tally = &flood.tally;
    Ok(vec![
        Figure::count("unknown IDs asked for", tally.asked.load(Relaxed)),
        Figure::count("of them answered absent", tally.absent.load(Relaxed))
            .target(Target::AtLeast(1.0)),
        Figure::count("EC2 requests", ec2.total_calls()),
        Figure::count("of them throttled", ec2.throttled()).target(Target::AtMost(0.0)),
        Figure::seconds("a joining Node's median wait, s", waits[waits.len() / 2]),
        Figure::seconds("the longest wait, s", waits[waits.len() - 1]).target(Target::Under(2.0)),
        Figure::mebibytes("the provider's peak memory, MiB", peak).target(Target::Under(100.0)),
    ])
}

#[derive(Default)]
struct Tally {
    asked: AtomicUsize,
    absent: AtomicUsize,
}

/// Goes on until it is dropped.
#[derive(Default)]
pub struct Flood {
    callers: JoinSet<()>,
    tally: Arc<Tally>,
}

impl Flood {
    /// One more connection, with `in_flight` callers that each ask for `ids` at a time.
    pub async fn add_client(
        &mut self,
        provider: &Service,
        ids: usize,
        in_flight: usize,
    ) -> Result<()> {
        let client = InstanceServiceClient::connect(provider.endpoint()).await?;
        for _ in 0..in_flight {
            let (mut client, tally) = (client.clone(), self.tally.clone());
            self.callers.spawn(async move {
                loop {
                    let absent = ask(&mut client, ids).await;
                    tally.asked.fetch_add(ids, Relaxed);
                    tally.absent.fetch_add(absent, Relaxed);
                }
            });
        }
        Ok(())
    }
}

/// Returns how many of the IDs were answered absent.
async fn ask(client: &mut InstanceServiceClient<Channel>, ids: usize) -> usize {
    // The simulator's own IDs start with i-0.
    let unknown_id = || format!("i-f{:016x}", fastrand::u64(..));
    if ids == 1 {
        let request = GetInstanceRequest {
            provider_id: unknown_id(),
            ..Default::default()
        };
        return client
            .get_instance(request)
            .await
            .is_err_and(|s| s.code() == Code::NotFound)
            .into();
    }
    let query = |_| InstanceQuery {
        provider_id: unknown_id(),
        ..Default::default()
    };
    let request = BatchGetInstancesRequest {
        queries: (0..ids).map(query).collect(),
        ..Default::default()
    };
    let Ok(response) = client.batch_get_instances(request).await else {
        return 0;
    };
    let outcomes = response
        .into_inner()
        .results
        .into_iter()
        .filter_map(|result| result.outcome);
    outcomes
        .filter(|o| matches!(o, Outcome::Error(error) if error.code == Code::NotFound as i32))
        .count()
}
