//! Judges what becomes of Services and their load balancers. `docs/simulation.md` states the rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bulkhead_proto::v1::InstanceState;
use bulkhead_soak::checker::{Checker, MACHINE_MARK, Rule};
use serde_json::Value;

use crate::{
    balancers::{EXTERNAL, INVALID},
    clock,
    cloud::Cloud,
    cluster::{Cluster, finalizers, is_deleted, items},
};

pub(crate) const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub(crate) const DOOM_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// How long after a wish has changed a write for the old one may arrive: a watch that is silent for
/// 14 s, then 10 s of authority, and 10 s for the request.
const LATE: Duration = Duration::from_secs(34);
/// How long a drain waits for a load balancer.
const DRAIN_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(crate) struct ServiceRules {
    /// Until when each Service, by UID, did not want a load balancer.
    unwanted_until: BTreeMap<String, Duration>,
    /// Until when each machine had no Node, or one that was excluded.
    excluded_until: BTreeMap<String, Duration>,
    /// When each machine's Node was last deleted.
    deleted_at: BTreeMap<String, Duration>,
    /// The UIDs of Services that had a load balancer from the start, and have not lost it.
    pub adopted: BTreeSet<String>,
}

impl ServiceRules {
    pub fn see_node(&mut self, node: &Value, is_gone: bool) {
        if let Some(id) = node["metadata"]["annotations"][MACHINE_MARK].as_str() {
            note_spell(&mut self.excluded_until, id, is_gone || is_excluded(node));
            match is_deleted(node) {
                true => drop(self.deleted_at.entry(id.into()).or_insert(clock::elapsed())),
                false => drop(self.deleted_at.remove(id)),
            }
        }
    }

    pub fn see_service(&mut self, service: &Value, is_gone: bool) {
        let is_unwanted = is_gone || !wants_one(service);
        note_spell(&mut self.unwanted_until, uid(service), is_unwanted);
        if is_unwanted {
            self.adopted.remove(uid(service));
        }
    }

    /// A controller is about to patch it.
    pub fn see_patch(&self, service: &Value, checker: &mut Checker) {
        let is_anothers = !is_held(service) && !is_ours(service);
        if is_anothers || self.adopted.contains(uid(service)) {
            checker.violate(Rule::NeedlessServiceWrite, uid(service).into());
        }
    }

    pub fn see_deletion(&self, uid: &str, checker: &mut Checker) {
        if !was_lately(&self.unwanted_until, uid) {
            checker.violate(Rule::LiveLoadBalancerDeleted, uid.into());
        }
    }

    pub fn see_removal(&self, id: &str, cloud: &Cloud, checker: &mut Checker) {
        if !was_lately(&self.excluded_until, id) && !cloud.instance(id).is_ending() {
            checker.violate(Rule::LiveBackendRemoved, id.into());
        }
    }

    pub fn see_termination(&self, id: &str, cloud: &Cloud, checker: &mut Checker) {
        let deleted_at = self.deleted_at.get(id);
        let has_waited = deleted_at.is_some_and(|at| clock::elapsed() >= *at + DRAIN_PATIENCE);
        let balancers =
            (self.adopted.iter()).filter_map(|it| cloud.balancers[it].balancer.as_ref());
        for balancer in balancers.filter(|it| it.members.contains(id) && !has_waited) {
            let detail = format!("{id} is a backend of {}", balancer.hostname);
            checker.violate(Rule::BackendTerminated, detail);
        }
    }
}

/// Every part has a Service with the finalizer, at every moment.
pub(crate) fn check_for_leaks(cluster: &Cluster, cloud: &Cloud, checker: &mut Checker) {
    for (owner, parts) in cloud.balancers.iter().filter(|(_, it)| !it.is_empty()) {
        if !(cluster.services.values()).any(|it| uid(it) == owner && is_held(it)) {
            checker.violate(Rule::LoadBalancerLeaked, format!("{owner}: {parts:?}"));
        }
    }
}

/// How the Services and their load balancers differ from what they should come to.
pub(crate) fn unsettled(cluster: &Cluster, cloud: &Cloud) -> Vec<String> {
    let serving = cluster.nodes.values().filter(|node| !is_excluded(node));
    let ids = serving.filter_map(|node| node["metadata"]["annotations"][MACHINE_MARK].as_str());
    let running = ids.filter(|id| cloud.instance(id).state() == InstanceState::Running);
    let backends = BTreeSet::from_iter(running.map(str::to_owned));
    let fault = |service: &Value| {
        if !wants_one(service) {
            return is_held(service).then(|| "keeps its finalizer".to_owned());
        }
        let parts = cloud.balancers.get(uid(service));
        let is_valid = is_ours(service) && !is_annotated(service, INVALID);
        let shown = &service["status"]["loadBalancer"]["ingress"][0]["hostname"];
        match parts.and_then(|it| it.balancer.as_ref()) {
            None => is_valid.then(|| "has no load balancer".to_owned()),
            Some(it) if it.members != backends => Some(format!("has {it:?}, not {backends:?}")),
            Some(_) if !is_valid => None,
            Some(it) => (service["spec"]["ports"][0]["port"] != it.port || *shown != *it.hostname)
                .then(|| format!("does not match {it:?}")),
        }
    };
    let services = cluster.services.values();
    Vec::from_iter(services.filter_map(|it| Some(format!("Service {} {}", uid(it), fault(it)?))))
}

/// Keeps the end of the latest spell in which something held. One that lasts has none yet.
fn note_spell(ends: &mut BTreeMap<String, Duration>, key: &str, holds: bool) {
    if holds {
        ends.insert(key.to_owned(), Duration::MAX);
    } else if let Some(end) = ends.get_mut(key) {
        *end = clock::elapsed().min(*end);
    }
}

fn was_lately(ends: &BTreeMap<String, Duration>, key: &str) -> bool {
    (ends.get(key)).is_some_and(|end| end.saturating_add(LATE) >= clock::elapsed())
}

pub(crate) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().expect("a UID")
}

fn is_excluded(node: &Value) -> bool {
    let mut taints = items(&node["spec"]["taints"]).iter();
    is_deleted(node) || taints.any(|taint| taint["key"] == DOOM_TAINT)
}

fn wants_one(service: &Value) -> bool {
    !is_deleted(service) && service["spec"]["type"] == "LoadBalancer"
}

fn is_ours(service: &Value) -> bool {
    service["spec"]["loadBalancerClass"].is_null() && !is_annotated(service, EXTERNAL)
}

fn is_annotated(service: &Value, key: &str) -> bool {
    !service["metadata"]["annotations"][key].is_null()
}

fn is_held(service: &Value) -> bool {
    finalizers(service).iter().any(|name| name == FINALIZER)
}
