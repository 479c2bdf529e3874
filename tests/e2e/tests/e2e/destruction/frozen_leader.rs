//! A provider sends nothing for a leader whose authority has run out.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::Request;
use bulkhead_lab::{Lab, Service, eventually, stays, until};
use serde_json::json;

use crate::controller::election::{SHORT_LEASE, candidate, leads, start_standby};
use crate::node_termination::{is_held, is_running, machine};
use crate::routes::{node, wait_for_network, with_routes};
use crate::scene::{has_route, name, routed_instance};

/// Tells the requests of the first leader's provider apart.
const FIRST_KEY: &str = "FIRSTLEADER";

/// Two replicas of three, each a controller with its own provider.
struct Replicas {
    leader: Service,
    standby: Service,
    leaders_provider: Service,
    _standbys_provider: Service,
}

impl Replicas {
    async fn start(lab: &Lab) -> Result<Self> {
        // The leader's provider gets a sixth of each write's bucket. Of the one given here, that is
        // one termination at once, and then one every 2 s.
        let provider = (lab.provider()).args([
            "--replicas=3",
            "--write-share=3/16",
            "--cloud-limit=TerminatedInstances=6/3",
            "--refresh-interval=2s",
        ]);
        let first = provider.clone().env("AWS_ACCESS_KEY_ID", FIRST_KEY);
        let (first, second) = tokio::try_join!(first.start(), provider.start())?;
        let controller = |provider| {
            with_routes(candidate(lab, provider))
                .args(SHORT_LEASE)
                .arg("--controllers=*,node-termination")
        };
        let leader = controller(&first).start().await?;
        leads(&leader).await?;
        let standby = start_standby(controller(&second)).await?;
        Ok(Self {
            leader,
            standby,
            leaders_provider: first,
            _standbys_provider: second,
        })
    }

    /// Once the standby leads, the frozen leader's provider writes nothing: neither during
    /// `period`, nor when the leader wakes.
    async fn first_stays_silent(&self, lab: &Lab, period: Duration) -> Result<()> {
        leads(&self.standby).await?;
        let succeeded_at = Instant::now();
        let is_late = |request: &Request| {
            request.is_write()
                && request.access_key() == Some(FIRST_KEY)
                && request.at > succeeded_at
        };
        let is_silent = async || {
            let late = lab.ec2.requests().into_iter().find(is_late);
            let late = late.map(|request| request.params);
            ensure!(late.is_none(), "its provider sent {late:?}");
            Ok(())
        };
        stays(period, "the frozen leader writes nothing", is_silent).await?;
        self.leader.thaw()?;
        (self.leader.wait_for_metric("bulkhead_leader", &[], 0.0)).await?;
        let woken = "the woken leader writes nothing";
        stays(Duration::from_secs(2), woken, is_silent).await
    }
}

#[tokio::test]
async fn queued_route_deletions_end_with_the_leaders_authority() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let table = ec2.add_route_table();
    let instances = Vec::from_iter((0..40).map(|n| routed_instance(ec2, &table, n)));
    let nodes = || instances.iter().zip(0..).map(|(one, n)| node(one, n));
    cluster.create_all(nodes()).await?;
    let replicas = Replicas::start(lab).await?;
    for instance in &instances {
        wait_for_network(cluster, instance, "False").await?;
    }

    for instance in &instances {
        cluster.delete(name(instance)).await?;
    }
    // Eight go at once, and the rest over a second apart.
    until("a queue of deletions", || ec2.calls("DeleteRoute") >= 10).await?;
    replicas.leader.freeze()?;
    cluster.create_all(nodes()).await?;
    (replicas.first_stays_silent(lab, Duration::from_secs(4))).await?;
    ensure!(ec2.calls("DeleteRoute") < 40, "the queue ran out too soon");
    until("every route to be back", || {
        (instances.iter().zip(0..)).all(|(one, n)| has_route(ec2, &table, n, one))
    })
    .await
}

#[tokio::test]
async fn queued_terminations_end_with_the_leaders_authority() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    ec2.add_route_table();
    let mut machines = Vec::new();
    for _ in 0..8 {
        machines.push(machine(lab, |node| node).await?);
    }
    let history = cluster.record_nodes().await?;
    let replicas = Replicas::start(lab).await?;
    history.wait_for_count(8, "held", is_held).await?;

    for (_, name) in &machines {
        cluster.delete(name).await?;
    }
    eventually("the first drain's end", async || {
        let metrics = replicas.leaders_provider.metrics().await?;
        let bucket = [("action", "TerminatedInstances")];
        let waiting = metrics.sum("bulkhead_budget_waiting", &bucket);
        ensure!(waiting > 0.0 || ec2.calls("TerminateInstances") > 0);
        Ok(())
    })
    .await?;
    // Drains begin on whole seconds, so the others end within one.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    replicas.leader.freeze()?;
    // The operator thinks again, and the next leader releases these Nodes.
    let ignore = json!({ "metadata": { "labels": { "bulkhead.internal/ignore": "true" } } });
    for (instance, name) in &machines {
        if is_running(lab, instance) {
            cluster.patch(name, ignore.clone()).await?;
        }
    }
    // The budget would have paid for the whole queue by the end of this.
    (replicas.first_stays_silent(lab, Duration::from_secs(9))).await?;
    let spared = machines.iter().any(|(one, _)| is_running(lab, one));
    ensure!(spared, "the queue ran out too soon");
    history.wait_for_count(0, "held", is_held).await
}
