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
fn an_excused_deletion_is_counted_once() {
    let mut case = Case::after(&[(0, Hidden)]);
    case.checker.see_deletion(&case.instance.id, case.at(30));
    assert_eq!(case.see(case.node().ready(false), Seen::Removed), []);
    assert_eq!(case.excused(), [(Excuse::DeniedForTheGrace, 1)]);

    let mut case = Case::after(&[(1, Died)]);
    case.see(case.node(), Seen::Listed);
    case.checker.see_listing_end(&HashSet::new(), case.at(1000));
    assert_eq!(case.broken(), []);
    assert_eq!(case.excused(), [(Excuse::ReadinessUnseen, 1)]);
}

#[test]
fn the_workload_s_report_does_not_hide_that_a_node_was_ready() {
    let mut case = Case::after(&[(1, Died)]);
    case.checker.see_deletion(&case.instance.id, case.at(2));
    assert_eq!(
        case.see(case.node(), Seen::Removed),
        [Rule::ReadyNodeDeleted]
    );
}

#[test]
fn the_owner_s_deletion_of_one_node_does_not_cover_the_next() {
    let mut case = Case::after(&[(1, DeletedByUser)]);
    assert_eq!(case.see(case.node(), Seen::Removed), []);
    case.checker
        .record(&case.instance.id, RegisteredAgain, case.at(1000));
    assert_eq!(
        case.see(case.node().ready(false), Seen::Removed),
        [Rule::LiveNodeDeleted]
    );
}

#[test]
fn only_its_owner_deletes_a_second_node() {
    let deletion_after = |facts| {
        let mut case = Case::after(facts);
        let rival = TestNode::named("rival").annotation(RIVAL_MARK, &case.instance.id);
        case.see(rival.annotation(FOREIGN_MARK, "true"), Seen::Removed)
    };
    assert_eq!(deletion_after(&[(1, RivalCame)]), [Rule::LiveNodeDeleted]);
    assert_eq!(deletion_after(&[(1, RivalCame), (2, RivalLeft)]), []);
}

#[test]
fn writes_that_are_undone_must_slow_down() {
    let mut case = Case::new();
    case.checker.see_undone_writes("node", 64, case.at(6));
    assert_eq!(case.broken(), []);
    case.checker.see_undone_writes("node", 65, case.at(6));
    assert_eq!(case.broken(), [Rule::WriteWar]);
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
    case.checker
        .see_listing_end(&HashSet::from(["uid".into()]), case.at(1000));
    assert_eq!(case.broken(), []);
    case.checker.see_listing_end(&HashSet::new(), case.at(1000));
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
        .launched(sim::machine(&case.instance, "impostor", CIDR));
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
    case.checker.see_listing_end(&HashSet::new(), case.at(1000));
    assert_eq!(case.broken(), changed);
}
