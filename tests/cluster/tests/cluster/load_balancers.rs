//! Requests through the load balancers of `files/web.yaml`, while machines come and go.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ServiceExt;
use bulkhead_lab::ec2::NODE_GROUP;
use futures::future::try_join_all;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::cluster::{Cluster, wait};
use crate::network::OPTED_IN;
use crate::release::is_ready;
use crate::traffic::{Balancer, CLIENT, Client};
use crate::{machines, nodes};

const WORKLOAD: &str = "--filename=tests/cluster/files/web.yaml";
const STRANGER: &str = "198.51.100.7";

/// Those that carry HTTP.
const SERVICES: [&str; 4] = ["classic", "classic-local", "network", "network-local"];

struct Site<'a> {
    cluster: &'a Cluster,
    balancers: Vec<Balancer>,
    clients: Vec<Client>,
}

pub async fn no_request_is_lost(cluster: &Cluster) -> Result<()> {
    cluster.step("Each kind of load balancer carries requests to the Pods");
    let rules = cluster.cloud("rules").await?;
    cluster.kubectl(&format!("apply {WORKLOAD}")).await?;
    let mut site = Site {
        cluster,
        balancers: Vec::new(),
        clients: Vec::new(),
    };
    for service in SERVICES {
        let balancer = Balancer::wait_for(cluster, service).await?;
        site.clients.push(balancer.client(cluster, CLIENT).await?);
        site.balancers.push(balancer);
    }
    site.wait_for_every_worker().await?;

    let changes = async {
        let leaving = site.a_node_joins().await?;
        site.a_node_leaves(&leaving).await?;
        site.the_leader_is_lost().await
    };
    tokio::select! {
        lost = try_join_all(site.clients.iter().map(Client::keep_asking)) => lost.map(drop)?,
        changed = changes => changed?,
    }
    let answered = Vec::from_iter(site.clients.iter().map(Client::answered));
    cluster.step(&format!("  {SERVICES:?} answered {answered:?} requests"));

    site.only_a_local_network_one_shows_the_client().await?;
    datagrams_arrive(cluster).await?;
    site.strangers_get_nothing().await?;
    site.nothing_passes_without_the_nodes_rules().await?;

    cluster.step("Deleting the Services leaves nothing");
    ensure!(!cluster.cloud("leftovers").await?.is_empty());
    // It waits for the finalizers.
    cluster.kubectl(&format!("delete {WORKLOAD}")).await?;
    let left = cluster.cloud("leftovers").await?;
    ensure!(left.is_empty(), "{left:?}");
    let now = cluster.cloud("rules").await?;
    ensure!(now == rules, "the rules went from {rules:?} to {now:?}");
    Ok(())
}

impl Site<'_> {
    async fn wait_for_every_worker(&self) -> Result<()> {
        let workers = nodes::names(self.cluster, nodes::WORKERS).await?;
        for balancer in &self.balancers {
            balancer
                .wait_until(self.cluster, &workers, "healthy")
                .await?;
        }
        Ok(())
    }

    /// Waits until the Node is a healthy target, and its Pod has answered through each load balancer.
    async fn wait_in_service(&self, node: &str) -> Result<()> {
        let pod = pod_on(self.cluster, node).await?;
        self.wait_for_every_worker().await?;
        wait(&format!("{pod} to answer"), async || {
            for client in &self.clients {
                ensure!(client.pods_seen().contains(&pod), "not {}", client.service);
            }
            Ok(())
        })
        .await
    }

    async fn a_node_joins(&self) -> Result<String> {
        self.cluster.step("No request is lost while a Node joins");
        let node = self.cluster.launch(OPTED_IN).await?;
        self.wait_in_service(&node).await?;
        Ok(node)
    }

    async fn a_node_leaves(&self, node: &str) -> Result<()> {
        let cluster = self.cluster;
        cluster.step("Nor while one leaves its load balancers, is drained and is terminated");
        let cidr = nodes::wait_joined(cluster, node).await?;
        let pod = pod_on(cluster, node).await?;
        machines::wait_for_finalizer(cluster, node).await?;
        let mut held = Vec::new();
        for client in self.clients.iter().filter(|c| c.service.ends_with("local")) {
            // Enough to reach each Node, though other requests take turns in between.
            held.push(try_join_all((0..12).map(|_| client.connect())).await?);
        }
        cluster.nodes().delete(node, &Default::default()).await?;

        let untouched_until_out = wait("it to leave", async || {
            // Read first: if the Node is a target afterwards, it was one then.
            let untouched = is_ready(&cluster.pods("default").get(&pod).await?)
                && cluster.instance_state(node).await? == "running";
            for balancer in &self.balancers {
                let targets = balancer.targets(cluster).await?;
                if targets.get(node).is_some_and(|state| state != "draining") {
                    ensure!(!untouched, "it is in {}", balancer.service);
                    return Ok(false);
                }
            }
            Ok(true)
        });
        ensure!(untouched_until_out.await?, "it was drained while a target");
        ensure!(cluster.instance_state(node).await? == "running");
        cluster.step("  it is out, and its machine still runs");

        for connections in held {
            let answers = connections.into_iter().map(|it| it.get("/hostname"));
            let pods = try_join_all(answers)
                .await
                .context("a connection was cut")?;
            ensure!(pods.contains(&pod), "none was to {pod}: {pods:?}");
        }
        nodes::wait_gone(cluster, node, &cidr).await?;
        ensure!(cluster.instance_state(node).await? == "terminated");
        Ok(())
    }

    /// Only the next leader can make a target of the worker that boots meanwhile.
    async fn the_leader_is_lost(&self) -> Result<()> {
        let cluster = self.cluster;
        cluster.step("Nor while the leader's machine is lost, and another leads");
        let before = unrelated_writes(cluster).await?;
        let lost = machines::terminate_the_leader(cluster).await?;
        let node = cluster.launch("").await?;
        machines::replace(cluster, &lost, 3).await?;
        self.wait_in_service(&node).await?;
        let now = unrelated_writes(cluster).await?;
        ensure!(now == before, "the writes went from {before:?} to {now:?}");
        Ok(())
    }

    async fn only_a_local_network_one_shows_the_client(&self) -> Result<()> {
        for client in &self.clients {
            let (service, seen) = (client.service, client.get("/cgi-bin/client").await?);
            let shown = seen == CLIENT;
            ensure!(shown == (service == "network-local"), "{service}: {seen}");
        }
        Ok(())
    }

    async fn strangers_get_nothing(&self) -> Result<()> {
        self.cluster
            .step("A client outside the source ranges gets nothing");
        for balancer in &self.balancers {
            ensure_shut(&balancer.client(self.cluster, STRANGER).await?).await?;
        }
        Ok(())
    }

    async fn nothing_passes_without_the_nodes_rules(&self) -> Result<()> {
        let cluster = self.cluster;
        cluster.step("Without its rules on the Nodes, no request or health check passes");
        let workers = nodes::names(cluster, nodes::WORKERS).await?;
        let is_victim = |service: &str| !service.ends_with("local");
        let all = self.balancers.iter().zip(&self.clients);
        let (victims, others): (Vec<_>, Vec<_>) = all.partition(|(it, _)| is_victim(it.service));
        // A check for drift may put the rules back at any time.
        wait("the load balancers to be cut off", async || {
            for (balancer, _) in &victims {
                revoke_node_rules(cluster, balancer).await?;
            }
            for (balancer, client) in &victims {
                ensure_shut(client).await?;
                let targets = balancer.targets(cluster).await?;
                let failing = workers.iter().all(|node| targets[node] == "unhealthy");
                ensure!(failing, "{} has {targets:?}", balancer.service);
            }
            Ok(())
        })
        .await?;
        for (_, client) in others {
            client.get("/hostname").await?;
        }
        Ok(())
    }
}

