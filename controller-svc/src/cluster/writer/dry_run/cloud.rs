//! Records what the provider says that a cloud write would do.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bulkhead_client::Error;
use bulkhead_decisions::{
    controllers::tagging::Tags,
    model::{Impact, Node},
};
use bulkhead_proto::v1::{RouteAction, RouteProblem, SyncRoutesResponse, WriteResult};
use tonic::Code;

use super::{Details, set_or_clear};
use crate::cluster::writer::{WriteError, Writer};

const FORWARDING_CHANGE: &str = "turn off the instance's source/destination check";

impl Writer {
    pub(in crate::cluster::writer) fn report_tags(
        &self,
        (set, remove): (&Tags, &Tags),
        results: &[WriteResult],
    ) {
        self.for_each_change(results, |provider_id, node| {
            let (change, reason) = match set.is_empty() {
                true => (
                    format!("remove the tags {remove:?}"),
                    "they are in --tags, and the instance's Node was deleted",
                ),
                false => (
                    format!("set the tags {set:?}"),
                    "they are in --tags, and the instance lacks them or has other values",
                ),
            };
            let id = node.and_then(Node::instance_id).unwrap_or(provider_id);
            let details = Details::new(("instance", id), node, reason);
            self.propose(Impact::Change, provider_id, change, details);
        });
    }

    pub(in crate::cluster::writer) fn report_forwarding(&self, results: &[WriteResult]) {
        self.for_each_change(results, |_, node| {
            if let Some(node) = node {
                self.propose_forwarding(node, "it is on, against --disable-source-dest-check");
            }
        });
    }

    /// `ended` is how the sync that gave these results did.
    pub(in crate::cluster::writer) fn report_routes(
        &self,
        routed: &[&Arc<Node>],
        results: &[SyncRoutesResponse],
        ended: &Result<bool, WriteError>,
    ) {
        if !self.is_dry_run() {
            return;
        }
        let mut askers = HashMap::<_, Vec<&Node>>::new();
        for node in routed {
            let provider_id = node.provider_id.as_deref().unwrap_or_default();
            for cidr in &node.pod_cidrs {
                askers.entry((&**cidr, provider_id)).or_default().push(node);
            }
        }
        let mut unanswered = BTreeMap::new();
        for result in results {
            let key = (&*result.destination, &*result.provider_id);
            let node = askers.get_mut(&key).and_then(Vec::pop);
            self.propose_routes(node, result);
            if let (Some(error), RouteProblem::Unspecified) = (&result.error, result.problem()) {
                let work = (self.controller, node.map(|node| node.name.clone()));
                unanswered.insert(work, error.message.clone());
            }
        }
        self.note(|record| {
            record.no_routes = why_no_routes(results, ended);
            record.unanswered_routes = unanswered;
        });
    }

    fn propose_routes(&self, node: Option<&Node>, result: &SyncRoutesResponse) {
        let destination = &result.destination;
        if let Some(node) = node.filter(|_| result.forwarding_enabled) {
            self.propose_forwarding(node, "it is on, and would drop the traffic of Pods");
        }
        for change in &result.changes {
            let (verb, impact) = match change.action() {
                RouteAction::Create => ("create", Impact::Change),
                RouteAction::Replace => ("replace", Impact::Deletion),
                RouteAction::Delete => ("delete", Impact::Deletion),
                RouteAction::Unspecified => ("change", Impact::Deletion),
            };
            let owner = node.map(|node| (&node.name, node.instance_id().unwrap_or_default()));
            let reason = match (owner, impact) {
                (Some((name, _)), Impact::Change) => {
                    format!("it is a pod CIDR of Node {name}, and the table lacks it")
                }
                (Some((name, id)), _) => format!("it is a pod CIDR of Node {name}, on {id}"),
                (None, _) => "it is inside --cluster-cidr, and is the pod CIDR of no Node whose \
                              instance is alive"
                    .to_owned(),
            };
            let table = &change.table_id;
            let details = Details {
                found_in: (impact == Impact::Deletion).then(|| table.clone()),
                ..Details::new(("route", destination), node, reason)
            };
            let target = node.map_or(&**destination, |node| &node.name);
            let text = format!("{verb} the route to {destination} in {table}");
            self.propose(impact, target, text, details);
        }
    }

    fn propose_forwarding(&self, node: &Node, reason: &str) {
        let instance = ("instance", node.instance_id().unwrap_or_default());
        let details = Details::new(instance, Some(node), reason);
        self.propose(
            Impact::Change,
            &node.name,
            FORWARDING_CHANGE.into(),
            details,
        );
    }

    /// Calls `propose` with the providerID and the Node of each instance that would change.
    fn for_each_change(&self, results: &[WriteResult], propose: impl Fn(&str, Option<&Node>)) {
        if !self.is_dry_run() {
            return;
        }
        let nodes = self.path.nodes.all();
        let ours = nodes.iter().filter(|node| node.is_ours());
        let by_id = HashMap::<_, _>::from_iter(ours.map(|it| (it.provider_id.as_deref(), &**it)));
        for result in results {
            let node = by_id.get(&Some(&*result.provider_id)).copied();
            if result.changed {
                propose(&result.provider_id, node);
            }
            // An absence and a refusal are answers.
            let failure = result.error.as_ref().filter(|error| {
                !matches!(error.code.into(), Code::NotFound | Code::FailedPrecondition)
            });
            let work = (self.controller, node.map(|node| node.name.clone()));
            let cause = failure.map(|error| &*error.message);
            self.note(|record| set_or_clear(&mut record.unanswered_writes, work, cause));
        }
    }
}

/// The sync failed, or every route that it asked for was refused.
fn why_no_routes(
    results: &[SyncRoutesResponse],
    ended: &Result<bool, WriteError>,
) -> Option<String> {
    use RouteProblem::*;
    match ended {
        Err(WriteError::Provider(Error::Provider(status))) => return Some(status.message().into()),
        Err(error) => return Some(error.to_string()),
        Ok(_) => {}
    }
    let wanted = || results.iter().filter(|one| !one.provider_id.is_empty());
    let is_refused =
        |one: &&SyncRoutesResponse| matches!(one.problem(), NotAllowed | Contested | Occupied);
    let first = wanted().find(is_refused)?.error.as_ref()?;
    (wanted().all(|one| one.error.is_some()))
        .then(|| format!("no Node can have its route; for one, {}", first.message))
}
