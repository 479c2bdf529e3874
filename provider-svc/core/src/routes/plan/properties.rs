//! Random clusters, drawn from few destinations and instances so that they often collide.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};

use super::{tests::*, *};

const DESTINATIONS: &[&str] = &[
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.0.3.0/24",
    "10.128.0.0/16",
    "10.128.0.0/24",
    "10.129.0.0/24",
    "10.130.0.0/24",
    "10.131.0.0/24",
    "192.168.0.0/24",
    "::/0",
    "fd00::/64",
    "fd00:0:0:1::/64",
];
const SCOPES: &[&str] = &[
    "0.0.0.0/0",
    "10.128.0.0/9",
    "10.128.0.0/15",
    "::/0",
    "fd00::/48",
];
const IDS: &[&str] = &["a", "b", "c", "d", "e"];
const TARGETS: &[&str] = &[
    "a", "b", "c", "d", "e", "if-a", "if-b", "if-gone", "gone", "gw",
];

fn worlds() -> impl Strategy<Value = Network> {
    let routes = btree_map(select(DESTINATIONS), (select(TARGETS), any::<bool>()), 0..8);
    let parts = (
        vec(select(SCOPES), 1..4),
        vec(0..10u8, IDS.len()),
        vec((any::<bool>(), routes), 1..4),
        vec((select(DESTINATIONS), select(IDS)), 0..6),
        (vec(select(DESTINATIONS), 0..2), vec(select(IDS), 0..2)),
    );
    parts.prop_map(|(scope, kinds, tables, wanted, (keep, keep_instances))| {
        let mut world = Network::new(tables.len());
        for (id, kind) in IDS.iter().zip(kinds) {
            add_instance(&mut world, id, kind);
        }
        for (index, (exclusive, routes)) in tables.into_iter().enumerate() {
            world.tables[index].exclusive = exclusive;
            for (destination, (target, dead)) in routes {
                // A cloud shows a bare, dead interface only once its instance is gone.
                let bare = target == "if-a" || target == "if-b";
                world.route(index, destination, target, dead && !bare);
            }
        }
        for (destination, id) in wanted {
            world.want(destination, id);
        }
        world.desired.scope = scope.into_iter().map(cidr).collect();
        world.desired.keep = keep.into_iter().map(cidr).collect();
        world.desired.keep_instances = keep_instances.into_iter().map(String::from).collect();
        world
    })
}

fn add_instance(world: &mut Network, id: &str, kind: u8) {
    let unknown = TargetState::Unknown(Error::unavailable("down"));
    match kind {
        0 => drop(world.instances.insert(id.into(), unknown)),
        1 => drop(world.instances.insert(id.into(), TargetState::Absent)),
        2 => world.add(id, |one| one.set_state(InstanceState::Terminated)),
        3 => world.add(id, |one| one.set_state(InstanceState::Stopped)),
        4 => world.add(id, of_another_cluster),
        5 | 6 => world.add(id, |one| one.interfaces[0].forwarding = false),
        _ => world.add(id, |_| ()),
    }
}

fn after(world: &Network, steps: &[Step]) -> Network {
    let mut world = world.clone();
    for step in steps {
        for write in &step.writes {
            let table = &mut world.tables[write.table];
            assert_eq!(table.route_to(step.destination), write.was.as_ref());
            table.record(&write.change);
        }
        if let Some(target) = &step.forward {
            world.add(&target.id, |_| ());
        }
    }
    world
}

/// The rules again, written without the planner's help.
fn must_stay(world: &Network, route: &Route) -> bool {
    let DesiredRoutes {
        scope,
        keep,
        keep_instances,
        claims,
    } = &world.desired;
    let (destination, own_range) = (route.destination, cidr(VPC_RANGE));
    let id = route.target.name().trim_start_matches("if-");
    let is_dead = |id| matches!(world.state(id), TargetState::Found(one) if one.is_terminated());
    let in_doubt = match world.state(id) {
        TargetState::Found(one) => one.other_cluster_tagged,
        TargetState::Unknown(_) => true,
        TargetState::Absent => false,
    };
    let is_wanted =
        (claims.iter()).any(|one| one.destination == destination && one.instance_id == id);
    matches!(route.target, RouteTarget::Local | RouteTarget::Other(_))
        || !scope.iter().any(|range| range.contains(&destination))
        || destination.prefix_len() == 0
        || destination.contains(&own_range)
        || own_range.contains(&destination)
        || keep.contains(&destination)
        || keep_instances.contains(id)
        || in_doubt
        || (is_wanted && !is_dead(id))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_pass_converges_and_changes_only_what_is_ours(before in worlds()) {
        let steps = before.plan();
        let world = after(&before, &steps);

        let mut answered: Vec<_> = steps.iter().flat_map(|step| step.answers.clone()).collect();
        answered.sort_unstable();
        prop_assert!(answered.into_iter().eq(0..world.desired.claims.len()));

        for (old, new) in before.tables.iter().zip(&world.tables) {
            for route in old.routes.iter().filter(|route| must_stay(&before, route)) {
                prop_assert!(new.routes.contains(route), "{route:?} was changed");
            }
            for route in &new.routes {
                let claims = || world.desired.claims.iter();
                let claimed = claims().any(|claim| claim.destination == route.destination);
                let is_bare = matches!(route.target, RouteTarget::Interface(_));
                let may_be_kept = is_bare && !world.desired.keep_instances.is_empty();
                let may_be_anothers = (may_be_kept || !new.exclusive) && !route.blackhole;
                prop_assert!(
                    claimed || may_be_anothers || must_stay(&world, route),
                    "{route:?} was left behind"
                );
            }
        }
        for step in steps.iter().filter(|step| step.problem.is_none()) {
            for claim in step.answers.iter().map(|index| &world.desired.claims[*index]) {
                let target = instance(&claim.instance_id);
                for table in &world.tables {
                    let route = table.route_to(claim.destination);
                    prop_assert!(route.is_some_and(|route| route.target.leads_to(&target)));
                }
            }
        }
        for step in world.plan() {
            prop_assert!(step.writes.is_empty() && step.forward.is_none(), "{step:?}");
        }
    }
}
