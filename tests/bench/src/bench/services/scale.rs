//! Many Services beside many Nodes, in an account whose quotas and buckets have been raised.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::{Pace, QUIET, Site, is_about_load_balancers, nlbs};
use crate::bench::contestant::Contestant::Ours;
use crate::bench::contestant::Heat;
use crate::bench::report::{Figure, Target};
use crate::bench::stage::add_latency;

const MOST_MEBIBYTES: f64 = 256.0;

/// Memory is the greater of two peaks: while building them all, and while reading them all after
/// a restart, as a check for drift does too.
pub async fn run(heat: &Heat<'_>, services: usize, nodes: usize) -> Result<Vec<Figure>> {
    let mut site = Site::new(heat, nodes).await?;
    site.controller_args = vec!["--controllers=*,service".into()];
    site.add(nlbs(services)).await?;
    add_latency(&site.ec2);
    let (mut provider, mut controller, mut writes) = (0, 0, 0);
    for _ in ["build", "restart"] {
        site.start(Ours, Pace::Lifted).await?;
        writes = 0;
        site.wait("every load balancer", async || {
            // A million registrations are too many to keep in the log.
            writes += (site.ec2.take_requests().iter())
                .filter(|it| it.is_write())
                .count();
            site.all_ready(Ours).await
        })
        .await?;
        site.fall_quiet().await?;
        writes += site.ec2.writes();
        provider = provider.max(site.running[0].usage()?.peak_resident_bytes);
        controller = controller.max(site.running[1].usage()?.peak_resident_bytes);
    }
    let missing = site.unreached(&site.instances);
    ensure!(missing == 0, "{missing} backends are missing");

    let syncs = async || {
        let metrics = site.running[0].metrics().await?;
        anyhow::Ok(metrics.sum(
            "bulkhead_grpc_requests_total",
            &[("method", "SyncLoadBalancers")],
        ))
    };
    let before = syncs().await?;
    ensure!(before > 0.0, "the provider counts no syncs");
    site.ec2.clear_requests();
    stream::iter(&site.instances)
        .map(|one| site.stage.cluster.heartbeat(&one.private_dns_name))
        .buffer_unordered(16)
        .map_ok(drop)
        .try_collect::<()>()
        .await?;
    sleep(QUIET).await;
    let (none, small) = (Target::AtMost(0.0), Target::Under(MOST_MEBIBYTES));
    Ok(vec![
        Figure::mebibytes("the provider's peak MiB", provider).target(small),
        Figure::mebibytes("the controller's peak MiB", controller).target(small),
        Figure::count("writes after a restart", writes).target(none),
        Figure::new(
            "syncs for a heartbeat of each Node",
            syncs().await? - before,
        )
        .target(none),
        Figure::count(
            "cloud calls for them",
            site.ec2.count(is_about_load_balancers),
        )
        .target(none),
    ])
}
