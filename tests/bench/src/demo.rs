//! The demo: Nodes join, get routes, stop and go, and Jaeger shows how.

mod cloud;

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin, stdout};
use std::time::Instant;

use anyhow::{Context, Result};
use bulkhead_lab::{
    Cluster, Jaeger, JaegerUi, Launch, NodeExt, NodeHistory, Port, Service, TestNode, Tool, Trace,
    until,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::progress::{create, follow, step};
use cloud::{Cloud, CloudKind, Machine};

const CLUSTER_CIDR: &str = "10.244.0.0/16";
const ROUTED_NODES: usize = 5;
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[derive(clap::Args)]
pub struct Options {
    /// Which cloud to simulate
    #[arg(long, default_value = "aws")]
    cloud: CloudKind,

    /// How many Nodes join [default: 1000 on aws, 10 on oci]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nodes: Option<u16>,

    /// How many simulated Nodes of no cloud stand beside them
    #[arg(long, value_name = "N", default_value = "1322")]
    foreign: u16,
}

struct Demo {
    controller: Service,
    provider: Service,
    history: NodeHistory,
    cloud: Box<dyn Cloud>,
    cluster: Cluster,
}

/// Jaeger, or while that is not installed, the port that it will take traces on.
enum Collector {
    Running(Box<Jaeger>),
    Awaited(Port),
}

impl Collector {
    async fn start() -> Result<Self> {
        Ok(match Tool::Jaeger.path() {
            Ok(_) => Self::Running(Box::new(Jaeger::start().await?)),
            Err(_) => Self::Awaited(Port::reserve()?),
        })
    }

    fn url(&self) -> String {
        match self {
            Self::Running(jaeger) => jaeger.otlp_grpc_url(),
            Self::Awaited(port) => format!("http://{port}"),
        }
    }

    async fn into_running(self) -> Result<Jaeger> {
        match self {
            Self::Running(jaeger) => Ok(*jaeger),
            Self::Awaited(port) => {
                tokio::task::spawn_blocking(|| Tool::Jaeger.ensure()).await??;
                Jaeger::start_on(port).await
            }
        }
    }
}

pub async fn run(options: Options) -> Result<()> {
    let nodes = options.nodes.unwrap_or(options.cloud.usual_nodes());
    let (nodes, foreign) = (usize::from(nodes), usize::from(options.foreign));
    step("Starting etcd, kube-apiserver and the simulated cloud");
    let (cluster, collector) = tokio::try_join!(Cluster::start(), Collector::start())?;
    let (traces_url, cloud) = (collector.url(), options.cloud.start()?);

    step(format!(
        "Registering {nodes} uninitialized Nodes and {foreign} foreign ones"
    ));
    let machines = Vec::from_iter((0..nodes).map(|_| cloud.launch()));
    create(
        &cluster,
        machines
            .iter()
            .map(Machine::node)
            .chain((0..foreign).map(TestNode::foreign)),
    )
    .await?;
    let history = cluster.record_nodes().await?;

    step("Starting provider-svc and controller-svc");
    let started = Instant::now();
    let provider = cloud.provider().traced_to(&traces_url).start().await?;
    let controller = Launch::controller(&cluster, &provider).traced_to(&traces_url);
    let controller = controller
        .arg(format!("--cluster-cidr={CLUSTER_CIDR}"))
        .start()
        .await?;
    let demo = Demo {
        controller,
        provider,
        history,
        cloud,
        cluster,
    };
    demo.follow("joined", nodes, NodeExt::has_joined).await?;
    println!(
        "\n{nodes} Nodes joined in {:.1} s.",
        started.elapsed().as_secs_f64()
    );
    demo.show_costs()?;
    show_node(&demo.cluster.node(&machines[0].name).await?);

    let routed = demo.route().await?;
    demo.stop_and_terminate(&routed).await?;

    // Last, so that a Jaeger which is still being built holds up nothing else.
    let jaeger = collector.into_running().await?;
    let ui = jaeger.ui().await?;
    demo.join_one_more(&jaeger, &ui).await?;
    demo.show_addresses(&ui);
    if stdin().is_terminal() && stdout().is_terminal() {
        println!("\nAll of it stays up until you press Ctrl-C.");
        tokio::signal::ctrl_c().await?;
    } else {
        println!("\nThis is no terminal, so all of it stops now, and the links with it.");
    }
    Ok(())
}

impl Demo {
    async fn follow(&self, what: &str, nodes: usize, condition: fn(&Node) -> bool) -> Result<()> {
        follow(what, nodes, &[&self.provider, &self.controller], || {
            self.history.count(condition)
        })
        .await
    }

    fn show_costs(&self) -> Result<()> {
        println!("  Cloud requests: {}", tally(self.cloud.calls()));
        let writes = self.cluster.writes()?;
        let foreign = writes
            .iter()
            .filter(|write| write.name.starts_with("kwok-"))
            .count();
        println!(
            "  API server writes: {}, of which {foreign} to foreign Nodes",
            writes.len()
        );
        Ok(())
    }

    /// Its instance is newer than the inventory, so its trace reaches all the way to the cloud.
    async fn join_one_more(&self, jaeger: &Jaeger, ui: &JaegerUi) -> Result<()> {
        let machine = self.cloud.launch();
        let node = self.cloud.node_to_look_up(&machine);
        self.cluster.create(node).await?;
        self.cluster.wait_joined(&machine.name).await?;
        let complete = |trace: &Trace| {
            let reaches_cloud = trace.has("provider-svc", self.cloud.read_action());
            let from_root = trace
                .spans
                .iter()
                .filter(|span| trace.parent(span).is_none())
                .count()
                == 1;
            reaches_cloud && from_root && trace.has("controller-svc", "cloud-node")
        };
        let tags = [("node", machine.name.as_str())];
        let trace = jaeger
            .wait_for_trace("controller-svc", &tags, complete)
            .await?;
        println!(
            "\nOne more Node joined. Its trace: {}",
            ui.link(&trace).await?
        );
        trace
            .outline()
            .lines()
            .for_each(|line| println!("  {line}"));
        Ok(())
    }

    async fn route(&self) -> Result<Vec<Machine>> {
        let machines = Vec::from_iter((0..ROUTED_NODES).map(|_| self.cloud.launch()));
        let nodes = machines
            .iter()
            .zip(0..)
            .map(|(machine, n)| machine.node().pod_cidr(pod_cidr(n)));
        self.cluster.create_all(nodes).await?;
        let has_network =
            |node: &Node| node.condition_status("NetworkUnavailable") == Some("False");
        self.follow("routed", ROUTED_NODES, has_network).await?;
        println!(
            "\n{ROUTED_NODES} Nodes with pod CIDRs joined, and NetworkUnavailable turned False:"
        );
        for (machine, n) in machines.iter().zip(0..) {
            let tables = self.cloud.tables_routing(&pod_cidr(n));
            println!(
                "  {} -> {}, in {tables} route tables",
                pod_cidr(n),
                machine.name
            );
        }
        Ok(machines)
    }

    async fn stop_and_terminate(&self, routed: &[Machine]) -> Result<()> {
        let (stopped, terminated) = (&routed[0], &routed[1]);
        self.cloud.stop(stopped);
        self.cloud.terminate(terminated);
        self.cluster.set_ready(&stopped.name, false).await?;
        self.cluster.set_ready(&terminated.name, false).await?;
        self.follow("tainted", 1, |node| node.has_taint(SHUTDOWN_TAINT))
            .await?;
        self.cluster.wait_deleted(&terminated.name).await?;
        until("its routes to go", || {
            self.cloud.tables_routing(&pod_cidr(1)) == 0
        })
        .await?;
        let event = self
            .cluster
            .wait_for_event(&terminated.name, "DeletingNode")
            .await?;
        let kept = self.cloud.tables_routing(&pod_cidr(0));
        println!("\nOne of their instances stopped, and one was terminated:");
        println!(
            "  {} has the shutdown taint, and keeps its {kept} routes.",
            stopped.name
        );
        println!("  {} and its routes are gone. Its Event:", terminated.name);
        println!("    {}", event.message.context("the Event has no message")?);
        Ok(())
    }

    fn show_addresses(&self, ui: &JaegerUi) {
        let kubeconfig = self.cluster.admin().kubeconfig().display();
        let bulkheadctl = bulkhead_lab::binary("bulkheadctl").unwrap_or("bulkheadctl".into());
        println!("\nLook around:");
        println!("  kubectl --kubeconfig {kubeconfig} get nodes");
        println!(
            "  {} --provider-endpoint {} status",
            bulkheadctl.display(),
            self.provider.endpoint()
        );
        println!("  Jaeger:      {}", ui.url());
        for (name, service) in [
            ("Provider:  ", &self.provider),
            ("Controller:", &self.controller),
        ] {
            let (admin, log) = (service.admin_address(), service.log_path());
            println!("  {name}  http://{admin}/metrics, log in {}", log.display());
        }
    }
}

fn pod_cidr(number: usize) -> String {
    format!("10.244.{number}.0/24")
}

fn tally(calls: BTreeMap<String, usize>) -> String {
    let each = Vec::from_iter(
        calls
            .iter()
            .map(|(action, count)| format!("{count} {action}")),
    );
    format!("{} ({})", calls.values().sum::<usize>(), each.join(", "))
}

fn show_node(node: &Node) {
    println!("\nNode {}", node.name_any());
    println!("  providerID: {}", node.provider_id().unwrap_or_default());
    println!("  taints: {:?}", node.taint_keys());
    node.addresses()
        .iter()
        .for_each(|(kind, address)| println!("  {kind}: {address}"));
    node.labels()
        .iter()
        .for_each(|(key, value)| println!("  {key}={value}"));
}
