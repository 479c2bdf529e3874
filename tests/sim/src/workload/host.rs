//! One machine, and what its kubelet and its owner can do.

use std::sync::Arc;

use bulkhead_proto::v1::{
    Address, AddressType, Instance, InstanceState, Manager, NetworkInterface,
};
use bulkhead_soak::checker::{Fact, MACHINE_MARK, Machine, OPT_IN_TAG, POOL_TAG};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::{
    clock,
    cloud::{TABLES, Versions},
    cluster::{is_deleted, items},
    random::chance,
    service_rules::DOOM_TAINT,
    world::{State, World},
};

pub(super) struct Host {
    pub world: Arc<World>,
    pub machine: Machine,
}

impl Host {
    /// Launches it, and registers its Node. It takes the name and pod CIDR of its `namesake`.
    pub fn launch(
        world: &Arc<World>,
        opted_in: bool,
        namesake: Option<&Self>,
        has_routes: bool,
    ) -> Self {
        let number = world.state().cloud.instances.len() + 1;
        let mut machine = namesake.map(|it| it.machine.clone()).unwrap_or(Machine {
            node_name: format!("host-{number}"),
            address: format!("10.0.0.{number}"),
            cidr: format!("2001:db8:0:{number:x}::/80"),
            needs_route: chance(0.8),
            ..Machine::default()
        });
        machine.id = format!("m{number:03}");
        machine.provider_id = format!("sim://{}", machine.id);
        machine.interface = format!("interface-{number}");
        machine.opted_in = opted_in;
        let host = Self {
            world: world.clone(),
            machine,
        };
        world.step(|state| {
            let Machine {
                id, needs_route, ..
            } = &host.machine;
            state.note(format_args!("launched {}", host.machine));
            state.checker.launched(host.machine.clone());
            let instance = Versions::new(host.instance(has_routes));
            state.cloud.instances.insert(id.clone(), instance);
            for table in TABLES.iter().filter(|_| has_routes && *needs_route) {
                state.set_route(table, host.cidr(), Some(id));
            }
        });
        host.register();
        host
    }

    fn instance(&self, forwarding: bool) -> Instance {
        let machine = &self.machine;
        let opt_in = machine.opted_in.then_some((OPT_IN_TAG, "true"));
        let tags = [(POOL_TAG, "first")].into_iter().chain(opt_in);
        Instance {
            id: machine.id.clone(),
            provider_id: machine.provider_id.clone(),
            addresses: vec![Address {
                r#type: AddressType::InternalIp.into(),
                address: machine.address.clone(),
                ..Address::default()
            }],
            state: InstanceState::Running.into(),
            instance_type: "small".into(),
            zone: "north-1".into(),
            region: "north".into(),
            tags: tags
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            names: vec![machine.node_name.clone()],
            member: true,
            cluster_tagged: true,
            network_id: "net".into(),
            interfaces: vec![NetworkInterface {
                id: machine.interface.clone(),
                forwarding,
                delegated_prefixes: Vec::from_iter(
                    (!machine.needs_route).then(|| machine.cidr.clone()),
                ),
                ..NetworkInterface::default()
            }],
            launched_at: Some(clock::system_time().into()),
            managed_by: Manager::None.into(),
            ..Instance::default()
        }
    }

    pub fn cidr(&self) -> IpNet {
        self.machine.cidr.parse().expect("a CIDR")
    }

    pub fn register(&self) {
        let machine = &self.machine;
        let mut node = ready_node(&machine.node_name, MACHINE_MARK, &machine.id);
        node["spec"]["taints"] = json!([{
            "key": "node.cloudprovider.kubernetes.io/uninitialized",
            "value": "true",
            "effect": "NoSchedule",
        }]);
        if chance(0.6) {
            node["spec"]["providerID"] = json!(machine.provider_id);
        }
        if machine.needs_route {
            node["spec"]["podCIDR"] = json!(machine.cidr);
            node["spec"]["podCIDRs"] = json!([machine.cidr]);
        }
        self.world.step(|state| state.cluster.create(node));
    }

    /// `None` once it has gone.
    pub fn node(&self, state: &State) -> Option<Arc<Value>> {
        state.cluster.node(&self.machine.node_name).ok()
    }

    pub fn is_deleted(&self, state: &State) -> bool {
        self.node(state).is_none_or(|node| is_deleted(&node))
    }

    pub async fn until_node_is_gone(&self) {
        self.world.until(|state| self.node(state).is_none()).await;
    }

    /// Also a heartbeat: it gives the Node a new version in any case.
    pub fn set_ready(&self, ready: bool) {
        let patch = json!({"status": {
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "Unknown" }}],
            "nodeInfo": {"bootID": clock::text()},
        }});
        let name = &self.machine.node_name;
        let _gone = (self.world).step(|state| state.cluster.patch_node(name, patch, true, true));
    }

    /// As the cluster autoscaler.
    pub fn set_doomed(&self, doomed: bool) {
        self.world.step(|state| {
            let node = self.node(state)?;
            let mut taints = items(&node["spec"]["taints"]).to_vec();
            taints.retain(|taint| taint["key"] != DOOM_TAINT);
            taints.extend(doomed.then(|| json!({"key": DOOM_TAINT, "effect": "NoSchedule"})));
            let patch = json!({"spec": {"taints": taints}});
            state.cluster.patch(node, patch, false, false).ok()
        });
    }

    pub fn record(&self, fact: Fact) {
        self.world
            .step(|state| state.record(&self.machine.id, fact));
    }

    pub fn edit_instance(&self, change: impl FnOnce(&mut Instance)) {
        (self.world).step(|state| state.cloud.edit(&self.machine.id, change));
    }

    pub fn set_hidden(&self, hidden: bool) {
        let id = &self.machine.id;
        self.world.step(|state| match hidden {
            true => state.cloud.hidden.insert(id.clone()),
            false => state.cloud.hidden.remove(id),
        });
    }

    /// As its owner. It has no Pods, so it is drained from the start.
    pub fn delete_node(&self) {
        self.record(Fact::Drained);
        self.record(Fact::DeletedByUser);
        let name = &self.machine.node_name;
        let _gone = (self.world).step(|state| state.cluster.delete_node(name, &Value::Null));
    }

    /// As its owner.
    pub fn terminate(&self) {
        self.record(Fact::Died);
        (self.world).step(|state| state.cloud.terminate(&self.machine.id));
    }
}

/// `mark` is the annotation that tells the checker whose it is.
pub(super) fn ready_node(name: &str, mark: &str, instance_id: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "annotations": {mark: instance_id}},
        "spec": {},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}
