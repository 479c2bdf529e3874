use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;

fn view() -> (Nodes, UnboundedReceiver<Change>) {
    let nodes = Nodes::new(NodeSelector::default());
    nodes.set_cloud(Cloud::for_tests());
    let (sender, events) = unbounded_channel();
    nodes.subscribe(sender);
    (nodes, events)
}

fn at(version: u64, node: &Node) -> Versioned {
    let node = node.clone();
    Versioned { node, version }
}

fn list(nodes: &Nodes, listed: &[&Node]) -> Listing {
    let listing = nodes.lose_currency();
    let pages = listed.iter().map(|node| Event::InitApply(at(1, node)));
    for event in [Event::Init]
        .into_iter()
        .chain(pages)
        .chain([Event::InitDone])
    {
        nodes.apply(event, listing);
    }
    listing
}

/// `+name` for an addition, `-name` for a deletion and `~name` for a change.
fn announced(events: &mut UnboundedReceiver<Change>) -> Vec<String> {
    let spell = |event| match event {
        Change::Node { old: None, new } => format!("+{}", new.unwrap().name),
        Change::Node { old, new: None } => format!("-{}", old.unwrap().name),
        Change::Node { old, .. } => format!("~{}", old.unwrap().name),
        Change::Resumed { listed: true } => "listed".into(),
        _ => "something else".into(),
    };
    std::iter::from_fn(|| events.try_recv().ok())
        .map(spell)
        .collect()
}

#[test]
fn a_heartbeat_moves_the_version_and_is_not_announced() {
    let ((nodes, mut events), node) = (view(), Node::named("a"));
    let listing = list(&nodes, &[&node]);
    nodes.apply(Event::Apply(at(3, &node)), listing);
    assert_eq!(announced(&mut events), ["+a", "listed"]);
    assert_eq!(nodes.get_versioned("a").unwrap().1, 3);
}

#[test]
fn a_relist_announces_missed_deletions_and_reused_names() {
    let (nodes, mut events) = view();
    let [kept, gone, mut reused] =
        ["kept", "gone", "reused"].map(|name| Node::named(name).claiming("m1"));
    list(&nodes, &[&kept, &gone, &reused]);
    announced(&mut events);

    reused.uid = "another".into();
    list(&nodes, &[&kept, &reused.claiming("m2")]);
    assert_eq!(
        announced(&mut events),
        ["-reused", "+reused", "-gone", "listed"]
    );
    assert_eq!(nodes.claimants("m1"), ["kept".into()]);
    assert!(nodes.was_deleted_lately("reused") && !nodes.was_deleted_lately("kept"));
}

#[test]
fn a_listing_that_began_before_the_call_for_one_makes_nothing_current() {
    let (nodes, _events) = view();
    let earlier = nodes.lose_currency();
    nodes.list_again();
    nodes.apply(Event::InitDone, earlier);
    assert_eq!(nodes.current(), None);
    let later = list(&nodes, &[]);
    assert_eq!(nodes.current(), Some(later));
}

#[test]
fn a_lagging_watch_does_not_undo_a_write_but_a_new_listing_is_believed() {
    let ((nodes, _events), written) = (view(), Node::named("a"));
    let tainted = written.clone().tainted();
    let listing = list(&nodes, &[&tainted]);
    nodes.refresh(at(3, &written), Some(listing));
    nodes.apply(Event::Apply(at(2, &tainted)), listing);
    assert!(!nodes.get("a").unwrap().is_uninitialized());

    list(&nodes, &[&tainted]);
    nodes.refresh(at(4, &written), Some(listing));
    assert!(nodes.get("a").unwrap().is_uninitialized());
}

#[test]
fn a_late_answer_does_not_bring_a_deleted_node_back() {
    let ((nodes, _events), node) = (view(), Node::named("a"));
    let listing = list(&nodes, &[&node]);
    nodes.apply(Event::Delete(at(3, &node)), listing);
    nodes.refresh(at(2, &node), Some(listing));
    assert!(nodes.get("a").is_none());
}

#[test]
fn a_comeback_has_a_deleted_nodes_cidr_and_its_instance_or_name_or_is_among_the_first_arrivals() {
    let (nodes, _events) = view();
    let routed = |name: &str, id, cidr: &str| Node {
        pod_cidrs: vec![cidr.into()],
        ..Node::named(name).claiming(id)
    };
    let listing = list(&nodes, &[&routed("a", "m1", "A")]);
    nodes.apply(Event::Delete(at(2, &routed("a", "m1", "A"))), listing);
    for serial in 0..10 {
        nodes.apply(
            Event::Apply(at(3, &routed(&format!("new-{serial}"), "m9", "B"))),
            listing,
        );
    }
    assert_eq!(nodes.comebacks(), 3);
    for (node, comebacks) in [
        (routed("a", "m2", "C"), 3),
        (routed("renamed", "m1", "A"), 4),
    ] {
        nodes.apply(Event::Apply(at(4, &node)), listing);
        assert_eq!(nodes.comebacks(), comebacks);
    }
}
