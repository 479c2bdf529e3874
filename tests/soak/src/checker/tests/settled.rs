use std::collections::HashMap;

use kube::ResourceExt;

use super::*;

/// The differences that remain if `spoil` changes a settled cluster.
fn unsettled(facts: &[(u64, Fact)], spoil: impl FnOnce(&Case, &mut Vec<Node>)) -> Vec<String> {
    let case = Case::after(facts);
    case.ec2.update(&case.instance.id, |instance| {
        instance.tag(TAGGING_TAG, "true");
        instance.tag(POOL_TAG, "blue");
        instance.interfaces[0].source_dest_check = false;
    });
    let route = Route::to_instance(CIDR, &case.instance);
    case.ec2
        .update_route_table(&case.table, |table| table.routes.push(route));
    let node = (case
        .node()
        .pod_cidr(CIDR)
        .label(POOL_LABEL, "blue")
        .finalizer(FINALIZER))
    .condition("NetworkUnavailable", "False", "RouteCreated");
    let mut nodes = vec![node.into()];
    spoil(&case, &mut nodes);
    let instances = HashMap::from_iter(
        case.ec2
            .instances()
            .into_iter()
            .map(|i| (i.id.clone(), sim::instance_state(&i))),
    );
    case.checker
        .unsettled(&nodes, &instances, |table| sim::routes(&case.ec2, table))
}

#[track_caller]
fn assert_lacks(what: &str, spoil: impl FnOnce(&Case, &mut Vec<Node>)) {
    let faults = unsettled(&[], spoil);
    assert!(
        matches!(&faults[..], [only] if only.contains(what)),
        "{faults:?}"
    );
}

#[test]
fn each_controller_s_work_is_looked_for() {
    assert_eq!(unsettled(&[], |_, _| {}), [""; 0]);
    let node = |edit: fn(TestNode) -> TestNode| {
        move |_: &Case, nodes: &mut Vec<Node>| {
            nodes[0] = edit(TestNode::named("").edit(|n| *n = nodes[0].clone())).into();
        }
    };
    let instance = |edit: fn(&mut Instance)| {
        move |case: &Case, _: &mut Vec<Node>| drop(case.ec2.update(&case.instance.id, edit))
    };
    assert_lacks("its Node", |_, nodes| nodes.clear());
    assert_lacks("finalizer", |_, nodes| nodes[0].finalizers_mut().clear());
    assert_lacks("initialization", |_, nodes| {
        nodes[0].status.as_mut().unwrap().addresses = None
    });
    assert_lacks("pod CIDR", |_, nodes| {
        nodes[0].spec.as_mut().unwrap().pod_cidrs = None
    });
    assert_lacks("taint", node(|node| node.taint(SHUTDOWN_TAINT)));
    assert_lacks(
        "Network",
        node(|node| node.condition("NetworkUnavailable", "True", "NoRoute")),
    );
    assert_lacks(
        "label",
        instance(|instance| instance.tag(POOL_TAG, "green")),
    );
    assert_lacks(
        "--tags",
        instance(|instance| drop(instance.tags.remove(TAGGING_TAG))),
    );
    assert_lacks(
        "forwarding",
        instance(|i| i.interfaces[0].source_dest_check = true),
    );
    assert_lacks("lacks the route", |case, _| {
        let elsewhere = Route::to_instance(CIDR, &case.ec2.launch());
        case.ec2
            .update_route_table(&case.table, |table| table.routes[2] = elsewhere);
    });
}

#[test]
fn a_dead_machine_leaves_neither_node_nor_route() {
    let faults = unsettled(&[(1, Fact::Died)], |_, _| {});
    assert!(faults[0].contains("the deletion of its Node"), "{faults:?}");
    assert!(faults[1].contains("still has a route"), "{faults:?}");
    let cleared = unsettled(&[(1, Fact::Died)], |case, nodes| {
        nodes.clear();
        case.ec2
            .update_route_table(&case.table, |table| drop(table.routes.pop()));
    });
    assert_eq!(cleared, [""; 0]);
}
