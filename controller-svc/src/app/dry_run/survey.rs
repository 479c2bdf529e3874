//! Gathers all that the report is made of, once the controllers have come to rest.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use bulkhead_client::Client;
use bulkhead_decisions::{
    controllers::route::Routes,
    flags::Flags,
    lineup::Lineup,
    model::{Class, Cloud, Networks, Node},
};
use bulkhead_proto::v1::{CheckPermissionsRequest, Instance, PermissionCheck};

use super::services::ServiceCoverage;
use crate::{app::service::Service, cluster::Record, context::View};

pub(super) struct Survey {
    pub cloud: Arc<Cloud>,
    /// In order of name.
    pub nodes: Vec<(Arc<Node>, Sight)>,
    pub duties: Vec<(&'static str, State)>,
    pub routes: Arc<Routes>,
    pub networks: Networks,
    /// `routes` has a scope, and no CNI runs the cluster's network.
    pub makes_routes: bool,
    pub record: Record,
    /// Set if `service` runs.
    pub services: Option<ServiceCoverage>,
    /// Why the provider has not listed the cluster's instances.
    pub unlisted: Option<String>,
    /// Empty if no duty that is on writes to the cloud.
    pub permissions: Result<Vec<PermissionCheck>, String>,
}

/// What is known of a Node's instance.
pub(super) enum Sight {
    Found(Arc<Instance>),
    /// Found by name outside the inventory, which only the Node's initialisation shows.
    Named,
    Missing,
    Unanswered(String),
}

pub(super) enum State {
    On,
    Off(String),
    /// The cloud lacks this capability.
    Unserved(&'static str),
}

impl Survey {
    pub async fn take(service: &Service, view: &View, record: Record) -> Self {
        let mut nodes = view.nodes.all();
        nodes.sort_by(|one, other| one.name.cmp(&other.name));
        let mut survey = Self::new(&service.flags, view.cloud.clone(), &nodes, record);
        for (node, sight) in &mut survey.nodes {
            if let Some(cause) = view.instances.why_unanswered(node) {
                *sight = Sight::Unanswered(cause);
            } else if let Some(instance) = (view.instances.of(node))
                .or_else(|| view.instances.reading(node)?.answer.instance().cloned())
            {
                *sight = Sight::Found(instance);
            }
        }
        let services = view.services.as_ref();
        survey.services = services.map(|it| ServiceCoverage::of(it, &survey.record));
        let provider = &service.peers.provider;
        if !view.instances.is_synced() {
            survey.unlisted = Some(why_unlisted(provider).await);
        }
        let writers = ["route", "tagging", "node-termination", "service"];
        if writers.iter().any(|duty| survey.is_on(duty)) {
            let request = CheckPermissionsRequest {
                load_balancers: survey.is_on("service"),
                ..CheckPermissionsRequest::default()
            };
            let checked = provider.check_permissions_with(request).await;
            survey.permissions = checked.map(|it| it.checks).map_err(|it| it.to_string());
        }
        name_present_targets(provider, &mut survey.record).await;
        survey
    }

    /// With nothing yet from the provider.
    pub fn new(flags: &Flags, cloud: Arc<Cloud>, nodes: &[Arc<Node>], record: Record) -> Self {
        let lineup = Lineup::new(flags);
        let routes = lineup.routes.clone();
        let networks = Networks::of(nodes.iter().map(Arc::as_ref));
        let cni = nodes.iter().find_map(|node| node.cni_reason());
        let no_routes = match cni.filter(|_| routes.leaves_all_to_a_cni(networks)) {
            _ if flags.route.configure_cloud_routes == Some(false) => {
                Some("--configure-cloud-routes is false".to_owned())
            }
            _ if routes.scope.is_empty() => Some("--cluster-cidr is not given".to_owned()),
            cni => cni.map(|reason| format!("a CNI runs the pod network ({reason})")),
        };
        let duties = lineup.all().map(|policy| {
            let name = policy.name();
            let idle =
                (no_routes.clone()).filter(|_| name == "route" && !routes.forwards_everywhere);
            let state = match (idle, cloud.lacks(policy.needs())) {
                _ if !flags.controllers.includes(name) => State::Off("not in --controllers".into()),
                (Some(why), _) => State::Off(why),
                (None, Some(capability)) => State::Unserved(capability),
                (None, None) => State::On,
            };
            (name, state)
        });
        let changes = record.changes.keys();
        let initialized = changes.filter(|proposal| proposal.controller == "cloud-node");
        let initialized = HashSet::<&str>::from_iter(initialized.map(|it| &*it.target));
        let sight = |node: &Node| match node.class {
            Class::Joining if initialized.contains(&*node.name) => Sight::Named,
            _ => Sight::Missing,
        };
        Self {
            nodes: nodes.iter().map(|it| (it.clone(), sight(it))).collect(),
            duties: duties.into(),
            makes_routes: no_routes.is_none() && flags.controllers.includes("route"),
            routes,
            networks,
            cloud,
            record,
            services: None,
            unlisted: None,
            permissions: Ok(Vec::new()),
        }
    }

    pub fn is_on(&self, duty: &str) -> bool {
        (self.duties.iter()).any(|(name, state)| *name == duty && matches!(state, State::On))
    }

    /// The Nodes whose instance was found, and is not ending.
    pub fn live_instances(&self) -> impl Iterator<Item = (&Arc<Node>, &Instance)> {
        self.nodes.iter().filter_map(|(node, sight)| match sight {
            Sight::Found(instance) if !instance.is_ending() => Some((node, &**instance)),
            _ => None,
        })
    }
}

async fn why_unlisted(provider: &Client) -> String {
    match provider.get_status().await {
        Ok(status) if status.listing_error.is_empty() => "no listing came in time".into(),
        Ok(status) => status.listing_error,
        Err(error) => error.to_string(),
    }
}

/// Says where each route leads that would be deleted or replaced. A sync's results do not.
async fn name_present_targets(provider: &Client, record: &mut Record) {
    if record.changes.values().all(|it| it.found_in.is_none()) {
        return;
    }
    let tables = provider.list_routes().await.map(|it| it.tables);
    let present = HashMap::<_, _>::from_iter(tables.iter().flatten().flat_map(|table| {
        (table.routes.iter()).map(move |route| ((&*table.id, &*route.destination), route))
    }));
    for details in record.changes.values_mut() {
        let Some(table) = &details.found_in else {
            continue;
        };
        let target = match present.get(&(table.as_str(), details.name.as_str())) {
            None => "its target could not be read".to_owned(),
            Some(route) => {
                let id = [&route.instance_id, &route.target];
                let id = id.into_iter().find(|id| !id.is_empty());
                let id = id.map_or("nothing", String::as_str);
                match route.blackhole {
                    true => format!("it is a blackhole, to {id}"),
                    false => format!("it leads to {id}"),
                }
            }
        };
        details.reason = format!("{}; {target}", details.reason);
    }
}
