//! One call's Nodes with their instances, and what that makes of each backend.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bulkhead_proto::v1::{BackendRole, Instance, InstanceState, LoadBalancerNode};
use tokio::time::timeout;

use crate::{
    Provider,
    caller::Caller,
    cloud::balancing::Selector,
    error::Code,
    inventory::{Query, ReadOptions},
};

/// Nodes that must go out do not wait longer than this for the instances of others.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The inventory can show an instance as pending long after its Node has joined.
const PENDING_AGE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub(super) enum Sighting {
    Found(Arc<Instance>),
    Absent,
    #[default]
    Unknown,
}

/// An instance, and the Nodes whose providerID names it.
#[derive(Default)]
pub(super) struct Machine {
    pub nodes: Vec<LoadBalancerNode>,
    pub sighting: Sighting,
}

#[derive(Default)]
pub(super) struct Roster {
    /// By the instance's ID.
    pub machines: BTreeMap<String, Machine>,
    /// The Nodes, other than excluded ones, whose providerID is missing or not this cloud's.
    pub unplaced: Vec<LoadBalancerNode>,
    pub no_nodes: bool,
    pub network_id: String,
}

/// Whether a selected Node's instance can be added.
#[derive(Debug, PartialEq)]
pub(super) enum Fitness<'a> {
    Fit(&'a Arc<Instance>),
    /// It may be in a moment.
    NotYet,
    /// What is wrong with it.
    Unfit(&'static str),
    Gone,
}

/// What to do with an instance that is a backend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Stays,
    /// It is excluded, or gone.
    Goes,
    /// Its Node still serves, so it goes only once another has had time to become healthy.
    Unselected,
    /// It has no Node but may still work, so it goes only once another is there.
    GoesIfReplaced,
    /// It has no Node and is not the cluster's, so a person may have added it.
    Stranger,
    /// It has no Node, and its instance could not be read.
    Unknown,
}

/// What the inventory says of each ID, in order. It never waits long.
pub(super) async fn sight(
    provider: &Provider,
    ids: &[&String],
    options: ReadOptions,
    caller: &Caller,
) -> Option<Vec<Sighting>> {
    if ids.is_empty() {
        return Some(Vec::new());
    }
    let queries = ids.iter().map(|&id| Query::ProviderId(id.clone()));
    let read = (provider.inventory).get_many(queries.collect(), options, caller);
    let replies = timeout(PATIENCE, read).await.ok()?;
    Some(Vec::from_iter(replies.into_iter().map(
        |reply| match reply {
            Ok(answer) => Sighting::Found(answer.instance),
            Err(error) if error.code() == Code::NotFound => Sighting::Absent,
            Err(_) => Sighting::Unknown,
        },
    )))
}

impl Roster {
    /// Only serving Nodes can cost a call.
    pub async fn of(provider: &Provider, nodes: Vec<LoadBalancerNode>, caller: &Caller) -> Self {
        let mut roster = Self {
            no_nodes: nodes.is_empty(),
            network_id: provider.cloud.profile().network_id.clone(),
            ..Self::default()
        };
        for node in nodes {
            match provider.naming.parse_provider_id(&node.provider_id) {
                Ok(named) => {
                    let machine = roster.machines.entry(named.id.to_owned()).or_default();
                    machine.nodes.push(node);
                }
                Err(_) if node.role() == BackendRole::Excluded => {}
                Err(_) => roster.unplaced.push(node),
            }
        }
        let serves = |machine: &Machine| machine.has(BackendRole::Serving);
        roster.read(provider, caller, None, serves).await;
        for (id, machine) in &mut roster.machines {
            if let (Sighting::Unknown, Some(instance)) =
                (&machine.sighting, provider.inventory.last_seen(id))
            {
                machine.sighting = Sighting::Found(instance);
            }
        }
        let is_pending = |machine: &Machine| {
            let state = machine.instance().map(|instance| instance.state());
            serves(machine) && state == Some(InstanceState::Pending)
        };
        (roster.read(provider, caller, Some(PENDING_AGE), is_pending)).await;
        roster
    }

