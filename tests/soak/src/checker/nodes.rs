//! The rules that each version of a Node must keep.

use std::collections::HashSet;
use std::time::Instant;

use bulkhead_lab::NodeExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{Checker, FOREIGN_MARK, Fact, MACHINE_MARK, Machine, POOL_LABEL, Rule, journal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Seen {
    /// The version that follows the last one seen.
    Changed,
    /// Its last version.
    Removed,
    /// In a listing, so versions may have been missed.
    Listed,
}

pub(super) struct KnownNode {
    name: String,
    version: Option<String>,
    /// `None` for a foreign Node.
    machine: Option<String>,
}

impl Checker {
    pub fn has_seen(&self, name: &str) -> bool {
        self.nodes.values().any(|node| node.name == name)
    }

    pub fn see_node(&mut self, node: &Node, seen: Seen) {
        self.count("Node versions checked");
        let (name, uid) = (node.name_any(), node.uid().unwrap_or_default());
        let id = node.annotations().get(MACHINE_MARK);
        let known = KnownNode {
            name: name.clone(),
            version: node.resource_version(),
            machine: id.cloned(),
        };
        let before = match seen {
            Seen::Removed => self.nodes.remove(&uid),
            _ => self.nodes.insert(uid, known),
        };
        if node.annotations().contains_key(FOREIGN_MARK) {
            let written = before.is_some_and(|old| old.version != node.resource_version());
            if written || seen == Seen::Removed {
                self.violate(Rule::ForeignNodeChanged, format!("Node {name}"));
            }
        }
        let Some(machine) = id.and_then(|id| self.machines.get(id)) else {
            return;
        };
        let id = machine.id.clone();
        if let Some(fault) = wrong_initialization(node, machine) {
            self.violate(Rule::WrongInitialization, format!("{fault}: {machine}"));
        }
        if seen == Seen::Removed || node.metadata.deletion_timestamp.is_some() {
            let ready = node.condition_status("Ready") == Some("True");
            self.see_deletion(&id, ready && seen != Seen::Listed);
        }
    }

    /// Whatever is known and was not listed has been deleted while the watch was down.
    pub fn see_listing_end(&mut self, listed: &HashSet<String>) {
        self.count("listings by the checker");
        let gone = Vec::from_iter(self.nodes.extract_if(|uid, _| !listed.contains(uid)));
        for (_, node) in gone {
            match node.machine {
                Some(id) => self.see_deletion(&id, false),
                None => self.violate(Rule::ForeignNodeChanged, format!("Node {}", node.name)),
            }
        }
    }

    /// The watch and the workload both report deletions, and the first report is judged.
    pub fn see_deletion(&mut self, id: &str, known_to_be_ready: bool) {
        let now = Instant::now();
        let Some(machine) = self.machines.get_mut(id) else {
            return;
        };
        let repeated = std::mem::replace(&mut machine.deletion_judged, true);
        if repeated || machine.had(Fact::DeletedByUser, now) {
            return;
        }
        let detail = machine.to_string();
        if known_to_be_ready {
            self.violate(Rule::ReadyNodeDeleted, detail);
        } else if machine.had(Fact::Died, now) {
            self.count("Nodes of dead machines deleted");
        } else if machine.looked_gone(now, self.grace) {
            journal(format_args!(
                "deleted after EC2 denied it for the whole grace: {detail}"
            ));
            self.count("Nodes deleted after EC2 denied their machine for the whole grace");
        } else {
            self.violate(Rule::LiveNodeDeleted, detail);
        }
    }
}

fn wrong_initialization(node: &Node, machine: &Machine) -> Option<String> {
    if machine.impersonated {
        let label = node.label(POOL_LABEL);
        return label.map(|_| "labels from the tags of an instance that it only claims".into());
    }
    let has_address = node.addresses().contains(&("InternalIP", &machine.address));
    match (node.provider_id(), node.pod_cidrs().as_slice()) {
        (Some(id), _) if id != machine.provider_id => Some(format!("another's providerID, {id}")),
        (_, [cidr, ..]) if *cidr != machine.cidr => Some(format!("another's pod CIDR, {cidr}")),
        _ if node.is_uninitialized() => None,
        (None, _) => Some("untainted without a providerID".into()),
        _ if !has_address => Some("untainted without its address".into()),
        _ => None,
    }
}
