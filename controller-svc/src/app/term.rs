//! One spell of work: the controllers, and everything that only a leader keeps.

use std::{sync::Arc, time::Duration};

use bulkhead_decisions::model::{Cloud, Node};
use bulkhead_proto::v1::Capability;
use bulkhead_service_kit::shutdown::first_death;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver},
    task::JoinSet,
    time::timeout,
};
use tracing::{error, info};

use super::{foreign, service::Service};
use crate::{
    change::{Change, Subscriber},
    cloud::{self, AbsenceTracker, Instances, Planner},
    cluster::{Authority, Reader, ServiceWatch, Services, WritePath},
    connection::Connection,
    context::{Departures, Running, View},
    controllers::Enabled,
    pace::Pace,
};

/// Short enough for a standby to lead within five seconds of a SIGTERM.
const FINISH_WRITES_WITHIN: Duration = Duration::from_secs(2);

/// The controllers at work. Dropping it stops them at once.
pub(super) struct Term {
    view: Arc<View>,
    write_path: Arc<WritePath>,
    controllers: Arc<[Arc<dyn Running>]>,
    tasks: JoinSet<()>,
    leader: Gauge,
}

impl Term {
    /// Waits for both peers: without a provider's naming, no Node can be judged.
    pub async fn start(service: &Service, authority: &Arc<Authority>) -> Self {
        service.api_server.until_up().await;
        loop {
            if let Some(cloud) = service.nodes.cloud.until(Option::is_some).await {
                return Self::spawn(service, authority, cloud);
            }
        }
    }

    fn spawn(service: &Service, authority: &Arc<Authority>, cloud: Arc<Cloud>) -> Self {
        let (flags, nodes, metrics) = (&service.flags, &service.nodes, &service.metrics);
        let (provider, clock) = (service.peers.provider.clone(), service.peers.clock);
        let (subscriber, changes) = mpsc::unbounded_channel();
        nodes.subscribe(subscriber.clone());
        let _ = subscriber.send(Change::Resumed { listed: true });
        let (period, grace) = (flags.node_monitor_period, flags.missing_instance_grace);
        let planner = Planner::new(provider.clone());
        let instances = Instances::new(
            provider,
            cloud.clone(),
            nodes.clone(),
            period,
            clock,
            subscriber.clone(),
        );

        let mut able = Vec::from_iter(&service.controllers);
        able.retain(|one| is_able(one, &cloud));
        let mut needs = able.iter().filter_map(|one| one.policy.needs());
        let services = (needs.any(|it| it == Capability::LoadBalancers))
            .then(|| Services::new(cloud.clone(), subscriber.clone()));
        let view = Arc::new(View {
            nodes: nodes.clone(),
            services: services.clone(),
            departures: Departures::default(),
            planner,
            reader: Reader::new(service.requests.clone()),
            absences: AbsenceTracker::new(instances.clone(), cloud.clone(), period, grace),
            instances: instances.clone(),
            running: able.iter().map(|one| one.policy.clone()).collect(),
            cloud,
            clock,
        });
        let write_path = WritePath::new(
            service.requests.clone(),
            nodes.clone(),
            services.clone(),
            authority.clone(),
            metrics.clone(),
            service.report.clone(),
        );
        let controllers = Arc::<[_]>::from_iter(able.iter().map(|one| {
            let pace = Pace::new(flags.kube_api_qps, flags.kube_api_burst);
            let writer = write_path.writer(one.policy.name(), pace);
            (one.start)(view.clone(), writer, metrics.clone())
        }));
        let on = able.iter().filter(|one| !one.policy.is_switched_off());
        let names = Vec::from_iter(on.map(|one| one.policy.name()));
        info!(controllers = names.join(","), "running");
        metrics.leader.set(1);

        let mut tasks = JoinSet::new();
        tasks.spawn(dispatch(
            view.clone(),
            write_path.clone(),
            controllers.clone(),
            changes,
        ));
        tasks.spawn(announce_returns(service.provider.clone(), subscriber));
        tasks.spawn(cloud::follow_inventory(instances.clone()));
        let frequency = flags.node_status_update_frequency;
        tasks.spawn(cloud::refresh_every(frequency, instances.clone()));
        tasks.spawn(cloud::keep_rechecking(instances));
        let pace = Pace::new(flags.kube_api_qps, flags.kube_api_burst);
        let writer = write_path.writer("cloud-node", pace);
        tasks.spawn(foreign::keep_telling(
            nodes.clone(),
            view.cloud.clone(),
            writer,
        ));
        if let Some(services) = services {
            let (api, nodes) = (service.requests.clone(), nodes.clone());
            tasks.spawn(
                ServiceWatch {
                    api,
                    nodes,
                    services,
                }
                .run(),
            );
        }
        for controller in controllers.iter() {
            tasks.spawn(controller.clone().run());
        }
        Self {
            view,
            write_path,
            controllers,
            tasks,
            leader: metrics.leader.clone(),
        }
    }

