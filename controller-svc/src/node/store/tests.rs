use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;

fn store() -> (Nodes, UnboundedReceiver<Change>) {
    let nodes = Nodes::new(NodeSelector::default());
    nodes.set_cloud(Cloud::for_tests());
    let (sender, changes) = unbounded_channel();
    nodes.subscribe(sender);
    nodes.begin_listing();
    (nodes, changes)
}

fn at(version: u64, node: &Node) -> Versioned {
    let node = node.clone();
    Versioned { node, version }
}

/// `+name` for an addition, `-name` for a deletion and `~name` for a change.
fn announced(changes: &mut UnboundedReceiver<Change>) -> Vec<String> {
    let spell = |change| match change {
        Change::Node { old, new } => match (old, new) {
            (None, Some(new)) => format!("+{}", new.name),
            (Some(old), None) => format!("-{}", old.name),
            (old, _) => format!("~{}", old.unwrap().name),
        },
        _ => unreachable!(),
    };
    std::iter::from_fn(|| changes.try_recv().ok())
        .map(spell)
        .collect()
}

#[test]
fn a_heartbeat_moves_the_version_and_is_not_announced() {
    let (nodes, mut changes) = store();
    let node = Node::named("a");
    (1..=3).for_each(|version| nodes.observe(at(version, &node)));
    assert_eq!(announced(&mut changes), ["+a"]);
    assert_eq!(nodes.get_versioned("a").unwrap().1, 3);
}

#[test]
fn a_relist_announces_missed_deletions_and_reused_names() {
    let (nodes, mut changes) = store();
    let [kept, unreadable, gone, mut reused] =
        ["kept", "unreadable", "gone", "reused"].map(|name| Node::named(name).claiming("m1"));
    for node in [&kept, &unreadable, &gone, &reused] {
        nodes.observe(at(1, node));
    }
    announced(&mut changes);

    nodes.begin_listing();
    reused.uid = "another".into();
    nodes.observe(at(1, &kept));
    nodes.keep("unreadable");
    nodes.observe(at(2, &reused.claiming("m2")));
    nodes.end_listing();
    assert_eq!(announced(&mut changes), ["-reused", "+reused", "-gone"]);
    assert_eq!(nodes.claimants("m1"), ["kept".into(), "unreadable".into()]);
    assert!(nodes.was_deleted_lately("reused") && !nodes.was_deleted_lately("kept"));
}

#[test]
fn a_lagging_watch_does_not_undo_a_write_but_a_new_listing_is_believed() {
    let (nodes, _changes) = store();
    let written = Node::named("a");
    let tainted = written.clone().tainted();
    nodes.observe(at(1, &tainted));
    nodes.refresh(at(3, &written));
    nodes.observe(at(2, &tainted));
    assert!(!nodes.get("a").unwrap().is_uninitialized());

    nodes.begin_listing();
    nodes.observe(at(1, &tainted));
    assert!(nodes.get("a").unwrap().is_uninitialized());
}

#[test]
fn a_late_answer_does_not_bring_a_deleted_node_back() {
    let (nodes, _changes) = store();
    nodes.observe(at(1, &Node::named("a")));
    nodes.remove("a");
    nodes.refresh(at(2, &Node::named("a")));
    assert!(nodes.get("a").is_none());
}

#[test]
fn nodes_are_judged_once_the_naming_is_known() {
    let nodes = Nodes::new(NodeSelector::default());
    nodes.observe(at(1, &Node::named("a").claiming("m1")));
    assert!(nodes.claimants("m1").is_empty());
    nodes.set_cloud(Cloud::for_tests());
    assert_eq!(nodes.claimants("m1"), ["a".into()]);
}

#[test]
fn namesakes_are_the_nodes_without_a_provider_id_that_the_instance_answers_to() {
    let (nodes, _changes) = store();
    for name in ["host-1", "host-1.corp", "host-10"] {
        nodes.observe(at(1, &Node::named(name)));
    }
    nodes.observe(at(1, &Node::named("host-1.claimed").claiming("m1")));
    let instance = Instance {
        short_names: vec!["host-1".into()],
        ..Instance::default()
    };
    let expected = ["host-1".into(), "host-1.corp".into()];
    assert_eq!(nodes.namesakes(&instance), expected);
}
