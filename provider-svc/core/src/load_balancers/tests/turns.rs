use std::time::Duration;

use bulkhead_proto::v1::{
    BackendRole::Excluded,
    DeleteLoadBalancerRequest,
    LoadBalancerState::{Failed, Ready, Superseded},
};
use tokio::time::{Instant, sleep};

use super::rig::{Rig, ids, node, request, serving, spec};
use crate::{cloud::balancing::BackendEdit::Add, error::Code, inventory::tests::fake_cloud::secs};

const MOMENT: Duration = Duration::from_millis(200);

/// The next creation waits 10 s for its token, and the next edit of backends a second.
async fn with_the_budget_spent() -> Rig {
    let rig = Rig::with_web_on([0]);
    rig.sync(request("first", serving(0..10))).await;
    rig.world.lock().edits.clear();
    rig.world.lock().created.clear();
    rig
}

#[tokio::test(start_paused = true)]
async fn nodes_that_join_during_the_wait_for_a_token_share_the_request() {
    let rig = with_the_budget_spent().await;
    let mut calls = Vec::new();
    for last in 1..=3 {
        calls.push(rig.start(request("web", serving(0..=last))));
        sleep(MOMENT).await;
    }
    let results = futures::future::join_all(calls).await;
    let states = results.into_iter().map(|it| it.unwrap()[0].state());
    assert_eq!(Vec::from_iter(states), [Ready, Superseded, Ready]);
    assert_eq!(rig.world.lock().edits, [(Add, ids(1..=3))]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_reprieved_during_the_wait_stays() {
    let rig = with_the_budget_spent().await;
    let doomed = rig.start(request("web", vec![node(0, Excluded)]));
    sleep(MOMENT).await;
    rig.sync(request("web", serving([0]))).await;
    assert!(!doomed.await.unwrap()[0].excluded_are_out);
    assert!(rig.world.lock().edits.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_creation_keeps_its_place_while_nodes_come_and_takes_the_latest_spec() {
    let rig = with_the_budget_spent().await;
    let named = |name: &str, nodes| {
        let mut request = request("new", serving(0..nodes));
        request.specs[0].name = name.into();
        request
    };
    let mistaken = rig.start(named("mistaken", 1));
    for nodes in 1..=12 {
        sleep(secs(1)).await;
        rig.start(named("meant", nodes));
    }
    assert_eq!(mistaken.await.unwrap()[0].state(), Superseded);
    assert_eq!(rig.world.lock().created, ["meant"]);
}

#[tokio::test(start_paused = true)]
async fn no_earlier_sync_creates_anything_after_a_deletion() {
    let rig = with_the_budget_spent().await;
    let numbered = |sequence| {
        let mut request = request("new", serving([0]));
        request.sequence = sequence;
        request
    };
    let waiting = rig.start(numbered(1));
    sleep(secs(1)).await;
    let deletion = DeleteLoadBalancerRequest {
        spec: Some(spec("new")),
        sequence: 3,
        ..Default::default()
    };
    assert!(rig.call().delete(deletion).await.unwrap().gone);
    assert_eq!(waiting.await.unwrap()[0].state(), Superseded);
    assert_eq!(rig.sync(numbered(2)).await.state(), Superseded);
    assert!(rig.world.lock().created.is_empty());
    assert_eq!(rig.sync(numbered(4)).await.state(), Ready);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_created_once_the_authority_has_run_out() {
    let rig = with_the_budget_spent().await;
    let mut many = request("new", serving([0]));
    many.specs = (0..10).map(|it| spec(&format!("new-{it}"))).collect();
    let began = Instant::now();
    let outcome = rig.call().sync(many, drop).unwrap().await;
    assert_eq!(outcome.unwrap_err().code(), Code::Aborted);
    assert_eq!(began.elapsed().as_secs(), 60);
    let created = rig.world.lock().created.len();
    assert!((1..10).contains(&created), "{created}");
    sleep(secs(120)).await;
    assert_eq!(rig.world.lock().created.len(), created);
}

#[tokio::test(start_paused = true)]
async fn a_check_for_drift_gives_way() {
    let rig = with_the_budget_spent().await;
    let mut check = request("new", serving([0]));
    check.background = true;
    let earlier = rig.start(check.clone());
    sleep(secs(1)).await;
    let urgent = rig.start(request("new", serving([0])));
    assert_eq!(rig.sync(check).await.state(), Superseded);
    assert_eq!(earlier.await.unwrap()[0].state(), Superseded);
    assert_eq!(urgent.await.unwrap()[0].state(), Ready);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_spec_or_a_panic_fails_one_service_alone() {
    let rig = Rig::with_web_on([]);
    let mut all = request("web", serving([0]));
    all.specs.extend([spec("not/a/uid"), spec("other")]);
    all.specs[2].name = "panics".into();
    let results = rig.start(all).await.unwrap();
    let states = Vec::from_iter(results.iter().map(|it| (&*it.uid, it.state())));
    let expected = [("not/a/uid", Failed), ("other", Failed), ("web", Ready)];
    assert_eq!(states, expected);
}
