//! What the cluster and the cloud must come to, once nothing fails or changes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bulkhead_lab::NodeExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{Checker, FINALIZER, Fact, MACHINE_MARK, Machine, Routes};
use super::{POOL_LABEL, POOL_TAG, TAGGING_TAG};

#[derive(Clone, Debug)]
pub struct InstanceState {
    pub running: bool,
    /// Its source/destination check is off.
    pub forwards: bool,
    pub tags: BTreeMap<String, String>,
}

impl Checker {
    /// What is still wrong. `instances` are by ID.
    pub fn unsettled(
        &self,
        nodes: &[Node],
        instances: &HashMap<String, InstanceState>,
        routes_of: impl Fn(&str) -> Routes,
    ) -> Vec<String> {
        let marked = |node| Some((Node::annotations(node).get(MACHINE_MARK)?, node));
        let nodes: HashMap<_, _> = nodes.iter().filter_map(marked).collect();
        let (mut faults, mut routes_by_scope) =
            (Vec::new(), vec![BTreeMap::new(); self.tables.len()]);
        for history in self.machines.values() {
            let (machine, alive) = (&history.machine, !history.had(Fact::Died, Duration::MAX));
            let lacks = match (alive, nodes.get(&machine.id), instances.get(&machine.id)) {
                (false, None, _) => Vec::new(),
                (false, Some(_), _) => vec!["the deletion of its Node"],
                (true, Some(node), Some(instance)) => lacks(machine, node, instance),
                (true, ..) => vec!["its Node or its instance"],
            };
            faults.extend(
                lacks
                    .iter()
                    .map(|what| format!("{history}; it lacks {what}")),
            );
            if alive && machine.needs_route {
                routes_by_scope[machine.scope].insert(&machine.cidr, &machine.id);
            }
        }
        let scopes = self.tables.iter().zip(&routes_by_scope);
        let tables =
            scopes.flat_map(|(tables, wanted)| tables.ours.iter().map(move |id| (id, wanted)));
        for (table, wanted_routes) in tables {
            let routes = routes_of(table);
            for (cidr, id) in wanted_routes {
                if routes
                    .get(*cidr)
                    .and_then(|route| route.instance_id.as_ref())
                    != Some(id)
                {
                    faults.push(format!("{table} lacks the route of {cidr} to {id}"));
                }
            }
            let left = |cidr: &&String| {
                self.holders.contains_key(*cidr) && !wanted_routes.contains_key(cidr)
            };
            let left = routes.keys().filter(left);
            faults.extend(left.map(|cidr| format!("{table} still has a route for {cidr}")));
        }
        faults
    }
}

fn lacks(machine: &Machine, node: &Node, instance: &InstanceState) -> Vec<&'static str> {
    let held = node.finalizers().iter().any(|name| name == FINALIZER);
    let pool = instance.tags.get(POOL_TAG).map(String::as_str);
    let networked = node.condition_status("NetworkUnavailable") == Some("False");
    let needs = [
        ("a running instance", instance.running),
        ("initialization", node.has_joined()),
        ("the removal of a taint", node.taint_keys().is_empty()),
        ("its pod CIDR", node.pod_cidrs() == [&machine.cidr]),
        ("NetworkUnavailable=False", networked),
        ("forwarding", instance.forwards || !machine.needs_route),
        ("the label from its tag", node.label(POOL_LABEL) == pool),
        ("the tag of --tags", instance.tags.contains_key(TAGGING_TAG)),
        (
            "a finalizer that follows its opt-in",
            held == machine.opted_in,
        ),
    ];
    let unmet = needs.into_iter().filter(|(_, met)| !met);
    unmet.map(|(what, _)| what).collect()
}
