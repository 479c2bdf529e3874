//! One `SyncRoutes` call. Each Node's condition is written as soon as its own results are in.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bulkhead_proto::v1::{RouteAction, RouteProblem, SyncRoutesRequest, SyncRoutesResponse};
use futures::{FutureExt, StreamExt, channel::mpsc, future::join};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tonic::{Code, Status};
use tracing::{Instrument, info, info_span, warn};

use super::{
    Routes,
    condition::{self, PROBLEM_LABELS, Standing},
    wanted,
};
use crate::{
    framework::Context,
    gateway::{Impact, WriteError},
    node::Node,
};

pub(super) const ACTION_LABELS: [(RouteAction, &str); 3] = [
    (RouteAction::Create, "create"),
    (RouteAction::Replace, "replace"),
    (RouteAction::Delete, "delete"),
];

/// Longer than the provider's reads may take.
const LONGEST_WAIT_FOR_A_RESULT: Duration = Duration::from_secs(60);
/// Once results flow, a sync is left to write for this long, however fast Nodes change.
const SHORTEST_RUN: Duration = Duration::from_secs(1);
/// A backlog can take many minutes, and drift elsewhere must not wait for its end.
const LONGEST_RUN: Duration = Duration::from_secs(30);
/// cloud-node writes to a joining Node at the same time.
const ATTEMPTS_AGAINST_CONFLICTS: usize = 5;

/// Gathers each Node's results, and what the pass found in all.
struct Ledger<'a> {
    /// The Nodes that asked for each pair of destination and providerID.
    askers: HashMap<(String, String), Vec<&'a Arc<Node>>>,
    /// By UID: the worst result so far, and how many are still to come.
    open: HashMap<&'a str, (Standing, usize)>,
    problems: Vec<RouteProblem>,
    stuck: HashSet<String>,
}

/// A Node as it was when its routes were asked for, and what came of them.
struct Settled(Arc<Node>, Standing);

impl Routes {
    /// `Ok(false)` if it was cut short, so that a new one can take in what has changed.
    pub(super) async fn sync(
        &self,
        cx: &Context,
        nodes: &[Arc<Node>],
        outdated: &mut watch::Receiver<()>,
    ) -> anyhow::Result<bool> {
        let ours = self.by_urgency(nodes);
        let request = wanted::request(&self.scope, &ours, nodes, &cx.cloud().naming);
        let mut ledger = Ledger::new(&ours);
        let (settled, to_write) = mpsc::unbounded();
        let receive = async {
            let on_result = |result| {
                if let Some(done) = self.take_in(cx, &mut ledger, &result) {
                    let _ = settled.unbounded_send(done);
                }
            };
            let call = |dry_run| {
                stream(
                    cx,
                    SyncRoutesRequest { dry_run, ..request },
                    outdated,
                    on_result,
                )
            };
            let finished = cx.write_cloud(call).await;
            settled.close_channel();
            finished
        };
        let write = to_write
            .for_each_concurrent(None, |settled| set_condition(cx, settled))
            .boxed();
        let (finished, ()) = join(receive, write).await;

        self.failing.count(cx, finished.is_err().then_some(""));
        if finished.is_ok() {
            self.withdraw_warning();
        }
        // A sync whose writes keep failing may never reach its end.
        if matches!(finished, Ok(true)) || !ledger.problems.is_empty() {
            let label = |problem| PROBLEM_LABELS.iter().find(|(one, _)| *one == problem);
            let labels = ledger.problems.into_iter().filter_map(label);
            self.problems.count(cx, labels.map(|(_, label)| *label));
        }
        if let Ok(true) = finished {
            self.memory.lock().stuck = ledger.stuck;
        }
        finished.or_else(|error| self.warn_once_or(error))
    }