    /// Ends when the provider's identity is no longer this term's, or with the death of a task.
    pub async fn until_outlived(&mut self) -> anyhow::Result<()> {
        let is_new = |cloud: &Arc<Cloud>| !Arc::ptr_eq(cloud, &self.view.cloud);
        tokio::select! {
            biased;
            died = first_death(&mut self.tasks) => Err(died),
            _ = self.view.nodes.cloud.until(|now| now.as_ref().is_some_and(is_new)) => Ok(()),
        }
    }

    /// Lets the writes that are under way finish, and starts no others.
    pub async fn finish(self) {
        self.write_path.finish(FINISH_WRITES_WITHIN).await;
    }

    /// Ends once every Node and Service has been looked at, and gives what the controllers saw.
    pub async fn settled(mut self) -> anyhow::Result<Arc<View>> {
        // A change may be on its way from one part to another, so once is not enough.
        let mut quiet_checks = 0;
        loop {
            let death = first_death(&mut self.tasks);
            if let Ok(died) = timeout(Duration::from_millis(200), death).await {
                return Err(died);
            }
            let is_quiet = self.controllers.iter().all(|one| one.is_idle())
                && self.view.nodes.current().is_some()
                && (self.view.services.iter()).all(|it| it.is_current() || it.failure().is_some())
                && self.view.instances.is_settled();
            quiet_checks = if is_quiet { quiet_checks + 1 } else { 0 };
            if quiet_checks == 3 {
                return Ok(self.view.clone());
            }
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.leader.set(0);
    }
}

fn is_able(enabled: &Enabled, cloud: &Cloud) -> bool {
    let (controller, lacking) = (enabled.policy.name(), cloud.lacks(enabled.policy.needs()));
    if let Some(capability) = lacking {
        error!(
            controller,
            capability, "not running a controller that this cloud cannot serve"
        );
    }
    lacking.is_none()
}

/// Never waits for a controller, so a slow one holds up no other.
async fn dispatch(
    view: Arc<View>,
    write_path: Arc<WritePath>,
    controllers: Arc<[Arc<dyn Running>]>,
    mut changes: UnboundedReceiver<Change>,
) {
    let tell = |change: &Change| controllers.iter().for_each(|one| one.notice(change));
    while let Some(change) = changes.recv().await {
        match &change {
            Change::Node { old, new } => {
                let claim = |node: &Option<Arc<Node>>| node.as_ref().map(|node| node.claim.clone());
                if claim(old) != claim(new) {
                    let rivals = old
                        .iter()
                        .chain(new)
                        .flat_map(|node| other_claimants(&view, node));
                    rivals.for_each(|name| tell(&Change::Around(name)));
                }
                if let (Some(deleted), None) = (old, new) {
                    view.instances.forget(deleted);
                    view.absences.forget(deleted);
                    write_path.forget(deleted);
                }
            }
            Change::Instance { old, new } => {
                let versions = old.iter().chain(new);
                let claimants = Vec::from_iter(versions.flat_map(|one| view.nodes.rivals(one, "")));
                for node in &claimants {
                    tell(&Change::Around(node.name.clone()));
                }
                if !claimants.iter().any(|node| node.by_provider_id) {
                    continue;
                }
            }
            Change::Resumed { listed: true } => view.absences.forget_all(),
            Change::Resumed { .. }
            | Change::Around(_)
            | Change::Answered { .. }
            | Change::Service { .. }
            | Change::ServiceWatch => {}
        }
        tell(&change);
    }
}

/// The other Nodes whose providerID names this Node's instance.
fn other_claimants(view: &View, node: &Node) -> Vec<Arc<str>> {
    let by_name = || Some(view.instances.of(node)?.id[..].into());
    let id = node.claim.clone().or_else(by_name);
    let claimants = id.iter().flat_map(|id| view.nodes.claimants(id));
    claimants.filter(|name| *name != node.name).collect()
}

async fn announce_returns(provider: Arc<Connection>, subscriber: Subscriber) {
    loop {
        provider.until_down().await;
        provider.until_up().await;
        let _ = subscriber.send(Change::Resumed { listed: false });
    }
}
