use bulkhead_proto::v1::{
    BackendRole::{Excluded, Unspecified},
    InstanceState, LoadBalancerProblemKind, LoadBalancerState,
};

use super::rig::{Rig, ids, node, request, serving};
use crate::{
    cloud::{
        ErrorKind,
        balancing::BackendEdit::{Add, Remove},
    },
    inventory::tests::fake_cloud::{id, secs},
};

#[tokio::test(start_paused = true)]
async fn new_backends_come_before_old_ones_go_and_a_repeat_sends_nothing() {
    let rig = Rig::with_web_on([0, 1, 2]);
    let mut nodes = serving([0, 3]);
    nodes.extend([node(1, Excluded), node(4, Excluded), node(5, Unspecified)]);
    for changes in [2, 0] {
        let result = rig.sync(request("web", nodes.clone())).await;
        assert_eq!(result.state(), LoadBalancerState::Ready);
        assert_eq!(result.changes.len(), changes);
        assert!(result.excluded_are_out);
    }
    let edits = [(Add, ids([3])), (Remove, ids([1, 2]))];
    assert_eq!(rig.world.lock().edits, edits);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_reports_the_same_changes_and_sends_nothing() {
    let rig = Rig::with_web_on([0]);
    let mut dry = request("web", serving(1..13));
    dry.dry_run = true;
    let foreseen = rig.sync(dry).await.changes;
    assert!(rig.world.lock().edits.is_empty());
    assert_eq!(foreseen.len(), 3);
    let made = rig.sync(request("web", serving(1..13))).await.changes;
    assert_eq!(foreseen, made);
}

#[tokio::test(start_paused = true)]
async fn a_failing_inventory_removes_only_excluded_nodes() {
    let rig = Rig::with_web_on([0, 1, 2]);
    rig.machines.world().outage = Some(ErrorKind::Unavailable);
    let nodes = [serving([0, 3]), vec![node(1, Excluded)]].concat();
    let result = rig.sync(request("web", nodes)).await;
    assert_eq!(rig.web(), ids([0, 2]));
    assert_eq!(result.state(), LoadBalancerState::InProgress);
}

#[tokio::test(start_paused = true)]
async fn backends_stay_when_tags_provider_ids_or_instances_go_missing() {
    for fault in ["tags", "provider IDs", "instances", "both"] {
        let rig = Rig::with_web_on(0..3);
        let mut nodes = serving(0..4);
        for (number, node) in nodes.iter_mut().enumerate().take(3) {
            rig.machines
                .edit(number, |it| it.cluster_tagged = fault != "tags");
            if ["provider IDs", "both"].contains(&fault) {
                node.provider_id.clear();
            }
            if ["instances", "both"].contains(&fault) {
                rig.machines.world().instances.remove(&id(number));
            }
        }
        rig.sync(request("web", nodes)).await;
        assert_eq!(rig.web(), ids(0..4), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_spec_gets_few_problems_and_hides_no_backend_that_is_still_to_come() {
    let rig = Rig::with_web_on([0]);
    let mut bad = request("web", serving(0..2));
    bad.specs[0].source_ranges = (0..1000).map(|it| it.to_string()).collect();
    let kinds = async || {
        let result = rig.sync(bad.clone()).await;
        assert_eq!(result.warnings.len(), 20);
        Vec::from_iter(result.errors.iter().map(|it| it.kind()))
    };
    let invalid = [LoadBalancerProblemKind::Invalid; 20];
    rig.machines.world().outage = Some(ErrorKind::Unavailable);
    let backend = [LoadBalancerProblemKind::Backend];
    assert_eq!(kinds().await, [&invalid[..], &backend].concat());

    rig.machines.world().outage = None;
    tokio::time::sleep(secs(120)).await;
    assert_eq!((kinds().await, rig.web()), (invalid.into(), ids(0..2)));
    let plan = rig.call().plan(&bad.specs).unwrap().remove(0);
    assert_eq!((plan.errors.len(), plan.warnings.len()), (20, 20));
}

#[tokio::test(start_paused = true)]
async fn a_node_with_only_a_name_keeps_its_namesake_and_while_it_joins_what_the_cloud_hides() {
    for (joining, kept) in [(false, ids([0, 4])), (true, ids([0, 3, 4]))] {
        let rig = Rig::with_web_on(0..5);
        rig.machines.world().instances.remove(&id(3));
        let mut bare = [node(4, Unspecified), node(9, Unspecified)];
        for node in &mut bare {
            node.provider_id.clear();
            node.addresses.clear();
            node.joining = joining;
        }
        let nodes = [serving([0]), vec![node(1, Excluded)], bare.into()].concat();
        let result = rig.sync(request("web", nodes)).await;
        assert_eq!(rig.web(), kept);
        assert!(result.excluded_are_out);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_was_added_by_hand_stays_with_a_warning() {
    let rig = Rig::with_web_on([0, 1]);
    rig.machines.edit(1, |it| it.cluster_tagged = false);
    let result = rig.sync(request("web", serving([0]))).await;
    assert_eq!(rig.web(), ids([0, 1]));
    assert!(result.warnings[0].message.ends_with(&id(1)));
}

#[tokio::test(start_paused = true)]
async fn working_backends_stay_until_another_has_had_time_to_become_healthy() {
    let rig = Rig::with_web_on([0, 1]);
    let mut narrowed = request("web", serving(0..3));
    narrowed.specs[0]
        .annotations
        .insert("edge".into(), String::new());
    let result = rig.sync(narrowed.clone()).await;
    assert_eq!(rig.web(), ids([0, 1]));
    assert!(
        result.warnings[0]
            .message
            .starts_with("no Node is eligible")
    );

    narrowed.nodes[2]
        .labels
        .insert("edge".into(), String::new());
    // However long there was nothing to move to, the wait counts from the addition.
    tokio::time::sleep(secs(600)).await;
    let result = rig.sync(narrowed.clone()).await;
    assert_eq!(rig.web(), ids(0..3));
    assert_eq!(result.state(), LoadBalancerState::Ready);
    assert!(result.warnings[0].message.contains("stays for 5 minutes"));
    assert_eq!(result.retry_after.unwrap().seconds, 300);

    tokio::time::sleep(secs(290)).await;
    narrowed.nodes[0].set_role(Excluded);
    rig.sync(narrowed.clone()).await;
    assert_eq!(rig.web(), ids([1, 2]));

    tokio::time::sleep(secs(10)).await;
    let result = rig.sync(narrowed).await;
    assert_eq!((rig.web(), result.warnings), (ids([2]), Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn an_unselected_backend_goes_at_once_if_a_selected_one_was_there_before() {
    let rig = Rig::with_web_on([0, 1]);
    let mut narrowed = request("web", serving(0..3));
    narrowed.specs[0].annotations = [("edge".into(), String::new())].into();
    for node in &mut narrowed.nodes[1..] {
        node.labels.insert("edge".into(), String::new());
    }
    rig.sync(narrowed).await;
    assert_eq!(rig.web(), ids([1, 2]));
}

#[tokio::test(start_paused = true)]
async fn no_nodes_must_be_said() {
    let rig = Rig::with_web_on([0]);
    let mut empty = request("web", Vec::new());
    assert!(rig.call().sync(empty.clone(), drop).is_err());
    empty.no_nodes = true;
    rig.sync(empty).await;
    assert_eq!(rig.web(), ids([]));
}

#[tokio::test(start_paused = true)]
async fn a_stopped_or_refused_instance_holds_up_no_other_and_is_added_later() {
    for names_the_bad in [true, false] {
        let rig = Rig::with_web_on([]);
        (rig.machines).edit(2, |it| it.set_state(InstanceState::Stopped));
        rig.world.lock().bad.insert(id(5));
        rig.world.lock().names_the_bad = names_the_bad;
        let result = rig.sync(request("web", serving(0..8))).await;
        assert_eq!(rig.web(), ids([0, 1, 3, 4, 6, 7]));
        assert_eq!(result.state(), LoadBalancerState::Ready);
        let named = result
            .warnings
            .iter()
            .map(|it| it.message.rsplit(' ').next().unwrap());
        assert_eq!(Vec::from_iter(named), ["host-2", "host-5"]);

        rig.world.lock().edits.clear();
        rig.sync(request("web", serving(0..9))).await;
        assert_eq!(rig.world.lock().edits, [(Add, ids([8]))]);

        rig.world.lock().bad.clear();
        tokio::time::sleep(secs(1 + result.retry_after.unwrap().seconds as u64)).await;
        rig.sync(request("web", serving(0..9))).await;
        assert!(rig.web().contains(&id(5)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_tries_a_refused_instance_once_however_long_it_lasts() {
    let rig = Rig::with_web_on([0]);
    rig.world.lock().bad.extend(ids(1..13));
    let nodes = [serving(1..13), vec![node(0, Excluded)]].concat();
    let result = rig.sync(request("web", nodes)).await;
    let edits = rig.world.lock().edits.clone();
    let alone = edits
        .iter()
        .filter(|(edit, ids)| *edit == Add && ids.len() == 1);
    assert_eq!(
        Vec::from_iter(alone.map(|(_, ids)| ids[0].clone())),
        ids(1..13)
    );
    assert!(result.excluded_are_out);
    // The first refusals have run out meanwhile.
    assert_eq!(result.retry_after.unwrap().seconds, 3);
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_makes_room_first_or_names_the_quota() {
    let rig = Rig::with_web_on([0, 1]);
    rig.world.lock().quota = Some(2);
    let result = rig.sync(request("web", serving([0, 2]))).await;
    assert_eq!((rig.web(), result.errors), (ids([0, 2]), Vec::new()));

    let result = rig.sync(request("web", serving([0, 2, 3]))).await;
    assert_eq!(result.errors[0].kind(), LoadBalancerProblemKind::Quota);
}
