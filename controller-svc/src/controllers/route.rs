//! `route`: tells the provider which pod CIDR belongs to which instance, and sets each Node's
//! `NetworkUnavailable` by what comes of that.

mod condition;
mod flags;
mod forwarding;
mod sync;
mod wanted;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance, InstanceState};
use ipnet::IpNet;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

pub(crate) use self::flags::RouteFlags;
use self::{condition::PROBLEM_LABELS, sync::ACTION_LABELS};
use crate::{
    framework::{
        ClusterController, Context, Explanation, Facts, Next, Registration, Runner, Setup, Tuning,
    },
    metrics::{LeaderGauges, register},
    node::Node,
};

pub(super) const REGISTRATION: Registration = Registration {
    name: "route",
    aliases: &["node-route-controller"],
    on_by_default: true,
    build,
    explain,
};

/// Each pass reads the tables, so Nodes that join together share one.
const SHORTEST_GAP: Duration = Duration::from_millis(500);

struct Routes {
    /// The cluster CIDRs. Empty if routes are off, which leaves only the source/destination check.
    scope: Vec<IpNet>,
    yields_to_cni: bool,
    forwards_everywhere: bool,
    period: Duration,
    /// Marked by every change that makes a sync under way out of date.
    outdated: watch::Sender<()>,
    memory: Mutex<Memory>,
    changes: Family<[(&'static str, &'static str); 1], Counter>,
    problems: LeaderGauges,
    failing: LeaderGauges,
}

#[derive(Default)]
struct Memory {
    last_pass: Option<Instant>,
    /// The kind of the warning that still stands.
    warned_of: Option<String>,
    /// The UIDs of Nodes whose last write failed. They queue behind the others.
    failed: HashSet<String>,
    /// The destinations of unwanted routes that could not be removed, once that has been logged.
    stuck: HashSet<String>,
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    let flags = &setup.flags.route;
    let scope = flags.scope()?;
    if scope.is_empty() && !flags.disable_source_dest_check {
        return Ok(None);
    }
    let help = "Changes made to route tables";
    let changes: Family<_, Counter> =
        register(setup.registry, "route_changes", help, Family::default());
    for (_, action) in ACTION_LABELS {
        changes.get_or_create_owned(&[("action", action)]);
    }
    Ok(Some(Runner::whole_cluster(Routes {
        scope,
        yields_to_cni: flags.configure_cloud_routes.is_none(),
        forwards_everywhere: flags.disable_source_dest_check,
        period: setup.flags.unless_once(flags.route_reconciliation_period),
        outdated: watch::Sender::default(),
        memory: Mutex::default(),
        changes,
        problems: LeaderGauges::by_label(
            setup.registry,
            "route_problems",
            "Destinations that the last pass could not put right",
            "problem",
            &PROBLEM_LABELS.map(|(_, label)| label),
        ),
        failing: LeaderGauges::single(
            setup.registry,
            "route_sync_failing",
            "1 while the provider cannot sync routes at all",
        ),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    wanted::explain(facts)
}

#[async_trait]
impl ClusterController for Routes {
    fn period(&self) -> Duration {
        self.period
    }

    fn tuning(&self) -> Tuning {
        Tuning {
            first_retry: self.period.min(Duration::from_secs(1)),
            longest_retry: self.period,
            ..Tuning::default()
        }
    }

    fn needs(&self) -> Option<Capability> {
        let has_ipv4 = self.scope.iter().any(|cidr| cidr.addr().is_ipv4());
        match (self.scope.is_empty(), has_ipv4) {
            (true, _) => None,
            (_, true) => Some(Capability::Ipv4Routes),
            (_, false) => Some(Capability::Ipv6Routes),
        }
    }

    fn woken_by(&self, old: Option<&Node>, new: Option<&Node>) -> bool {
        let matters = |node: &&Node| self.forwards_everywhere || !node.pod_cidrs.is_empty();
        let (old, new) = (old.filter(matters), new.filter(matters));
        let changed = match (old, new) {
            (Some(old), Some(new)) => {
                // The end of its wait for cloud-node shows that the cloud now knows the instance.
                let joined = old.is_uninitialized() && !new.is_uninitialized();
                (&old.uid, &old.class, &old.pod_cidrs) != (&new.uid, &new.class, &new.pod_cidrs)
                    || (joined && new.network_unavailable.is_none())
            }
            (old, new) => old.is_some() || new.is_some(),
        };
        if changed {
            self.outdated.send_replace(());
        }
        changed && old.into_iter().chain(new).any(|node| !node.is_foreign())
    }

    fn woken_by_instance(&self, old: Option<&Instance>, new: Option<&Instance>) -> bool {
        let Some((old, new)) = old.zip(new) else {
            return false;
        };
        let prefixes = |instance: &Instance| -> Vec<_> {
            let interfaces = instance.interfaces.iter();
            (interfaces.flat_map(|one| one.delegated_prefixes.clone())).collect()
        };
        let started_or_ended = old.state != new.state
            && matches!(
                new.state(),
                InstanceState::Running | InstanceState::Terminated
            );
        started_or_ended || prefixes(old) != prefixes(new)
    }

    async fn pass(&self, cx: &Context, _deleted: &[Arc<Node>]) -> anyhow::Result<Next> {
        let last_pass = self.memory.lock().last_pass;
        if let Some(last) = last_pass {
            sleep_until(last + SHORTEST_GAP.min(self.period)).await;
        }
        let began = Instant::now();
        self.memory.lock().last_pass = Some(began);
        let mut outdated = self.outdated.subscribe();
        let nodes = cx.nodes.all();

        let mut finished = Ok(true);
        if !self.scope.is_empty() && !self.leaves_routes_to_a_cni(cx, &nodes) {
            finished = self.sync(cx, &nodes, &mut outdated).await;
        }
        if self.forwards_everywhere && !matches!(finished, Ok(false)) {
            let forwarded = self.forward(cx, &nodes, &outdated).await;
            finished = finished.and(forwarded);
        }
        Ok(Next::After(match finished? {
            true => self.period.saturating_sub(began.elapsed()),
            false => Duration::ZERO,
        }))
    }
}

impl Routes {
    fn leaves_routes_to_a_cni(&self, cx: &Context, nodes: &[Arc<Node>]) -> bool {
        let ours = nodes.iter().filter(|node| !node.is_foreign());
        let mut marks = ours.filter_map(|node| Some((node, condition::cni_reason(node)?)));
        let Some((node, reason)) = marks.next().filter(|_| self.yields_to_cni) else {
            return false;
        };
        if self.is_new_warning("cni") {
            warn!(
                node = &*node.name,
                reason,
                "making no routes, because a CNI sets NetworkUnavailable; say which you want with \
                 --configure-cloud-routes=false or --configure-cloud-routes=true"
            );
        }
        self.problems.count(cx, []);
        self.failing.count(cx, []);
        true
    }

    fn is_new_warning(&self, kind: &str) -> bool {
        let warned_of = &mut self.memory.lock().warned_of;
        warned_of.replace(kind.to_owned()).as_deref() != Some(kind)
    }

    fn withdraw_warning(&self) {
        if self.memory.lock().warned_of.take().is_some() {
            info!("routes are being synced");
        }
    }
}