async fn ensure_shut(client: &Client) -> Result<()> {
    let requests = (0..6).map(async |_| {
        let answer = client.get("/hostname").await;
        ensure!(answer.is_err(), "{} said {answer:?}", client.service);
        Ok(())
    });
    try_join_all(requests).await.map(drop)
}

/// Their descriptions hold its name, or else the name of the group that they admit does.
async fn revoke_node_rules(cluster: &Cluster, balancer: &Balancer) -> Result<()> {
    let service = cluster.services().get(balancer.service).await?;
    let name = service.load_balancer_name();
    for rule in cluster.cloud("rules").await? {
        if rule[0] == NODE_GROUP && rule[4..].concat().contains(&name) {
            let command = format!("revoke {}", rule[..4].join(" "));
            cluster.cloud(&command).await?;
        }
    }
    Ok(())
}

/// busybox has no server for UDP, but a Pod's kernel counts what comes for a closed port.
async fn datagrams_arrive(cluster: &Cluster) -> Result<()> {
    cluster.step("A datagram from the VPC reaches a Pod");
    let balancer = Balancer::wait_for(cluster, "datagrams").await?;
    let listeners = cluster.cloud("load-balancers").await?;
    let listener = listeners.iter().find(|row| row[0] == balancer.hostname);
    let address = &listener.context("no listener")?[2];
    let workers = nodes::names(cluster, nodes::WORKERS).await?;
    balancer.wait_until(cluster, &workers, "healthy").await?;
    let pod = pod_on(cluster, &workers[0]).await?;
    let arrived = async || {
        let count = "/^Udp: [0-9]/ { print $3 }";
        let args = ["exec", &pod, "--", "awk", count, "/proc/net/snmp"];
        anyhow::Ok(cluster.run("kubectl", args).await?.trim().parse::<u32>()?)
    };
    ensure!(arrived().await? == 0);
    let sender = &nodes::names(cluster, nodes::CONTROL_PLANES).await?[0];
    for _ in &workers {
        let send = format!("bash -c 'echo >/dev/udp/{address}/9'");
        cluster.on(sender, &send).await?;
    }
    let count = arrived().await?;
    ensure!(count == 1, "{count} arrived, with one sent for each Node");
    Ok(())
}

/// The name of the Node's web Pod, once it is ready.
async fn pod_on(cluster: &Cluster, node: &str) -> Result<String> {
    let there = ListParams::default().fields(&format!("spec.nodeName={node}"));
    wait(&format!("a ready Pod on {node}"), async || {
        let pods = cluster.pods("default").list(&there).await?;
        let pod = pods.iter().find(|pod| is_ready(pod));
        Ok(pod.context("there is none")?.name_any())
    })
    .await
}

/// The counts of the writes to load balancers and rules, but for those that add a target.
async fn unrelated_writes(cluster: &Cluster) -> Result<BTreeSet<Vec<String>>> {
    let calls = cluster.cloud("calls").await?.into_iter();
    let writes = calls.filter(|row| {
        let has = |word| row[0].contains(word);
        (has("elb") || has("SecurityGroup")) && !has("Describe") && !has(":Register")
    });
    Ok(writes.collect())
}