    pub(super) fn by_urgency<'a>(&self, nodes: &'a [Arc<Node>]) -> Vec<&'a Arc<Node>> {
        let failed = &mut self.memory.lock().failed;
        if !failed.is_empty() {
            let uids: HashSet<_> = nodes.iter().map(|node| &node.uid).collect();
            failed.retain(|uid| uids.contains(uid));
        }
        wanted::by_urgency(nodes, failed)
    }

    pub(super) fn note_write(&self, node: &Node, has_failed: bool) {
        let failed = &mut self.memory.lock().failed;
        match has_failed {
            true => failed.insert(node.uid.clone()),
            false => failed.remove(&node.uid),
        };
    }

    /// What only a person can mend is said once, and tried again at the usual pace.
    fn warn_once_or(&self, error: anyhow::Error) -> anyhow::Result<bool> {
        use Code::{FailedPrecondition, PermissionDenied, Unimplemented};
        let cause = match error.downcast_ref::<Status>() {
            Some(status)
                if matches!(
                    status.code(),
                    FailedPrecondition | PermissionDenied | Unimplemented
                ) =>
            {
                status.message()
            }
            _ => return Err(error),
        };
        // The rest is the cloud's own text, which may differ every time.
        if self.is_new_warning(cause.split(':').next().unwrap_or(cause)) {
            warn!(
                cause,
                "cannot make routes; if the pod network needs none, pass \
                 --configure-cloud-routes=false"
            );
        }
        Ok(true)
    }

    /// Returns the Node, if this was its last result.
    fn take_in(
        &self,
        cx: &Context,
        ledger: &mut Ledger,
        result: &SyncRoutesResponse,
    ) -> Option<Settled> {
        let problem = result.error.as_ref().map(|_| result.problem());
        let cause = result.error.as_ref().map_or("", |error| &error.message);
        ledger.problems.extend(problem);
        let destination = &result.destination;
        let key = (destination.clone(), result.provider_id.clone());
        let node = ledger.askers.get_mut(&key).and_then(Vec::pop);
        self.tell_of_changes(cx, node.map(|node| &**node), result);

        let Some(node) = node else {
            if problem == Some(RouteProblem::WriteFailed) {
                ledger.stuck.insert(destination.clone());
                if self.memory.lock().stuck.insert(destination.clone()) {
                    warn!(
                        destination,
                        cause, "failed to delete a route that no Node wants"
                    );
                }
            }
            return None;
        };
        let standing = Standing::of(problem);
        if standing >= Standing::Refused {
            let advice = match problem {
                Some(RouteProblem::Contested) => "; no two Nodes may have overlapping pod CIDRs",
                Some(RouteProblem::NotAllowed) => "; check the Node, and --cluster-cidr",
                _ => "",
            };
            let (uid, name) = (&node.uid, &node.name);
            let message = format!(
                "Could not create route {uid} {destination} for node {name}: {cause}{advice}"
            );
            cx.warn(node, "FailedToCreateRoute", message);
        }
        let (worst, left) = ledger.open.get_mut(node.uid.as_str())?;
        (*worst, *left) = (standing.max(*worst), left.saturating_sub(1));
        if *left > 0 {
            return None;
        }
        self.note_write(node, *worst >= Standing::Refused);
        Some(Settled(node.clone(), *worst))
    }

    fn tell_of_changes(&self, cx: &Context, node: Option<&Node>, result: &SyncRoutesResponse) {
        let (destination, name) = (&result.destination, node.map(|node| &*node.name));
        if result.forwarding_enabled {
            let change = "turn off the instance's source/destination check";
            cx.report(Impact::Change, name.unwrap_or(destination), change);
        }
        for change in &result.changes {
            let known = ACTION_LABELS
                .iter()
                .find(|(one, _)| *one == change.action());
            let (action, table) = (known.map_or("change", |(_, label)| label), &change.table_id);
            if cx.is_dry_run() {
                let impact = match change.action() {
                    RouteAction::Create => Impact::Change,
                    _ => Impact::Deletion,
                };
                let change = format!("{action} the route to {destination} in {table}");
                cx.report(impact, name.unwrap_or(destination), change);
            } else {
                let _span = info_span!("changed", node = name, destination, action).entered();
                info!(table, "changed a route");
                self.changes.get_or_create(&[("action", action)]).inc();
            }
        }
    }
}

impl<'a> Ledger<'a> {
    fn new(ours: &[&'a Arc<Node>]) -> Self {
        let (mut askers, mut open) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for &node in ours {
            open.insert(node.uid.as_str(), (Standing::Routed, node.pod_cidrs.len()));
            for cidr in &node.pod_cidrs {
                let key = (cidr.clone(), node.provider_id.clone().unwrap_or_default());
                askers.entry(key).or_default().push(node);
            }
        }
        Self {
            askers,
            open,
            problems: Vec::new(),
            stuck: HashSet::new(),
        }
    }
}

/// Whether it ran to its end. Leaving early makes the provider drop the writes not yet sent.
async fn stream(
    cx: &Context,
    request: SyncRoutesRequest,
    outdated: &mut watch::Receiver<()>,
    mut on_result: impl FnMut(SyncRoutesResponse),
) -> Result<bool, Status> {
    let mut results = cx.provider.sync_routes(request).await?;
    let silent = |_| Status::deadline_exceeded("the provider settled no route in time");
    let mut next = (timeout(LONGEST_WAIT_FOR_A_RESULT, results.next()).await).map_err(silent)??;
    let latest = Instant::now() + LONGEST_RUN;
    let mut time_to_restart = pin!(async {
        sleep(SHORTEST_RUN).await;
        tokio::select! {
            _ = outdated.changed() => {}
            () = sleep_until(latest) => {}
        }
    });
    while let Some(result) = next {
        on_result(result);
        next = tokio::select! {
            biased;
            next = results.next() => next?,
            () = &mut time_to_restart => return Ok(false),
        };
    }
    Ok(true)
}

/// One that fails is made again by the next pass.
async fn set_condition(cx: &Context, Settled(asked_for, standing): Settled) {
    for _ in 0..ATTEMPTS_AGAINST_CONFLICTS {
        let latest = cx.nodes.get(&asked_for.name).filter(|node| {
            (&node.uid, &node.class, &node.pod_cidrs)
                == (&asked_for.uid, &asked_for.class, &asked_for.pod_cidrs)
        });
        let Some((condition, node)) =
            latest.and_then(|node| Some((condition::change(&node, standing)?, node)))
        else {
            return;
        };
        let wanted = Node {
            network_unavailable: Some(condition),
            ..Node::clone(&node)
        };
        let span = info_span!("condition", node = &*node.name);
        match cx.update_node(&node, &wanted).instrument(span).await {
            Err(WriteError::Conflict) => {}
            Err(error @ WriteError::Refused { .. }) => {
                let (node, cause) = (&*node.name, error.to_string());
                return warn!(node, cause, "failed to set NetworkUnavailable");
            }
            Ok(_) | Err(_) => return,
        }
    }
}
