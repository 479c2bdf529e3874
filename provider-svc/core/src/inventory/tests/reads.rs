use std::time::Duration;

use crate::error::Code;
use bulkhead_proto::v1::InstanceState;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::fake_cloud::*;
use crate::{
    budget::Priority,
    cloud::ErrorKind,
    inventory::{Query, ReadOptions},
};

const STALE_OK: ReadOptions = ReadOptions {
    max_age: Some(Duration::ZERO),
    allow_stale: true,
};

#[tokio::test(start_paused = true)]
async fn ten_thousand_callers_for_one_cold_instance_cost_one_request() {
    let rig = Rig::with(3);
    let began = Instant::now();
    let answers = join_all((0..10_000).map(|_| rig.get(by_id(1)))).await;
    assert!(answers.iter().all(|answer| *answer == Ok(id(1))));
    assert!(
        began.elapsed() < LATENCY + Duration::from_millis(5),
        "sent at once when idle"
    );
    sleep(secs(600)).await;
    assert_eq!(rig.requests(), [Asked::Lookup(vec![id(1)])]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_has_an_answer_for_each_item_and_invalid_ones_cost_nothing() {
    let rig = Rig::with(98);
    let mut queries: Vec<_> = (0..99).map(by_id).collect();
    queries.extend([
        Query::ProviderId("fake://a/m*".into()),
        by_name("host-*"),
        by_name(""),
    ]);
    let caller = caller("test", Priority::Normal);
    let replies = rig
        .inventory
        .get_many(queries, ReadOptions::default(), &caller)
        .await;
    let codes: Vec<_> = replies
        .iter()
        .map(|r| r.as_ref().err().map(|s| s.code()))
        .collect();
    assert_eq!(codes[..98], [None; 98]);
    assert_eq!(codes[98], Some(Code::NotFound));
    assert_eq!(codes[99..], [Some(Code::InvalidArgument); 3]);
    assert_eq!(rig.requests(), [Asked::Lookup((0..99).map(id).collect())]);
}

#[tokio::test(start_paused = true)]
async fn fresh_reads_share_a_request_but_never_one_that_began_before_them() {
    let rig = Rig::with(1);
    let late = async {
        sleep(LATENCY / 2).await;
        rig.edit(0, |instance| instance.instance_type = "new".into());
        join_all((0..50).map(|_| rig.get_with(by_id(0), ReadOptions::fresh()))).await
    };
    let (early, late) = tokio::join!(rig.get_with(by_id(0), ReadOptions::fresh()), late);
    assert_eq!(early.unwrap().instance.instance_type, "");
    assert!(
        late.iter()
            .all(|a| a.as_ref().unwrap().instance.instance_type == "new")
    );
    assert_eq!(rig.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn absence_is_remembered_for_two_seconds_at_most() {
    let rig = Rig::with(0);
    for query in [by_id(0), by_name("host-0")] {
        rig.world().instances.clear();
        assert_eq!(
            rig.get_with(query.clone(), ReadOptions::fresh())
                .await
                .err(),
            Some(Code::NotFound)
        );
        rig.edit(0, |_| {});
        assert_eq!(rig.get(query.clone()).await, Err(Code::NotFound));
        sleep(secs(2)).await;
        assert_eq!(rig.get(query).await, Ok(id(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_must_fit_one_live_instance_in_the_network() {
    let rig = Rig::with(4);
    rig.edit(1, |instance| instance.short_names = vec!["host-0".into()]);
    rig.edit(2, |instance| instance.network_id = "other".into());
    assert_eq!(
        rig.get(by_name("host-0")).await,
        Err(Code::FailedPrecondition)
    );
    assert_eq!(
        rig.get(by_name(&id(2))).await,
        Err(Code::FailedPrecondition)
    );
    assert_eq!(rig.get(by_id(2)).await, Ok(id(2)));
    assert_eq!(rig.get(by_name("HOST-3.corp.example")).await, Ok(id(3)));

    rig.edit(0, |instance| instance.set_state(InstanceState::Terminated));
    assert_eq!(rig.get(by_name("host-0")).await, Ok(id(1)));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_was_found_absent_does_not_fall_back_to_its_old_holder() {
    let rig = Rig::with(1);
    assert_eq!(rig.get(by_name("host-0")).await, Ok(id(0)));
    rig.world().instances.clear();
    let fresh = rig.get_with(by_name("host-0"), ReadOptions::fresh()).await;
    assert_eq!(fresh.err(), Some(Code::NotFound));
    sleep(secs(5)).await;
    assert_eq!(rig.get(by_name("host-0")).await, Err(Code::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_write_outdates_the_cache_and_the_lookups_under_way() {
    let rig = Rig::with(1);
    rig.get(by_id(0)).await.unwrap();
    let after_write = async {
        sleep(LATENCY / 2).await;
        rig.edit(0, |instance| instance.instance_type = "new".into());
        rig.inventory.invalidate(&id(0));
        rig.get_with(by_id(0), ReadOptions::default()).await
    };
    let (_, answer) = tokio::join!(rig.get_with(by_id(0), ReadOptions::fresh()), after_write);
    assert_eq!(answer.unwrap().instance.instance_type, "new");
}

#[tokio::test(start_paused = true)]
async fn a_shared_read_outlives_the_caller_who_started_it() {
    let rig = Rig::with(1);
    let (quitter, stayer) =
        tokio::join!(timeout(LATENCY / 2, rig.get(by_id(0))), rig.get(by_id(0)));
    assert!(quitter.is_err());
    assert_eq!(stayer, Ok(id(0)));
    assert_eq!(rig.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_stale_answers_go_only_to_those_who_allow_them() {
    for kind in [
        ErrorKind::Unavailable,
        ErrorKind::Throttled,
        ErrorKind::Denied,
    ] {
        let rig = Rig::with(2);
        rig.get(by_id(0)).await.unwrap();
        rig.world().outage = Some(kind);
        let unknown = [Code::Unavailable, Code::FailedPrecondition];
        let fresh = rig.get_with(by_id(0), ReadOptions::fresh()).await;
        assert!(unknown.contains(&fresh.unwrap_err()));
        assert!(rig.get_with(by_id(0), STALE_OK).await.unwrap().stale);
        assert!(unknown.contains(&rig.get_with(by_id(1), STALE_OK).await.unwrap_err()));
    }
}

/// Asks as a controller does, until found. Returns when that was.
async fn join(rig: &Rig, number: usize) -> Instant {
    let caller = caller("controller", Priority::Joining);
    while (rig
        .inventory
        .get(by_id(number), ReadOptions::default(), &caller)
        .await)
        .is_err()
    {
        sleep(Duration::from_millis(250)).await;
    }
    Instant::now()
}

#[tokio::test(start_paused = true)]
async fn twenty_seconds_of_refusals_cost_few_attempts_and_all_join_soon_after() {
    for kind in [
        ErrorKind::Unavailable,
        ErrorKind::Throttled,
        ErrorKind::Denied,
    ] {
        let rig = Rig::with(500);
        let _watch = rig.inventory.watch();
        rig.world().outage = Some(kind);
        let outage = async {
            sleep(secs(20)).await;
            rig.world().outage = None;
            (rig.requests().len(), Instant::now())
        };
        let ((attempts, ended), joined) =
            tokio::join!(outage, join_all((0..500).map(|n| join(&rig, n))));
        assert!(attempts <= 30, "{kind:?}: {attempts} attempts");
        assert!(joined.iter().all(|at| *at < ended + secs(10)), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_zone_s_outage_holds_back_only_that_zone() {
    let rig = Rig::with(300);
    let _watch = rig.inventory.watch();
    rig.world().zone_down = Some("a");
    let joined = join_all((0..300).map(|n| timeout(secs(15), join(&rig, n)))).await;
    for (number, joined) in joined.iter().enumerate() {
        assert_eq!(joined.is_ok(), instance(number).zone != "a", "{number}");
    }
    assert!(
        rig.requests().len() < 30,
        "{} requests",
        rig.requests().len()
    );
    assert_eq!(
        rig.get(by_id(301)).await,
        Err(Code::Unavailable),
        "not absent"
    );
}

#[tokio::test(start_paused = true)]
async fn invented_zones_do_not_make_a_failed_batch_fan_out() {
    let rig = Rig::with(150);
    rig.world()
        .script
        .push_back((LATENCY, Some(ErrorKind::Unavailable)));
    let query = |n| Query::ProviderId(format!("fake://z{n}/{}", id(n)));
    let answers = join_all((0..150).map(|n| rig.get(query(n)))).await;
    assert!(answers.iter().all(Result::is_ok));
    assert!(
        rig.requests().len() <= 9,
        "{} requests",
        rig.requests().len()
    );
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_unknown_ids_delays_neither_a_joining_node_nor_a_modest_client() {
    let rig = Rig::with(2);
    let flood = |client: usize| {
        let inventory = rig.inventory.clone();
        let caller = caller(&format!("flood-{client}"), Priority::Normal);
        async move {
            for round in 1.. {
                let first = client * 100_000 + round * 1000;
                let queries = (first..first + 1000).map(by_id).collect();
                inventory
                    .get_many(queries, ReadOptions::default(), &caller)
                    .await;
            }
        }
    };
    for client in 0..8 {
        tokio::spawn(flood(client));
    }
    sleep(secs(10)).await;
    for (number, priority) in [(0, Priority::Joining), (1, Priority::Normal)] {
        let began = Instant::now();
        let name = by_name(&format!("host-{number}"));
        let caller = caller("other", priority);
        rig.inventory
            .get(name, ReadOptions::default(), &caller)
            .await
            .unwrap();
        assert!(
            began.elapsed() < secs(1),
            "{priority:?} waited {:?}",
            began.elapsed()
        );
    }
    let fits = |asked: &Asked| matches!(asked, Asked::Lookup(ids) if ids.len() <= BATCH);
    assert!(rig.requests().iter().all(fits));
}

#[tokio::test(start_paused = true)]
async fn a_client_s_queue_is_bounded_and_the_refusal_says_when_to_return() {
    let rig = Rig::with(0);
    let queries = (0..4001).map(by_id).collect();
    let caller = caller("greedy", Priority::Normal);
    let replies = rig
        .inventory
        .get_many(queries, ReadOptions::default(), &caller)
        .await;
    assert_eq!(replies[3999].as_ref().unwrap_err().code(), Code::NotFound);
    let refusal = replies[4000].as_ref().unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(refusal.message().contains("4000"));
    assert!(refusal.retry_after().is_some());
}

#[tokio::test(start_paused = true)]
async fn late_labels_delay_no_read_and_follow_once_they_are_allowed() {
    let rig = Rig::with(2);
    let _watch = rig.inventory.watch();
    rig.edit(0, |instance| instance.labels_pending = true);
    rig.world().labels_denied = true;
    let read = || timeout(secs(1), rig.get_with(by_id(0), ReadOptions::fresh()));
    assert!(read().await.unwrap().unwrap().instance.labels_pending);

    sleep(secs(20)).await;
    rig.world().labels_denied = false;
    sleep(secs(60)).await;
    let instance = read().await.unwrap().unwrap().instance;
    assert!(!instance.labels_pending && instance.labels["layer"] == "1");

    rig.world().requests.clear();
    sleep(secs(600)).await;
    assert!(rig.requests().iter().all(|asked| *asked == Asked::Page));
}
