//! Many clients that each follow one scaling group of a fleet, beside one client that does.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{Launch, Service, ec2::State};
use bulkhead_proto::v1::instance_service_client::InstanceServiceClient;
use bulkhead_proto::v1::{
    InstanceFilter, InstanceState, WatchInstancesRequest, WatchInstancesResponse,
};
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use super::report::{Figure, Target};
use super::stage::slow_ec2;

const GROUPS: usize = 50;
const GROUP_TAG: &str = "aws:autoscaling:groupName";
/// How often one instance of every group stops, after the snapshot.
const CHANGES: usize = 3;
/// Requests are counted for this many refresh intervals: up to just before the fifth listing.
const WINDOW: f64 = 3.9;
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(instances: usize, refresh_seconds: usize) -> Result<Vec<Figure>> {
    let (one, mut figures) = follow(1, instances, refresh_seconds).await?;
    let (many, more) = follow(GROUPS, instances, refresh_seconds).await?;
    figures.extend(more);
    let ratio = Figure::new("EC2 requests: 50 clients / one", many as f64 / one as f64);
    figures.push(ratio.target(Target::AtMost(1.0)));
    Ok(figures)
}

/// Also returns the number of EC2 requests. Fails unless each client sees exactly its group.
async fn follow(
    clients: usize,
    instances: usize,
    refresh_seconds: usize,
) -> Result<(usize, Vec<Figure>)> {
    let ec2 = slow_ec2()?;
    let mut running = vec![BTreeSet::new(); GROUPS];
    for group in (0..GROUPS).cycle().take(instances) {
        running[group].insert(ec2.launch_with(|it| it.tag(GROUP_TAG, name(group))).id);
    }
    let refresh = format!("--refresh-interval={refresh_seconds}s");
    let provider = Launch::provider(&ec2).arg(refresh).start().await?;
    let (began, mut changed_at) = (Instant::now(), SystemTime::UNIX_EPOCH);
    let mut followers = try_join_all((0..clients).map(|it| Follower::start(&provider, it))).await?;
    let mut snapshot = None;
    let check = async {
        for round in 0..=CHANGES {
            let listings = try_join_all(followers.iter_mut().map(|it| it.read_listing(changed_at)));
            timeout(PATIENCE, listings)
                .await
                .context("no listing came")??;
            snapshot.get_or_insert(began.elapsed());
            for (group, follower) in followers.iter().enumerate() {
                ensure!(
                    follower.known == running[group],
                    "after {round} changes, the follower of {} has the wrong instances",
                    name(group)
                );
            }
            for id in running.iter_mut().filter_map(BTreeSet::pop_first) {
                ec2.set_state(&id, State::Stopped);
            }
            changed_at = SystemTime::now();
        }
        anyhow::Ok(())
    };
    let count = async {
        sleep(Duration::from_secs_f64(refresh_seconds as f64 * WINDOW)).await;
        anyhow::Ok(ec2.total_calls())
    };
    let ((), requests) = tokio::try_join!(check, count)?;
    let usage = provider.usage()?;
    let figures = [
        Figure::count("EC2 requests", requests),
        Figure::count("throttled", ec2.throttled()).target(Target::AtMost(0.0)),
        Figure::seconds(
            "seconds until all have a snapshot",
            snapshot.unwrap_or_default(),
        ),
        Figure::seconds("provider's CPU seconds", usage.cpu),
        Figure::mebibytes("provider's peak MiB", usage.peak_resident_bytes),
    ];
    let who = if clients == 1 {
        "one client"
    } else {
        "50 clients"
    };
    Ok((requests, figures.map(|figure| figure.of(who)).into()))
}

fn name(group: usize) -> String {
    format!("group-{group}")
}

/// Follows the running instances of one group, on a connection of its own.
struct Follower {
    stream: Streaming<WatchInstancesResponse>,
    known: BTreeSet<String>,
}

impl Follower {
    async fn start(provider: &Service, group: usize) -> Result<Self> {
        let filter = Some(InstanceFilter {
            scaling_groups: vec![name(group)],
            states: vec![InstanceState::Running.into()],
            ..InstanceFilter::default()
        });
        let mut client = InstanceServiceClient::connect(provider.endpoint()).await?;
        let stream = client.watch_instances(WatchInstancesRequest { filter });
        Ok(Self {
            stream: stream.await?.into_inner(),
            known: BTreeSet::new(),
        })
    }

    /// Reads to the end of a listing that began after `since`.
    async fn read_listing(&mut self, since: SystemTime) -> Result<()> {
        loop {
            let message = self.stream.message().await?.context("the watch ended")?;
            self.known
                .extend(message.instances.into_iter().map(|it| it.id));
            self.known.retain(|id| !message.removed_ids.contains(id));
            let listed_at = message.listed_at.map(SystemTime::try_from).transpose()?;
            if listed_at > Some(since) {
                return Ok(());
            }
        }
    }
}
