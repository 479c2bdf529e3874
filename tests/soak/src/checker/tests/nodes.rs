use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::{Fact::*, *};

fn deletion_after(facts: &[(u64, Fact)]) -> Vec<Rule> {
    let mut case = Case::after(facts);
    case.see(case.node().ready(false), Seen::Removed)
}

#[test]
fn only_death_or_its_owner_may_cost_a_machine_its_node() {
    assert_eq!(deletion_after(&[]), [Rule::LiveNodeDeleted]);
    assert_eq!(deletion_after(&[(1, Died)]), []);
    assert_eq!(deletion_after(&[(1, DeletedByUser)]), []);
}

#[test]
fn hiding_excuses_a_deletion_only_if_it_lasted_for_the_grace() {
    let live = [Rule::LiveNodeDeleted];
    assert_eq!(deletion_after(&[(0, Hidden), (29, Shown)]), live);
    assert_eq!(deletion_after(&[(0, Hidden), (30, Shown)]), []);
    let twice = [(0, Hidden), (20, Shown), (25, Hidden), (45, Shown)];
    assert_eq!(deletion_after(&twice), live);
    assert_eq!(
        deletion_after(&[(0, Hidden), (60, Shown), (61, Recovered)]),
        live
    );
}

#[test]
fn a_ready_node_stays_even_if_its_machine_is_dead() {
    let mut case = Case::after(&[(1, Died)]);
    assert_eq!(
        case.see(case.node(), Seen::Removed),
        [Rule::ReadyNodeDeleted]
    );
}

#[test]
fn a_deletion_counts_behind_a_finalizer_and_while_the_watch_is_down() {
    let mut case = Case::new();
    let held = (case.node().ready(false))
        .edit(|node| node.metadata.deletion_timestamp = Some(Time(Timestamp::now())));
    assert_eq!(case.see(held, Seen::Changed), [Rule::LiveNodeDeleted]);

    let mut case = Case::new();
    case.see(case.node(), Seen::Listed);
    case.checker.see_listing_end(&HashSet::from(["uid".into()]));
    assert_eq!(case.broken(), []);
    case.checker.see_listing_end(&HashSet::new());
    assert_eq!(case.broken(), [Rule::LiveNodeDeleted]);
}

#[test]
fn a_node_is_initialized_with_its_own_identity_before_its_taint_goes() {
    let judge = |edit: fn(TestNode) -> TestNode| {
        let mut case = Case::new();
        case.see(edit(case.node()), Seen::Changed)
    };
    fn no_id(node: TestNode) -> TestNode {
        node.edit(|node| node.spec = None)
    }
    fn no_address(node: TestNode) -> TestNode {
        node.edit(|node| node.status = None)
    }
    let wrong = [Rule::WrongInitialization];
    assert_eq!(judge(|node| node.pod_cidr(CIDR)), []);
    assert_eq!(judge(|node| no_address(no_id(node)).uninitialized()), []);
    assert_eq!(judge(no_id), wrong);
    assert_eq!(judge(no_address), wrong);
    assert_eq!(
        judge(|node| no_address(node).address("InternalIP", "10.9.9.9")),
        wrong
    );
    assert_eq!(
        judge(|node| node.uninitialized().provider_id("aws:///z/i-0")),
        wrong
    );
    assert_eq!(judge(|node| node.pod_cidr(GATEWAY_CIDR)), wrong);
}

#[test]
fn an_impostor_gets_no_labels_from_tags() {
    let mut case = Case::new();
    case.checker
        .launched(Machine::new(&case.instance, "impostor", CIDR));
    assert_eq!(case.see(case.node(), Seen::Changed), []);
    let labelled = case.node().label(POOL_LABEL, "first");
    assert_eq!(
        case.see(labelled, Seen::Changed),
        [Rule::WrongInitialization]
    );
}

#[test]
fn a_foreign_node_is_neither_written_nor_deleted() {
    let foreign = |version: &str| {
        let node = TestNode::foreign(0).annotation(FOREIGN_MARK, "true");
        node.edit(|node| node.metadata.resource_version = Some(version.into()))
    };
    let listed_twice = || {
        let mut case = Case::new();
        case.see(foreign("1"), Seen::Listed);
        assert_eq!(case.see(foreign("1"), Seen::Listed), []);
        case
    };
    let changed = [Rule::ForeignNodeChanged];
    assert_eq!(listed_twice().see(foreign("2"), Seen::Listed), changed);
    assert_eq!(listed_twice().see(foreign("1"), Seen::Removed), changed);
    let mut case = listed_twice();
    case.checker.see_listing_end(&HashSet::new());
    assert_eq!(case.broken(), changed);
}
