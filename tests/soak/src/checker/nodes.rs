//! The rules that each version of a Node must keep.

use std::collections::HashSet;
use std::time::Duration;

use bulkhead_lab::NodeExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{Checker, Excuse, Fact, Machine, Rule};
use super::{FOREIGN_MARK, MACHINE_MARK, POOL_LABEL, RIVAL_MARK};

/// How many undone writes to one Node a back-off may make: these at once, and so many a second.
const UNDONE_WRITES: (f64, f64) = (40.0, 4.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    /// The version that follows the last one seen.
    Changed,
    /// Its last version.
    Removed,
    /// In a listing, so versions may have been missed.
    Listed,
}

#[derive(Clone)]
pub(super) struct KnownNode {
    name: String,
    version: Option<String>,
    deleted: bool,
    role: Role,
}

#[derive(Clone)]
enum Role {
    /// The Node of this machine.
    Own(String),
    /// A second Node of this machine.
    Rival(String),
    Foreign,
}

impl Checker {
    /// Whether a Node of this name exists, as far as it has been told.
    pub fn knows_node(&self, name: &str) -> bool {
        self.nodes.values().any(|node| node.name == name)
    }

    pub fn see_node(&mut self, node: &Node, seen: Seen, at: Duration) {
        self.count("Node versions checked");
        let mark = |key: &str| node.annotations().get(key).cloned();
        let role = mark(MACHINE_MARK).map(Role::Own);
        let known = KnownNode {
            name: node.name_any(),
            version: node.resource_version(),
            deleted: seen == Seen::Removed || node.metadata.deletion_timestamp.is_some(),
            role: role
                .or(mark(RIVAL_MARK).map(Role::Rival))
                .unwrap_or(Role::Foreign),
        };
        let uid = node.uid().unwrap_or_default();
        let before = match seen {
            Seen::Removed => self.nodes.remove(&uid),
            _ => self.nodes.insert(uid, known.clone()),
        };
        let written = before
            .as_ref()
            .is_some_and(|old| old.version != known.version);
        if written && !known.deleted && mark(FOREIGN_MARK).is_some() {
            self.violate(Rule::ForeignNodeChanged, format!("Node {}", known.name));
        }
        if let Role::Own(id) = &known.role
            && let Some(history) = self.machines.get(id)
            && let Some(fault) = wrong_initialization(node, &history.machine)
        {
            self.violate(Rule::WrongInitialization, format!("{fault}: {history}"));
        }
        if known.deleted && before.is_none_or(|old| !old.deleted) {
            let ready = node.condition_status("Ready") == Some("True");
            self.see_first_sign_of_deletion(&known, (seen != Seen::Listed).then_some(ready), at);
        }
    }

    /// Whatever is known and was not listed has been deleted while the watch was down.
    pub fn see_listing_end(&mut self, listed_uids: &HashSet<String>, at: Duration) {
        self.count("listings by the checker");
        let (kept, gone) = (std::mem::take(&mut self.nodes).into_iter())
            .partition(|(uid, _)| listed_uids.contains(uid));
        self.nodes = kept;
        for node in gone.into_values().filter(|node| !node.deleted) {
            self.see_first_sign_of_deletion(&node, None, at);
        }
    }

    /// `ready` is `None` if the version that was deleted is not known.
    fn see_first_sign_of_deletion(&mut self, node: &KnownNode, ready: Option<bool>, at: Duration) {
        let name = &node.name;
        match &node.role {
            Role::Foreign => self.violate(Rule::ForeignNodeChanged, format!("Node {name}")),
            Role::Rival(id) if self.machines[id].had(Fact::RivalLeft, at) => {}
            Role::Rival(id) => {
                self.violate(
                    Rule::LiveNodeDeleted,
                    format!("{name}, a second Node of {id}"),
                );
            }
            Role::Own(id) => {
                let history = &self.machines[id];
                match ready {
                    _ if history.is_deleted_by_user(at) => {}
                    Some(true) => {
                        let detail = history.to_string();
                        self.machines
                            .entry(id.clone())
                            .and_modify(|it| it.deletion_judged = true);
                        self.violate(Rule::ReadyNodeDeleted, detail);
                    }
                    Some(false) => {}
                    None => self.excuse(Excuse::ReadinessUnseen, None),
                }
                self.see_deletion(id, at);
            }
        }
    }

    /// A machine's Node has been deleted. A workload that finds so before the watch has told must
    /// report it here before it records any further fact, which could pass for a permission.
    pub fn see_deletion(&mut self, id: &str, at: Duration) {
        let history = self.machines.get_mut(id).expect("a launched machine");
        let repeated = std::mem::replace(&mut history.deletion_judged, true);
        if repeated || history.is_deleted_by_user(at) {
            return;
        }
        let detail = format!("by {at:.1?}: {history}");
        if history.had(Fact::Died, at) {
            self.count("Nodes of dead machines deleted");
        } else if history.looked_gone(at, self.settings.grace) {
            self.excuse(Excuse::DeniedForTheGrace, Some(detail));
        } else {
            self.violate(Rule::LiveNodeDeleted, detail);
        }
        self.judge_doubtful_removals(id);
    }

    /// A webhook has undone `writes` writes to one Node within `time`.
    pub fn see_undone_writes(&mut self, name: &str, writes: usize, time: Duration) {
        let (burst, rate) = UNDONE_WRITES;
        if writes as f64 > burst + rate * time.as_secs_f64() {
            let detail = format!("{writes} writes to Node {name} in {time:.1?}, all undone");
            self.violate(Rule::WriteWar, detail);
        }
    }
}

fn wrong_initialization(node: &Node, machine: &Machine) -> Option<String> {
    let has_address = node.addresses().contains(&("InternalIP", &machine.address));
    match (node.provider_id(), node.pod_cidrs().as_slice()) {
        (Some(id), _) if id != machine.provider_id => Some(format!("another's providerID, {id}")),
        (_, [cidr, ..]) if *cidr != machine.cidr => Some(format!("another's pod CIDR, {cidr}")),
        // An impostor registers without the taint.
        _ if machine.impersonated => (node.label(POOL_LABEL))
            .map(|_| "labels from the tags of an instance that it only claims".into()),
        _ if node.is_uninitialized() => None,
        (None, _) => Some("untainted without a providerID".into()),
        _ if !has_address => Some("untainted without its address".into()),
        _ => None,
    }
}
