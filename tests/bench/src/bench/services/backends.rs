//! Nodes join and leave, beside load balancers that are settled. Timers and buckets set the pace,
//! so the contestants run side by side.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ServiceExt;
use bulkhead_lab::ec2::Instance;
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use super::{Site, classics, nlbs, node};
use crate::bench::contestant::Contestant::{self, Ours, UpstreamDefault};
use crate::bench::contestant::Heat;
use crate::bench::lap::{self, Goal, Lap, REQUESTS, SECONDS};
use crate::bench::report::Figure;

const FIRST_NODES: usize = 3;
const ARRIVAL_GAP: Duration = Duration::from_millis(100);
const AFTER_TAINT: &str = "seconds until a tainted Node is out";
const AFTER_DELETION: &str = "seconds until a Node being deleted is out";
const STILL_IN: &str = "load balancers that kept such a Node";
/// How long a Node is given to leave. The buckets fill again meanwhile.
const WATCHED: Duration = Duration::from_secs(10);

/// The clock runs from the first Node's creation until the last registration.
pub async fn join(
    heat: &Heat<'_>,
    nodes: usize,
    services: usize,
    most_requests: f64,
) -> Result<Vec<Figure>> {
    let lap = async |contestant: Contestant| {
        let mut site = Site::new(heat, FIRST_NODES).await?;
        site.add(nlbs(services)).await?;
        site.prepare(contestant).await?;
        let started = Instant::now();
        let mut joined = Vec::new();
        for serial in 0..nodes as u32 {
            sleep_until((started + ARRIVAL_GAP * serial).into()).await;
            let instance = site.ec2.launch();
            site.stage.cluster.create(node(&instance)).await?;
            joined.push(instance);
        }
        site.wait("the Nodes to be backends", async || {
            let missing = site.unreached(&joined);
            ensure!(missing == 0, "{missing} backends are missing");
            Ok(())
        })
        .await?;
        let took = site.last_write()? - started;
        site.fall_quiet().await?;
        anyhow::Ok(Lap::of_traffic(contestant, Some(took), &site.ec2))
    };
    let laps = try_join_all(heat.line_up(&[Ours, UpstreamDefault]).into_iter().map(lap)).await?;
    let goals = [
        Goal::Value(REQUESTS, most_requests),
        Goal::Ratio(SECONDS, UpstreamDefault, 1.0),
    ];
    Ok(lap::figures(&laps, &goals))
}

/// One Node is tainted for removal, and later another is deleted, which a finalizer holds up.
pub async fn leave(heat: &Heat<'_>, each_kind: usize) -> Result<Vec<Figure>> {
    let lap = async |contestant: Contestant| {
        let mut site = Site::new(heat, FIRST_NODES).await?;
        site.add(nlbs(each_kind).chain(classics(each_kind))).await?;
        let [tainted, deleted, stays] = [0, 1, 2].map(|n| site.instances[n].clone());
        let finalizer = json!({ "metadata": { "finalizers": ["example.com/drain"] } });
        (site
            .stage
            .cluster
            .patch(&deleted.private_dns_name, finalizer))
        .await?;
        site.prepare(contestant).await?;
        let cluster = &site.stage.cluster;

        let mut times = Vec::new();
        let mut kept = 0;
        for (measure, instance) in [(AFTER_TAINT, &tainted), (AFTER_DELETION, &deleted)] {
            let (started, name) = (Instant::now(), &instance.private_dns_name);
            if measure == AFTER_TAINT {
                let taint =
                    json!({ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" });
                cluster
                    .patch(name, json!({ "spec": { "taints": [taint] } }))
                    .await?;
            } else {
                cluster.delete(name).await?;
            }
            sleep(WATCHED).await;
            match holders(&site, instance) {
                0 => times.push((measure, site.last_write()? - started)),
                count => kept += count,
            }
        }
        ensure!(
            site.unreached(&[stays]) == 0,
            "the wrong Node was taken out"
        );
        let mut lap = Lap::of_traffic(contestant, None, &site.ec2);
        lap.add(STILL_IN, kept as f64);
        for (measure, took) in times {
            lap.add(measure, took.as_secs_f64());
        }
        Ok(lap)
    };
    let laps = try_join_all(heat.line_up(&[Ours, UpstreamDefault]).into_iter().map(lap)).await?;
    let goals = [
        Goal::Value(STILL_IN, 0.0),
        Goal::Value(AFTER_TAINT, 5.0),
        Goal::Value(AFTER_DELETION, 5.0),
    ];
    Ok(lap::figures(&laps, &goals))
}

fn holders(site: &Site, instance: &Instance) -> usize {
    let backends = (site.served.iter()).map(|it| site.ec2.backends(&it.load_balancer_name()));
    backends.filter(|ids| ids.contains(&instance.id)).count()
}
