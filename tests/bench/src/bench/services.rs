//! The scenarios about Services of type LoadBalancer, and the site that each contestant gets.

pub mod backends;
pub mod drift;
pub mod handover;
mod samples;
pub mod scale;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ec2::{Ec2, Instance, Quotas, Request};
use bulkhead_lab::{Launch, Service, ServiceExt, TestNode, TestService, eventually_within};
use k8s_openapi::api::core::v1::Service as ServiceObject;
use tokio::time::sleep;

use super::contestant::{Contestant, Heat};
use super::stage::{Stage, add_latency, start_replicas};

const CLIENT: &str = "203.0.113.9";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const PORTS: [u16; 2] = [80, 443];
const LONGEST_WAIT: Duration = Duration::from_mins(20);
/// Longer than any pause that a contestant makes in the middle of its work.
const QUIET: Duration = Duration::from_secs(3);
/// The time that the emptiest bucket of registrations needs to fill.
const REFILL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// Bulkhead is told that the account's buckets are huge. For building the scene.
    Lifted,
    Default,
}

/// An API server and an account with raised quotas. The account has no latency and no buckets
/// until [`Site::slow_down`].
struct Site<'a> {
    heat: &'a Heat<'a>,
    stage: Stage,
    ec2: Ec2,
    instances: Vec<Instance>,
    /// The Services that get a load balancer, as they were created.
    served: Vec<ServiceObject>,
    /// Lines of the cloud-config's `[Global]`.
    config: &'static str,
    controller_args: Vec<String>,
    /// The standbys last.
    running: Vec<Service>,
}

fn node(instance: &Instance) -> TestNode {
    TestNode::joined(instance).label(ZONE_LABEL, &instance.zone)
}

fn nlbs(count: usize) -> impl Iterator<Item = TestService> {
    (0..count).map(|n| TestService::nlb(&format!("nlb-{n}")).ports(&PORTS))
}

fn classics(count: usize) -> impl Iterator<Item = TestService> {
    (0..count).map(|n| TestService::classic(&format!("classic-{n}")).ports(&PORTS))
}

/// The inventory is refreshed whatever the Services do.
fn is_about_load_balancers(request: &Request) -> bool {
    request.action != "DescribeInstances"
}

impl<'a> Site<'a> {
    async fn new(heat: &'a Heat<'a>, nodes: usize) -> Result<Self> {
        let ec2 = Ec2::start()?;
        ec2.configure(|settings| {
            settings.throttling = false;
            settings.quotas = Quotas::unlimited();
        });
        let instances = ec2.launch_many(nodes);
        Ok(Self {
            heat,
            stage: Stage::with_nodes(instances.iter().map(node)).await?,
            ec2,
            instances,
            served: Vec::new(),
            config: "",
            controller_args: vec!["--controllers=service".into()],
            running: Vec::new(),
        })
    }

    async fn add(&mut self, services: impl IntoIterator<Item = TestService>) -> Result<()> {
        for service in services {
            let created = self.stage.cluster.create_service(service).await?;
            self.served.push(created);
        }
        Ok(())
    }

    /// The contestant builds the load balancers, starts again on its defaults, and falls quiet.
    /// From then on the account is slow, and its log holds only what follows.
    async fn prepare(&mut self, contestant: Contestant) -> Result<()> {
        self.run(contestant, Pace::Lifted).await?;
        if contestant == Contestant::Ours {
            self.run(contestant, Pace::Default).await?;
            sleep(REFILL).await;
        }
        self.slow_down();
        Ok(())
    }

    fn slow_down(&self) {
        add_latency(&self.ec2);
        self.ec2.configure(|settings| settings.throttling = true);
        self.ec2.clear_requests();
    }

    /// Starts the contestant in place of whoever runs, and waits until it has nothing left to do.
    async fn run(&mut self, contestant: Contestant, pace: Pace) -> Result<()> {
        self.start(contestant, pace).await?;
        self.wait("every load balancer", async || {
            self.all_ready(contestant).await
        })
        .await?;
        self.fall_quiet().await
    }

    async fn start(&mut self, contestant: Contestant, pace: Pace) -> Result<()> {
        self.stop().await?;
        let Self {
            stage, ec2, config, ..
        } = &*self;
        self.running = if contestant == Contestant::Ours {
            let provider = |launch: Launch| {
                let launch = launch.cloud_config(format!("[Global]\n{config}"));
                match pace {
                    Pace::Lifted => launch.with_elb_buckets_lifted(),
                    Pace::Default => launch,
                }
            };
            let controller = |launch: Launch| launch.args(&self.controller_args);
            start_replicas(stage, ec2, provider, controller).await?
        } else {
            let launch = self.heat.upstream.launch(stage, ec2, config)?;
            let only_services = ["--controllers=service", "--configure-cloud-routes=false"];
            vec![launch.args(only_services).spawn()?]
        };
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        while let Some(process) = self.running.pop() {
            process.terminate().await?;
        }
        Ok(())
    }

    async fn all_ready(&self, contestant: Contestant) -> Result<()> {
        let ready = if contestant == Contestant::Ours {
            let metrics = self.running[1].metrics().await?;
            metrics.sum("bulkhead_load_balancers", &[("state", "ready")]) as usize
        } else {
            self.running[0].log_lines("EnsuredLoadBalancer").len()
        };
        let wanted = self.served.len();
        ensure!(ready >= wanted, "{ready} of {wanted} are ready");
        Ok(())
    }

    async fn fall_quiet(&self) -> Result<()> {
        self.wait("the calls to end", async || {
            let before = self.ec2.count(is_about_load_balancers);
            sleep(QUIET).await;
            let more = self.ec2.count(is_about_load_balancers) - before;
            ensure!(more == 0, "{more} were made in {QUIET:?}");
            Ok(())
        })
        .await
    }

    /// It fails with the logs, and at once if a process has exited.
    async fn wait(&self, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let all_run = || self.running.iter().all(|process| process.is_running());
        let waited = eventually_within(LONGEST_WAIT, what, async || match all_run() {
            true => check().await.map(|()| true),
            false => Ok(false),
        });
        let outcome = waited.await.and_then(|held| {
            ensure!(held, "a process exited during the wait for {what}");
            Ok(())
        });
        outcome.with_context(|| {
            let leaders = self.running.iter().take(2);
            Vec::from_iter(leaders.map(|process| process.log_tail())).join("\n")
        })
    }

    /// How many backends the client cannot get to, of those that each port should have. It counts
    /// for Services whose ports are [`PORTS`].
    fn unreached(&self, instances: &[Instance]) -> usize {
        let mut missing = 0;
        for (service, port) in self
            .served
            .iter()
            .flat_map(|it| PORTS.map(|port| (it, port)))
        {
            let reached = self
                .ec2
                .reach(&service.load_balancer_name(), CLIENT, "TCP", port);
            let backends = instances
                .iter()
                .map(|it| (it.id.clone(), service.node_port(port)));
            missing += backends.filter(|it| !reached.contains(it)).count();
        }
        missing
    }

    /// When the last write that took effect arrived.
    fn last_write(&self) -> Result<Instant> {
        let requests = self.ec2.requests().into_iter();
        let writes = requests.filter(|it| it.is_write() && it.error_code().is_none());
        writes.map(|it| it.at).max().context("there was no write")
    }
}
