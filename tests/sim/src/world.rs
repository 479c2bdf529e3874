//! All that is outside the services, with the checker and the trace. It changes one step at a time.

use std::{collections::HashMap, fmt::Display, sync::Arc, time::Duration};

use bulkhead_proto::v1::InstanceState;
use bulkhead_provider_core::cloud::routing::RouteTarget;
use bulkhead_soak::checker::{self, Checker, Fact, Seen, Settings, Tables};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::Value;
use tokio::{io::DuplexStream, sync::Notify, sync::mpsc::UnboundedSender};

use crate::{
    clock,
    cloud::{Cloud, TABLES},
    cluster::Cluster,
    process::Process,
    random::{chance, millis, one_of},
    service_rules::{self, ServiceRules},
};

pub(crate) struct World {
    pub settings: Settings,
    /// The most Nodes or instances in a page.
    pub page_size: usize,
    state: Mutex<State>,
    changed: Notify,
}

pub(crate) struct State {
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub checker: Checker,
    pub service_rules: ServiceRules,
    pub trace: Vec<String>,
    pub replicas: [Replica; 2],
    /// The replica that wrote the Lease last.
    pub leader: usize,
    /// How many writes to Nodes, Services and the cloud have arrived.
    pub writes: u64,
    /// How many of those delete a Node, a route or a part of a load balancer, or terminate an instance.
    pub removals: u64,
    pub api_network: Network,
    pub cloud_network: Network,
    /// How many of the cluster's changes the checker has seen.
    checked: usize,
}

/// A controller, its own provider, and how the API server treats it.
#[derive(Default)]
pub(crate) struct Replica {
    pub controller: Arc<Process>,
    pub provider: Arc<Process>,
    pub listener: Option<UnboundedSender<DuplexStream>>,
    pub link: Link,
    /// How late its watches show each change.
    pub watch_lag: Duration,
    /// Its watches cannot go on from a version before this.
    pub oldest_version: u64,
    /// How much longer each page of a listing takes.
    pub list_delay: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Link {
    #[default]
    Up,
    Refused,
    Silent,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Network {
    pub slow: bool,
    /// The share of requests that are turned away.
    pub refused: f64,
    /// The share that take effect, and get no answer.
    pub unanswered: f64,
}

/// What will become of one request.
pub(crate) struct Passage {
    pub there: Duration,
    pub back: Duration,
    pub is_refused: bool,
    pub is_unanswered: bool,
}

impl Network {
    pub fn passage(self) -> Passage {
        let longest = if self.slow { 1500 } else { 30 };
        Passage {
            there: millis(1, longest),
            back: millis(1, longest),
            is_refused: chance(self.refused),
            is_unanswered: chance(self.unanswered),
        }
    }
}

impl World {
    pub fn new() -> Arc<Self> {
        let settings = Settings {
            grace: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            replicas: 3,
            // A small share of the budget gives a dozen Nodes the queues of hundreds.
            share: one_of(&[0.5, 0.2, 0.1]),
        };
        let cloud = Cloud::new();
        let tables = Tables {
            ours: TABLES.map(String::from).into(),
            foreign: TABLES.map(|id| (id.into(), cloud.routes(id))).into(),
        };
        Arc::new(Self {
            settings,
            page_size: one_of(&[3, 1000]),
            state: Mutex::new(State {
                cluster: Cluster::default(),
                cloud,
                checker: Checker::new(settings, tables),
                service_rules: ServiceRules::default(),
                trace: Vec::new(),
                replicas: Default::default(),
                leader: 0,
                writes: 0,
                removals: 0,
                api_network: Network::default(),
                cloud_network: Network::default(),
                checked: 0,
            }),
            changed: Notify::new(),
        })
    }

    /// For reading, and for what nobody waits on.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes a change, and has it judged before anything else can happen.
    pub fn step<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state();
        let result = change(state);
        state.check();
        self.changed.notify_waiters();
        result
    }

    pub async fn next_step(&self) {
        self.changed.notified().await;
    }

    pub async fn until(&self, holds: impl Fn(&State) -> bool) {
        while !holds(&self.state()) {
            self.next_step().await;
        }
    }
}

impl State {
    pub fn note(&mut self, line: impl Display) {
        let at = clock::elapsed().as_secs_f64();
        self.trace.push(format!("{at:8.3} {line}"));
    }

    /// Notes it, and counts it for the report.
    pub fn count(&mut self, what: String, detail: impl Display) {
        self.note(format_args!("{what} {detail}"));
        self.checker.count(what);
    }

    pub fn record(&mut self, id: &str, fact: Fact) {
        self.note(format_args!("{id}: {fact:?}"));
        self.checker.record(id, fact, clock::elapsed());
    }

    /// Points the route at an instance, or removes it.
    pub fn set_route(&mut self, table: &str, cidr: IpNet, instance_id: Option<&str>) {
        let routes = self.cloud.tables.get_mut(table).expect("a known table");
        routes.edit(|routes| {
            routes.remove(&cidr);
            routes.extend(instance_id.map(|id| (cidr, RouteTarget::Instance(id.into()))));
        });
        (self.checker).see_table(table, &self.cloud.routes(table), clock::elapsed());
    }

    /// How the cluster and the cloud differ from what they should come to.
    pub fn unsettled(&self) -> Vec<String> {
        let nodes = Vec::from_iter(self.cluster.nodes.values().map(|node| typed(node)));
        let instances = self.cloud.instances.iter().map(|(id, versions)| {
            let instance = versions.latest();
            let state = checker::InstanceState {
                running: instance.state() == InstanceState::Running,
                forwards: instance.interfaces.iter().all(|one| one.forwarding),
                tags: instance.tags.clone().into_iter().collect(),
            };
            (id.clone(), state)
        });
        let instances = HashMap::from_iter(instances);
        let mut faults =
            (self.checker).unsettled(&nodes, &instances, |table| self.cloud.routes(table));
        faults.extend(service_rules::unsettled(&self.cluster, &self.cloud));
        faults
    }

    fn check(&mut self) {
        while let Some(change) = self.cluster.changes.get(self.checked) {
            let (kind, object) = (change.kind, change.object.clone());
            let seen = match kind {
                "DELETED" => Seen::Removed,
                _ => Seen::Changed,
            };
            self.note(format_args!("{kind} {object}"));
            if object["kind"] == "Service" {
                self.service_rules.see_service(&object, kind == "DELETED");
            } else {
                self.service_rules.see_node(&object, kind == "DELETED");
                self.checker
                    .see_node(&typed(&object), seen, clock::elapsed());
            }
            self.checked += 1;
        }
        service_rules::check_for_leaks(&self.cluster, &self.cloud, &mut self.checker);
        for line in self.checker.take_news() {
            self.note(line);
        }
    }
}

fn typed(node: &Value) -> Node {
    Node::deserialize(node).expect("a valid Node")
}
