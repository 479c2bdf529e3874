use bulkhead_proto::v1::NetworkInterface;

use super::*;

pub(super) const VPC_RANGE: &str = "10.0.0.0/16";

pub(super) fn cidr(text: &str) -> IpNet {
    text.parse().unwrap()
}

/// Running and forwarding, with one interface: `if-` and its ID.
pub(super) fn instance(id: &str) -> Instance {
    Instance {
        id: id.into(),
        state: InstanceState::Running.into(),
        cluster_tagged: true,
        network_id: "net".into(),
        interfaces: vec![NetworkInterface {
            id: format!("if-{id}"),
            forwarding: true,
            ..NetworkInterface::default()
        }],
        ..Instance::default()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Network {
    pub desired: DesiredRoutes,
    pub tables: Vec<Table>,
    pub instances: BTreeMap<String, TargetState>,
}

impl Network {
    pub fn new(tables: usize) -> Self {
        let table = |number| Table {
            id: format!("t{number}"),
            exclusive: true,
            routes: vec![Route {
                destination: cidr(VPC_RANGE),
                target: RouteTarget::Local,
                blackhole: false,
            }],
        };
        Self {
            desired: DesiredRoutes {
                scope: vec![cidr("10.128.0.0/9"), cidr("fd00::/48")],
                ..DesiredRoutes::default()
            },
            tables: (0..tables).map(table).collect(),
            instances: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, id: &str, change: impl FnOnce(&mut Instance)) {
        let mut instance = instance(id);
        change(&mut instance);
        (self.instances).insert(id.into(), TargetState::Found(instance.into()));
    }

    pub fn want(&mut self, destination: &str, id: &str) {
        let running = || TargetState::Found(instance(id).into());
        self.instances.entry(id.into()).or_insert_with(running);
        self.desired.claims.push(Claim {
            index: self.desired.claims.len(),
            destination: cidr(destination),
            instance_id: id.into(),
            provider_id: id.into(),
        });
    }

    /// The target's name tells its kind: `gw…`, `if-…`, or an instance.
    pub fn route(&mut self, table: usize, destination: &str, target: &str, blackhole: bool) {
        let target = match target {
            name if name.starts_with("gw") => RouteTarget::Other(name.into()),
            name if name.starts_with("if-") => RouteTarget::Interface(name.into()),
            name => RouteTarget::Instance(name.into()),
        };
        self.tables[table].routes.push(Route {
            destination: cidr(destination),
            target,
            blackhole,
        });
    }

    pub fn state(&self, id: &str) -> TargetState {
        self.instances
            .get(id)
            .cloned()
            .unwrap_or(TargetState::Absent)
    }

    /// Looks up only what the planner asks for, as a sync does.
    pub fn plan(&self) -> Vec<Step> {
        let mut seen = TargetStates::default();
        let targets = self
            .desired
            .claims
            .iter()
            .map(|one| one.instance_id.clone());
        for id in targets.chain(other_instances(&self.desired, &self.tables)) {
            seen.add_instance(id.clone(), self.state(&id));
        }
        for id in unexplained_interfaces(self.situation(&seen)) {
            let behind = self.state(id.trim_start_matches("if-"));
            seen.add_interface(id, behind);
        }
        plan(self.situation(&seen))
    }

    fn situation<'a>(&'a self, seen: &'a TargetStates) -> Situation<'a> {
        Situation {
            desired: &self.desired,
            tables: &self.tables,
            seen,
            network_id: "net",
            capabilities: &[Capability::Ipv4Routes, Capability::Ipv6Routes],
        }
    }

    /// A line for each write, forwarding and problem.
    fn outline(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for step in self.plan() {
            let cidr = step.destination;
            let write = |one: &Write| format!("{:?} {cidr} t{}", one.change.action(), one.table);
            lines.extend(step.writes.iter().map(write));
            lines.extend(step.forward.map(|target| format!("Forward {}", target.id)));
            lines.extend(step.problem.map(|one| format!("{:?} {cidr}", one.kind)));
        }
        lines
    }
}

pub(super) fn of_another_cluster(instance: &mut Instance) {
    instance.cluster_tagged = false;
    instance.other_cluster_tagged = true;
}

#[test]
fn each_table_gets_what_it_lacks() {
    let mut world = Network::new(3);
    world.add("a", |a| a.interfaces[0].forwarding = false);
    world.add("b", |_| ());
    world.want("10.128.0.0/24", "a");
    world.route(0, "10.128.0.0/24", "if-a", false);
    world.route(1, "10.128.0.0/24", "b", false);
    let expected = [
        "Replace 10.128.0.0/24 t1",
        "Create 10.128.0.0/24 t2",
        "Forward a",
    ];
    assert_eq!(world.outline(), expected);
}

#[test]
fn blackholes_go_first_and_a_stopped_nodes_route_stays() {
    let mut world = Network::new(1);
    world.want("10.128.9.0/24", "new");
    world.add("stopped", |one| one.set_state(InstanceState::Stopped));
    world.want("10.128.1.0/24", "stopped");
    world.route(0, "10.128.1.0/24", "if-stopped", true);
    world.add("left", |_| ());
    world.route(0, "10.128.2.0/24", "left", false);
    world.add("dead", |one| one.set_state(InstanceState::Terminated));
    world.want("10.128.3.0/24", "dead");
    world.route(0, "10.128.3.0/24", "if-dead", true);
    let expected = [
        "Delete 10.128.3.0/24 t0",
        "Delete 10.128.2.0/24 t0",
        "Create 10.128.9.0/24 t0",
        "TargetDown 10.128.3.0/24",
    ];
    assert_eq!(world.outline(), expected);
}

#[test]
fn a_failed_or_empty_lookup_destroys_nothing() {
    let mut world = Network::new(1);
    let unknown = TargetState::Unknown(Error::unavailable("down"));
    world.instances.insert("a".into(), unknown);
    world.instances.insert("b".into(), TargetState::Absent);
    world.want("10.128.0.0/24", "a");
    world.want("10.128.1.0/24", "b");
    world.route(0, "10.128.0.0/24", "if-a", true);
    world.route(0, "10.128.1.0/24", "b", true);
    world.route(0, "10.128.2.0/24", "a", true);
    let expected = [
        "Unspecified 10.128.2.0/24",
        "Unspecified 10.128.0.0/24",
        "TargetDown 10.128.1.0/24",
    ];
    assert_eq!(world.outline(), expected);
}

#[test]
fn in_a_shared_table_another_clusters_routes_stay_until_its_instance_is_gone() {
    let mut world = Network::new(1);
    world.tables[0].exclusive = false;
    world.add("theirs", of_another_cluster);
    world.want("10.128.0.0/24", "a");
    world.route(0, "10.128.0.0/24", "theirs", false);
    world.route(0, "10.128.1.0/24", "if-theirs", true);
    world.route(0, "10.128.2.0/24", "not-yet-visible", false);
    assert_eq!(world.outline(), ["Occupied 10.128.0.0/24"]);

    world.add("theirs", |theirs| {
        of_another_cluster(theirs);
        theirs.set_state(InstanceState::Terminated);
    });
    let expected = ["Delete 10.128.1.0/24 t0", "Replace 10.128.0.0/24 t0"];
    assert_eq!(world.outline(), expected);
}

#[test]
fn no_scope_opens_the_default_route_or_the_networks_own_range() {
    let mut world = Network::new(1);
    world.desired.scope = vec![cidr("0.0.0.0/0")];
    world.add("nat", |_| ());
    for destination in ["0.0.0.0/0", "10.0.0.0/8", "10.0.1.0/24"] {
        world.route(0, destination, "nat", false);
    }
    assert!(world.outline().is_empty());
    world.want("0.0.0.0/0", "a");
    world.want("10.0.0.0/15", "b");
    world.want("172.16.0.0/24", "c");
    let expected = [
        "NotAllowed 0.0.0.0/0",
        "NotAllowed 10.0.0.0/15",
        "Create 172.16.0.0/24 t0",
    ];
    assert_eq!(world.outline(), expected);
}

#[test]
fn a_target_elsewhere_gets_no_route_but_an_untagged_one_does() {
    let mut world = Network::new(1);
    world.add("theirs", of_another_cluster);
    world.add("far", |far| far.network_id = "other".into());
    world.add("untagged", |one| one.cluster_tagged = false);
    for (third, id) in ["theirs", "far", "untagged"].into_iter().enumerate() {
        world.want(&format!("10.128.{third}.0/24"), id);
    }
    let expected = [
        "NotAllowed 10.128.0.0/24",
        "NotAllowed 10.128.1.0/24",
        "Create 10.128.2.0/24 t0",
    ];
    assert_eq!(world.outline(), expected);
}

#[test]
fn a_delegated_prefix_needs_no_route_even_outside_the_scope() {
    let mut world = Network::new(1);
    world.add("a", |a| {
        a.interfaces[0].forwarding = false;
        a.interfaces[0].delegated_prefixes = vec!["2001:db8::/80".into()];
    });
    world.want("2001:db8::/80", "a");
    world.want("2001:db8:1::/80", "a");
    assert_eq!(world.outline(), ["NotAllowed 2001:db8:1::/80"]);
}

#[test]
fn a_contested_destination_is_left_as_it_is_until_a_claimant_dies() {
    let mut world = Network::new(1);
    world.want("10.128.0.0/24", "a");
    world.want("10.128.0.0/24", "b");
    world.route(0, "10.128.0.0/24", "a", false);
    assert_eq!(world.outline(), ["Contested 10.128.0.0/24"; 2]);
    world.add("a", |a| a.set_state(InstanceState::Terminated));
    let expected = ["TargetDown 10.128.0.0/24", "Replace 10.128.0.0/24 t0"];
    assert_eq!(world.outline(), expected);
}

#[test]
fn of_nested_claims_the_narrower_wins_unless_the_wider_was_there_first() {
    let mut world = Network::new(1);
    world.want("10.128.0.0/16", "wide");
    world.want("10.128.7.0/24", "narrow");
    let expected = ["Contested 10.128.0.0/16", "Create 10.128.7.0/24 t0"];
    assert_eq!(world.outline(), expected);
    world.route(0, "10.128.0.0/16", "wide", false);
    let expected = ["Contested 10.128.0.0/16", "Contested 10.128.7.0/24"];
    assert_eq!(world.outline(), expected);
}
