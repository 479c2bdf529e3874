//! One spell of leadership: the controllers, and everything that only a leader keeps.

use std::{sync::Arc, time::Duration};

use bulkhead_client::Client;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::{Change, Context, Runner, queue::Queue, worker::Worker};
use crate::{
    connection::Connection,
    gateway::{Fence, Gateway, Pace},
    instances::Instances,
    metrics::Metrics,
    node::{Cloud, Node, store::Nodes},
    service::Service,
};

/// What the controllers of one term share.
pub(crate) struct Term {
    pub nodes: Arc<Nodes>,
    pub instances: Arc<Instances>,
    /// For reads. Writes go through [`Context::write_cloud`].
    pub provider: Client,
    pub gateway: Gateway,
    pub metrics: Arc<Metrics>,
    pub api_server: Arc<Connection>,
    pub provider_connection: Arc<Connection>,
    pub(super) first_cloud: Arc<Cloud>,
    pub(super) over: CancellationToken,
}

/// The controllers at work. Dropping it stops them at once.
pub(crate) struct Running {
    term: Arc<Term>,
    workers: Arc<[Arc<Worker>]>,
    _peers: Arc<Vec<(Context, Runner)>>,
    _tasks: JoinSet<()>,
}

impl Running {
    /// Waits for a provider's naming, without which no Node can be judged.
    pub async fn start(service: &Service, fence: Fence) -> Self {
        loop {
            match service.nodes.cloud() {
                Some(cloud) => return Self::spawn(service, cloud, fence),
                None => service.provider_connection.until_up().await,
            }
        }
    }

    fn spawn(service: &Service, cloud: Arc<Cloud>, fence: Fence) -> Self {
        service.metrics.leader.set(1);
        let mut tasks = JoinSet::new();
        let (announce, changes) = mpsc::unbounded_channel();
        service.nodes.subscribe(announce.clone());
        let term = Arc::new(Term {
            nodes: service.nodes.clone(),
            instances: Instances::start(service, announce, &mut tasks),
            provider: service.provider.clone(),
            gateway: Gateway::new(service, fence),
            metrics: service.metrics.clone(),
            api_server: service.api_server.clone(),
            provider_connection: service.provider_connection.clone(),
            first_cloud: cloud,
            over: CancellationToken::new(),
        });
        let peers = Arc::new_cyclic(|peers| {
            let able = service.controllers.iter();
            let able = able.filter(|(name, runner)| is_able(name, runner, &term.first_cloud));
            let with_context = able.map(|(controller, runner)| {
                let cx = Context {
                    controller,
                    pace: Arc::new(Pace::new(&service.flags)),
                    term: term.clone(),
                    queue: Arc::new(Queue::new(term.metrics.add_controller(controller))),
                    peers: peers.clone(),
                };
                (cx, runner.clone())
            });
            with_context.collect::<Vec<_>>()
        });
        let names: Vec<_> = peers.iter().map(|(cx, _)| cx.controller).collect();
        info!(controllers = names.join(","), "running");

        let new_worker = |(cx, runner)| Arc::new(Worker::new(cx, runner));
        let workers: Arc<[_]> = peers.iter().cloned().map(new_worker).collect();
        for worker in workers.iter() {
            tasks.spawn(worker.clone().run());
        }
        tasks.spawn(dispatch(term.clone(), workers.clone(), changes));
        for connection in [&term.api_server, &term.provider_connection] {
            let (connection, nodes) = (connection.clone(), term.nodes.clone());
            tasks.spawn(wake_on_reconnect(connection, nodes, workers.clone()));
        }
        Self {
            term,
            workers,
            _peers: peers,
            _tasks: tasks,
        }
    }

    /// Lets the writes that are under way finish, and starts no others.
    pub async fn finish(self, within: Duration) {
        let _ = tokio::time::timeout(within, self.term.gateway.drain()).await;
    }

    /// Ends once every Node has been looked at, and returns how many jobs still fail.
    pub async fn settled(&self) -> usize {
        let queues = || self.workers.iter().map(|worker| &worker.cx.queue);
        // A change may be on its way from one part to another, so once is not enough.
        let mut quiet_checks = 0;
        while quiet_checks < 3 {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let quiet = self.term.nodes.is_synced()
                && self.term.instances.is_settled()
                && queues().all(|queue| queue.is_idle());
            quiet_checks = if quiet { quiet_checks + 1 } else { 0 };
        }
        queues().map(|queue| queue.failing()).sum::<usize>() + self.term.instances.unknowns()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.term.over.cancel();
        self.term.metrics.leader.set(0);
    }
}

fn is_able(controller: &str, runner: &Runner, cloud: &Cloud) -> bool {
    let lacking = runner.needs().filter(|needed| !cloud.can(*needed));
    if let Some(capability) = lacking.map(|lacking| lacking.as_str_name()) {
        error!(
            controller,
            capability, "not running a controller that this cloud cannot serve"
        );
    }
    lacking.is_none()
}

/// Never waits for a controller, so a slow one holds up no other.
async fn dispatch(
    term: Arc<Term>,
    workers: Arc<[Arc<Worker>]>,
    mut changes: UnboundedReceiver<Change>,
) {
    let wake = |names: Vec<Arc<str>>| {
        for name in names {
            workers.iter().for_each(|one| one.wake_node(&name, None));
        }
    };
    while let Some(change) = changes.recv().await {
        match change {
            Change::Node { old, new } => {
                let (old, new) = (old.as_ref(), new.as_ref());
                let [before, after] = [old, new].map(|node| node?.instance_id());
                for id in [before, after].into_iter().flatten() {
                    if before != after {
                        wake(rivals(&term.nodes, id, new.or(old)));
                    }
                }
                if let (Some(deleted), None) = (old, new) {
                    term.instances.forget(deleted);
                }
                workers.iter().for_each(|one| one.node_changed(old, new));
            }
            Change::Instance { old, new } => {
                let (old, new) = (old.as_deref(), new.as_deref());
                let Some(instance) = new.or(old) else {
                    continue;
                };
                let claimants = term.nodes.claimants(&instance.id);
                for worker in workers.iter().filter(|_| !claimants.is_empty()) {
                    worker.claimed_instance_changed(old, new);
                }
                wake(claimants);
                for version in old.into_iter().chain(new) {
                    wake(term.nodes.namesakes(version));
                }
            }
            Change::Answered {
                node,
                controller,
                batch,
            } => {
                if let Some(asker) = workers.iter().find(|one| one.cx.controller == controller) {
                    asker.wake_node(&node, Some(batch));
                }
            }
        }
    }
}

fn rivals(nodes: &Nodes, instance_id: &str, of: Option<&Arc<Node>>) -> Vec<Arc<str>> {
    let mut claimants = nodes.claimants(instance_id);
    claimants.retain(|name| of.is_none_or(|node| node.name != *name));
    claimants
}

async fn wake_on_reconnect(
    connection: Arc<Connection>,
    nodes: Arc<Nodes>,
    workers: Arc<[Arc<Worker>]>,
) {
    loop {
        connection.until_down().await;
        connection.until_up().await;
        let all = nodes.all();
        workers.iter().for_each(|worker| worker.wake_all(&all));
    }
}
