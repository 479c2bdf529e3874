//! Looks up what the controllers would know of some Nodes, and has each of them explain itself.

use std::{collections::HashMap, env, sync::Arc, time::SystemTime};

use bulkhead_client::{Client, Error, Lookup};
use bulkhead_decisions::{
    explain::{ControllerView, Survey},
    facts::Observed,
    flags::Flags,
    model::Node,
};
use bulkhead_proto::v1::{Access, BatchGetInstancesRequest, Permission, SyncRoutesResponse};
use serde_json::Value;
use tonic::Status;

use crate::{
    cluster::KubeArgs,
    failure::{Exit, Failure},
    output::note,
};

/// The chart sets it in the controller's container, as a JSON array.
const FLAGS_VARIABLE: &str = "BULKHEAD_CONTROLLER_FLAGS";

#[derive(Debug, clap::Args)]
pub struct ClusterArgs {
    #[command(flatten)]
    pub kube: KubeArgs,

    /// The flags that controller-svc runs with. By default, the JSON array in BULKHEAD_CONTROLLER_FLAGS
    #[arg(last = true)]
    controller_flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The provider's inventory answers where it can.
    Quick,
    /// Each instance is read afresh, and permissions are tried if a route is missing.
    Thorough,
}

pub struct Examined {
    pub node: Arc<Node>,
    pub lookup: Lookup,
    pub views: Vec<ControllerView>,
}

impl ClusterArgs {
    pub fn controller_flags(&self) -> Result<Flags, Failure> {
        let not_a_list = |_| {
            let message = format!("{FLAGS_VARIABLE} is not a JSON array of strings");
            Failure::new(Exit::Usage, message)
        };
        let flags = match env::var(FLAGS_VARIABLE) {
            Ok(json) if self.controller_flags.is_empty() => {
                serde_json::from_str(&json).map_err(not_a_list)?
            }
            _ => self.controller_flags.clone(),
        };
        Flags::from_arguments(flags.iter().map(String::as_str)).map_err(|error| {
            let message = format!("{error:#}");
            let first_line = message.lines().next().unwrap_or_default();
            Failure::new(Exit::Usage, first_line.trim_start_matches("error: "))
        })
    }
}

/// Leaves out the Foreign Nodes, which the provider must not be asked about.
pub async fn examine(
    provider: &Client,
    survey: &Survey,
    nodes: &[Arc<Node>],
    events: &[Value],
    depth: Depth,
) -> Vec<Examined> {
    let asked = nodes
        .iter()
        .filter_map(|node| Some((node.clone(), Survey::query(node)?)));
    let (nodes, queries): (Vec<_>, Vec<_>) = asked.unzip();
    let request = BatchGetInstancesRequest {
        queries,
        max_age: (depth == Depth::Thorough).then(Default::default),
        ..Default::default()
    };
    let lookups = provider.batch_get_instances(request).await;
    let routes = check_routes(provider, survey, &nodes).await;
    let is_due =
        |result: &SyncRoutesResponse| !result.changes.is_empty() || result.forwarding_enabled;
    let route_denial = match &routes {
        Some(Ok(results)) if depth == Depth::Thorough && results.values().flatten().any(is_due) => {
            route_denial(provider).await
        }
        _ => None,
    };
    let (mut events, now) = (
        by_uid(events),
        SystemTime::now().try_into().unwrap_or_default(),
    );
    let examined = nodes.into_iter().zip(lookups).map(|(node, lookup)| {
        let observed = Observed {
            age: node.age(now),
            events: events.remove(&*node.uid).unwrap_or_default(),
            routes: routes.as_ref().map(|routes| results_of(&node, routes)),
            route_denial: route_denial.clone(),
        };
        let views = survey.explain(&node, lookup.clone().into(), &observed);
        Examined {
            node,
            lookup,
            views,
        }
    });
    examined.collect()
}

/// Events only add causes, and the chart's dry run may not list them.
pub fn if_readable(events: anyhow::Result<Vec<Value>>) -> Vec<Value> {
    events.unwrap_or_else(|error| {
        note(format!("warning: {error}"));
        Vec::new()
    })
}

pub fn last_seen(event: &Value) -> Option<&str> {
    let times = [
        "/series/lastObservedTime",
        "/lastTimestamp",
        "/metadata/creationTimestamp",
    ];
    times.iter().find_map(|at| event.pointer(at)?.as_str())
}

/// The reason and message of each Event, oldest first. An earlier Node's of the same name stay apart.
fn by_uid(events: &[Value]) -> HashMap<&str, Vec<(String, String)>> {
    let mut events = Vec::from_iter(events);
    events.sort_by_key(|event| last_seen(event));
    let mut by_uid = HashMap::<_, Vec<_>>::new();
    for event in events {
        let text = |at| {
            event
                .pointer(at)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let said = (text("/reason").into(), text("/message").into());
        by_uid
            .entry(text("/involvedObject/uid"))
            .or_default()
            .push(said);
    }
    by_uid
}

/// By providerID.
type RouteResults = Result<HashMap<String, Vec<SyncRoutesResponse>>, Error>;

/// `None` if no route is wanted, or only a writer could ask.
async fn check_routes(
    provider: &Client,
    survey: &Survey,
    nodes: &[Arc<Node>],
) -> Option<RouteResults> {
    let may_ask = survey.cloud.as_ref()?.identity.access() == Access::Writer;
    let request = survey.route_check(nodes).filter(|_| may_ask)?;
    let all = async {
        let (mut results, mut all) = (
            provider.sync_routes(request).await?,
            HashMap::<_, Vec<_>>::new(),
        );
        while let Some(result) = results.next().await? {
            all.entry(result.provider_id.clone())
                .or_default()
                .push(result);
        }
        Ok(all)
    };
    Some(all.await)
}

fn results_of(node: &Node, all: &RouteResults) -> Result<Vec<SyncRoutesResponse>, Status> {
    let all = all.as_ref().map_err(|error| Status::from(error.clone()))?;
    let of_instance = node.provider_id.as_ref().and_then(|id| all.get(id));
    let own =
        (of_instance.into_iter().flatten()).filter(|it| node.pod_cidrs.contains(&it.destination));
    Ok(own.cloned().collect())
}

async fn route_denial(provider: &Client) -> Option<String> {
    let checks = provider.check_permissions().await.ok()?.checks;
    let denied = checks
        .iter()
        .find(|it| it.needed_for == "routes" && it.permission() == Permission::Denied)?;
    Some(format!(
        "the cloud denies {}, which routes need; {}",
        denied.action, denied.fix
    ))
}