    async fn read(
        &mut self,
        provider: &Provider,
        caller: &Caller,
        max_age: Option<Duration>,
        wanted: impl Fn(&Machine) -> bool,
    ) {
        let machines = self.machines.iter_mut().filter(|(_, one)| wanted(one));
        let (ids, machines): (Vec<_>, Vec<_>) = machines.unzip();
        let options = ReadOptions {
            max_age,
            allow_stale: true,
        };
        let sightings = sight(provider, &ids, options, caller).await;
        for (machine, sighting) in machines.into_iter().zip(sightings.unwrap_or_default()) {
            machine.sighting = sighting;
        }
    }

    pub fn selected<'a>(
        &'a self,
        selects: &'a Selector,
    ) -> impl Iterator<Item = (&'a String, &'a Machine)> {
        (self.machines.iter()).filter(|(_, machine)| machine.is_selected(selects))
    }

    pub fn fitness<'a>(&self, machine: &'a Machine) -> Fitness<'a> {
        let instance = match &machine.sighting {
            Sighting::Found(instance) => instance,
            Sighting::Absent => return Fitness::Unfit("the cloud does not show its instance"),
            Sighting::Unknown => return Fitness::NotYet,
        };
        match instance.state() {
            _ if instance.is_ending() => Fitness::Gone,
            _ if !instance.cluster_tagged => Fitness::Unfit("its instance lacks the cluster's tag"),
            _ if !self.network_id.is_empty() && instance.network_id != self.network_id => {
                Fitness::Unfit("its instance is outside the cluster's network")
            }
            InstanceState::Running => Fitness::Fit(instance),
            InstanceState::Pending => Fitness::NotYet,
            _ => Fitness::Unfit("its instance is not running"),
        }
    }

    /// `sighting` counts only if no Node's providerID names the instance.
    pub fn verdict(&self, id: &str, selects: &Selector, sighting: Option<&Sighting>) -> Verdict {
        let machine = self.machines.get(id);
        let sighting = machine.map(|machine| &machine.sighting).or(sighting);
        let may_be = |node: &LoadBalancerNode| match sighting {
            _ if node.provider_id.ends_with(id) => true,
            Some(Sighting::Found(instance)) => is_alike(node, instance),
            // With nothing to compare, only a Node that names no machine at all could be this one's.
            // One that has no address and is not joining, such as kwok's, was never a backend.
            _ => {
                let may_have_served = node.joining || !node.addresses.is_empty();
                machine.is_none() && node.provider_id.is_empty() && may_have_served
            }
        };
        match (machine, sighting) {
            (Some(it), _) if it.is_selected(selects) || it.has(BackendRole::Unspecified) => {
                Verdict::Stays
            }
            (None, None | Some(Sighting::Unknown)) => Verdict::Unknown,
            (_, Some(Sighting::Found(instance))) if instance.is_ending() => Verdict::Goes,
            _ if self.unplaced.iter().any(may_be) => Verdict::Stays,
            (Some(it), _) if it.has(BackendRole::Serving) => Verdict::Unselected,
            (Some(_), _) => Verdict::Goes,
            (None, Some(Sighting::Found(instance))) if !instance.cluster_tagged => {
                Verdict::Stranger
            }
            // Absence is weak evidence: a blind read shows every backend so.
            (None, _) => Verdict::GoesIfReplaced,
        }
    }

    pub fn is_excluded(&self, id: &str) -> bool {
        (self.machines.get(id)).is_some_and(|machine| machine.has(BackendRole::Excluded))
    }

    pub fn every_instance(&self) -> Option<Vec<Arc<Instance>>> {
        let instances = self.machines.values().map(|one| one.instance().cloned());
        self.unplaced.is_empty().then(|| instances.collect())?
    }
}

impl Machine {
    fn has(&self, role: BackendRole) -> bool {
        self.nodes.iter().any(|node| node.role() == role)
    }

    fn is_selected(&self, selects: &Selector) -> bool {
        (self.nodes.iter()).any(|node| node.role() == BackendRole::Serving && selects(&node.labels))
    }

    fn instance(&self) -> Option<&Arc<Instance>> {
        match &self.sighting {
            Sighting::Found(instance) => Some(instance),
            _ => None,
        }
    }
}

/// Whether they share a name or an address.
fn is_alike(node: &LoadBalancerNode, instance: &Instance) -> bool {
    let is_its = |address: &String| instance.addresses.iter().any(|own| own.address == *address);
    instance.answers_to(&node.name) || node.addresses.iter().any(is_its)
}
