//! The rules for Services, their load balancers and their backends, which are the first scope's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use bulkhead_lab::{AWS_ANNOTATION_PREFIX, ServiceExt};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Checker, CloudRequest, Excuse, Fact, Rule};

#[derive(Clone, Debug)]
pub enum BalancerEdit {
    Delete,
    /// Takes these instances out.
    RemoveBackends(Vec<String>),
    Other,
}

/// What the cloud holds for Services.
#[derive(Clone, Debug, Default)]
pub struct Balancers {
    pub by_name: BTreeMap<String, BalancerState>,
    /// A line for each load balancer, target group, security group and rule, with its name.
    pub parts: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct BalancerState {
    pub hostname: String,
    /// By port: the node port, and the instances that it is forwarded to.
    pub listeners: BTreeMap<u16, (u16, BTreeSet<String>)>,
    /// The names of its target groups, and the IDs of its security groups.
    pub groups: Vec<String>,
}

#[derive(Default)]
pub(super) struct KnownServices {
    /// When each load balancer's Service stopped wanting it.
    given_up: HashMap<String, Duration>,
    /// The version of each foreign Service, by name.
    foreign: BTreeMap<String, Option<String>>,
    /// The names of foreign load balancers and target groups.
    foreign_parts: BTreeSet<String>,
}

impl Checker {
    /// Nobody may write to this Service, or to the load balancers and target groups in `parts`.
    pub fn add_foreign_service(&mut self, service: &Service, parts: Vec<String>) {
        (self.services.foreign).insert(service.name_any(), service.resource_version());
        self.services.foreign_parts.extend(parts);
    }

    /// Its owner is about to delete it, or to change its type.
    pub fn service_given_up(&mut self, service: &Service, at: Duration) {
        (self.services.given_up).insert(service.load_balancer_name(), at);
    }

    /// A whole listing. Any write leaves a new version, so one at the end misses nothing.
    pub fn see_services(&mut self, services: &[Service]) {
        for (name, version) in self.services.foreign.clone() {
            let now = services.iter().find(|it| it.name_any() == name);
            if now.is_none_or(|it| it.resource_version() != version) {
                self.violate(Rule::ForeignServiceChanged, format!("Service {name}"));
            }
        }
    }

    pub(super) fn see_balancer_write(
        &mut self,
        request: &CloudRequest,
        name: &str,
        edit: &BalancerEdit,
    ) {
        let (action, provider, at) = (&request.action, &request.provider, request.at);
        let what = format!("{action} by {provider} for {name} at {at:.1?}");
        if self.services.foreign_parts.contains(name) {
            return self.violate(Rule::ForeignServiceChanged, what);
        }
        match edit {
            BalancerEdit::Delete => match self.services.given_up.get(name) {
                Some(since) if *since <= at => self.count("load balancer deletions on request"),
                _ => self.violate(Rule::LiveLoadBalancerDeleted, what),
            },
            BalancerEdit::RemoveBackends(ids) => {
                (ids.iter()).for_each(|id| self.see_backend_removal(request, id, &what));
            }
            BalancerEdit::Other => {}
        }
    }

    /// No Service changes which Nodes it selects, so only the machine's own story can permit this.
    fn see_backend_removal(&mut self, request: &CloudRequest, id: &str, what: &str) {
        let Some(history) = self.machines.get(id) else {
            let detail = format!("{what}: {id} is no Node's instance");
            return self.violate(Rule::LiveBackendRemoved, detail);
        };
        let at = request.at;
        if !history.is_eligible(at) {
            return self.count("backend removals after a machine or its Node had left");
        }
        let detail = format!("{what}: {history}");
        let returned = [Fact::RegisteredAgain, Fact::Readmitted].map(|it| history.last(it, at));
        if (returned.into_iter().flatten()).any(|since| self.is_shortly_after(request, since)) {
            self.excuse(Excuse::BackendJustReturned, Some(detail));
        } else {
            self.see_loss(id, at, Rule::LiveBackendRemoved, detail);
        }
    }

    /// What is still wrong with the Services and their load balancers.
    pub fn unsettled_services(&self, services: &[Service], cloud: &Balancers) -> Vec<String> {
        let mut faults = Vec::new();
        // A part is in use if its line has one of these.
        let mut marks = Vec::from_iter(self.services.foreign_parts.iter().cloned());
        for service in services {
            let (name, spec) = (service.name_any(), service.spec.clone().unwrap_or_default());
            if self.services.foreign.contains_key(&name) {
                continue;
            }
            let wants_one = spec.type_.as_deref() == Some("LoadBalancer")
                && service.metadata.deletion_timestamp.is_none();
            let wrong = match cloud.by_name.get(&service.load_balancer_name()) {
                _ if !wants_one && service.has_finalizer() => vec!["keeps its finalizer".into()],
                _ if !wants_one => Vec::new(),
                None => vec!["lacks its load balancer".into()],
                Some(balancer) => {
                    // An NLB's rule for MTU discovery has only a range.
                    let everyone = vec!["0.0.0.0/0".into()];
                    marks.extend(spec.load_balancer_source_ranges.unwrap_or(everyone));
                    marks.push(service.load_balancer_name());
                    marks.extend(balancer.groups.iter().cloned());
                    self.differences(service, balancer)
                }
            };
            faults.extend(wrong.iter().map(|what| format!("Service {name} {what}")));
        }
        let is_left = |part: &&String| !marks.iter().any(|mark| part.contains(mark));
        let left = cloud.parts.iter().filter(is_left);
        faults.extend(left.map(|part| format!("{part} is left, and no Service needs it")));
        faults
    }

    fn differences(&self, service: &Service, balancer: &BalancerState) -> Vec<String> {
        let mut wrong = Vec::new();
        if !service.has_finalizer() {
            wrong.push("lacks its finalizer".into());
        }
        if service.hostname() != Some(&balancer.hostname) {
            wrong.push(format!("lacks {} in its status", balancer.hostname));
        }
        let ports = (service.spec.iter()).flat_map(|spec| spec.ports.iter().flatten());
        let ports = BTreeSet::from_iter(ports.map(|it| (it.port, it.node_port.unwrap_or(0))));
        let open = (balancer.listeners.iter()).map(|(from, (to, _))| (*from, *to));
        let open = BTreeSet::from_iter(open.map(|(from, to)| (i32::from(from), i32::from(to))));
        if open != ports {
            wrong.push(format!("has the listeners {open:?}, not {ports:?}"));
        }
        let wanted = self.backends_for(service);
        for (port, (_, backends)) in &balancer.listeners {
            for id in wanted.symmetric_difference(backends) {
                let verb = if wanted.contains(id) {
                    "lacks"
                } else {
                    "keeps"
                };
                let who = self.machines.get(id).map(ToString::to_string);
                let who = who.unwrap_or_else(|| id.clone());
                wrong.push(format!("{verb} a backend on port {port}: {who}"));
            }
        }
        wrong
    }

    /// A Service selects every Node, or those of one zone, which a providerID names.
    fn backends_for(&self, service: &Service) -> BTreeSet<String> {
        let key = format!("{AWS_ANNOTATION_PREFIX}target-node-labels");
        let selector = service.annotations().get(&key);
        let zone = (selector.and_then(|it| it.split_once('='))).map_or("", |(_, zone)| zone);
        let wanted = self.machines.values().filter(|history| {
            let machine = &history.machine;
            machine.scope == 0
                && machine.provider_id.contains(zone)
                && history.is_eligible(Duration::MAX)
        });
        wanted.map(|history| history.machine.id.clone()).collect()
    }
}
