use std::time::Duration;

use crate::error::Code;
use futures::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep, timeout};

use super::fake_cloud::*;
use crate::{budget::Priority, cloud::ErrorKind, inventory::ReadOptions};

#[tokio::test(start_paused = true)]
async fn watchers_share_one_refresh_and_without_callers_nothing_is_asked() {
    let rig = Rig::with(10);
    sleep(secs(600)).await;
    assert_eq!(rig.requests(), []);

    let watches: Vec<_> = (0..100).map(|_| rig.inventory.watch()).collect();
    sleep(secs(299)).await;
    assert_eq!(rig.requests(), vec![Asked::Page; 10]);

    drop(watches);
    sleep(secs(600)).await;
    assert_eq!(rig.requests().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_misses_turns_into_a_listing() {
    for names in [false, true] {
        let rig = Rig::with(5000);
        let query = |n| {
            if names {
                by_name(&format!("host-{n}"))
            } else {
                by_id(n)
            }
        };
        let found = stream::iter(0..5000)
            .map(|n| rig.get(query(n)))
            .buffered(20);
        assert!(found.all(|found| async move { found.is_ok() }).await);
        assert!(rig.requests().len() <= 10, "{:?}", rig.requests().len());
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_backlog_that_accepts_only_reads_made_since_it_began() {
    let rig = Rig::with(1000);
    let began = Instant::now();
    sleep(LATENCY).await;
    let get = |n| {
        let options = ReadOptions {
            max_age: Some(began.elapsed()),
            allow_stale: false,
        };
        rig.get_with(by_name(&format!("host-{n}")), options)
    };
    let found = stream::iter(0..1000).map(get).buffered(20);
    assert!(found.all(|found| async move { found.is_ok() }).await);
    assert!(rig.requests().len() <= 6, "{}", rig.requests().len());
}

#[tokio::test(start_paused = true)]
async fn many_fresh_reads_of_members_are_served_by_a_new_listing() {
    let rig = Rig::with(1000);
    rig.inventory
        .list("", 1, ReadOptions::default())
        .await
        .unwrap();
    rig.edit(999, |instance| instance.instance_type = "new".into());
    let queries = (0..1000).map(by_id).collect();
    let caller = caller("test", Priority::Normal);
    let replies = rig
        .inventory
        .get_many(queries, ReadOptions::fresh(), &caller)
        .await;
    assert_eq!(replies[999].as_ref().unwrap().instance.instance_type, "new");
    assert_eq!(rig.requests(), [Asked::Page, Asked::Page]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_listing_overwrites_no_newer_answer() {
    let rig = Rig::with(2);
    rig.world().script.push_back((secs(8), None));
    let _watch = rig.inventory.watch();
    sleep(secs(1)).await;
    rig.edit(0, |instance| instance.instance_type = "new".into());
    rig.world().instances.remove(&id(1));
    rig.get_with(by_id(0), ReadOptions::fresh()).await.unwrap();
    assert_eq!(rig.get(by_id(1)).await, Err(Code::NotFound));

    sleep(secs(10)).await;
    let held = rig.inventory.watch().snapshot;
    assert_eq!(held.len(), 1);
    assert_eq!(held[0].unpack().instance_type, "new");
}

#[tokio::test(start_paused = true)]
async fn what_a_listing_leaves_out_is_asked_for_by_id_and_not_taken_as_gone() {
    let rig = Rig::with(3);
    let mut watch = rig.inventory.watch();
    sleep(secs(1)).await;
    rig.edit(0, |instance| instance.member = false);
    rig.world().instances.remove(&id(1));
    sleep(secs(31)).await;

    let changes = std::iter::from_fn(|| watch.changes.try_recv().ok());
    let removed: Vec<_> = changes
        .flat_map(|change| change.removed_ids.clone())
        .collect();
    assert_eq!(removed, [id(1)]);
    assert_eq!(rig.get(by_id(0)).await, Ok(id(0)));
    let members = rig
        .inventory
        .list("", 10, ReadOptions::default())
        .await
        .unwrap()
        .instances;
    assert_eq!(
        members.iter().map(|m| m.unpack().id).collect::<Vec<_>>(),
        [id(2)]
    );

    sleep(secs(17 * 60)).await;
    assert_eq!(
        rig.inventory.status().instances,
        1,
        "an outsider that nobody asks for is dropped"
    );
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_fails_half_way_is_no_listing() {
    let rig = Rig::with(3);
    rig.world().page_size = 2;
    rig.inventory
        .list("", 10, ReadOptions::default())
        .await
        .unwrap();
    rig.world()
        .script
        .extend([(LATENCY, None), (LATENCY, Some(ErrorKind::Rejected))]);
    assert!(
        rig.inventory
            .list("", 10, ReadOptions::fresh())
            .await
            .is_err()
    );

    rig.world().outage = Some(ErrorKind::Unavailable);
    let stale_ok = ReadOptions {
        allow_stale: true,
        ..ReadOptions::fresh()
    };
    let page = rig.inventory.list("", 10, stale_ok).await.unwrap();
    assert!(page.stale && page.instances.len() == 3);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_the_cloud_cannot_search_for_is_decided_by_a_recent_listing() {
    let rig = Rig::with(1);
    assert_eq!(rig.get(by_name("web")).await, Err(Code::NotFound));
    rig.edit(0, |instance| instance.names.push("web".into()));
    sleep(secs(2)).await;
    assert_eq!(rig.get(by_name("web")).await, Ok(id(0)));
    rig.world().outage = Some(ErrorKind::Denied);
    sleep(secs(2)).await;
    assert_eq!(rig.get(by_name("db")).await, Err(Code::FailedPrecondition));
}

#[tokio::test(start_paused = true)]
async fn a_long_refresh_stretches_and_does_not_hold_up_a_miss() {
    let rig = Rig::with(1500);
    rig.world().page_size = 10;
    let _watch = rig.inventory.watch();
    sleep(secs(70)).await;
    rig.edit(2000, |_| {});
    let began = Instant::now();
    assert_eq!(rig.get(by_id(2000)).await, Ok(id(2000)));
    assert!(began.elapsed() < Duration::from_millis(300));

    sleep(secs(529)).await;
    // Half of five requests a second.
    assert!(
        (1400..=1510).contains(&rig.requests().len()),
        "{}",
        rig.requests().len()
    );
}

#[tokio::test(start_paused = true)]
async fn one_full_batch_goes_ahead_of_the_first_listing_and_the_rest_wait_for_it() {
    let rig = Rig::with(1000);
    let slow_page = Duration::from_millis(900);
    rig.world().script.push_back((slow_page, None));
    let _watch = rig.inventory.watch();
    sleep(LATENCY).await;
    rig.get(by_id(0)).await.unwrap();

    let began = Instant::now();
    let wait = async |n| rig.get(by_id(n)).await.map(|_| began.elapsed()).unwrap();
    let waits = join_all((1..1000).map(wait)).await;
    assert_eq!(
        waits.iter().filter(|wait| **wait < 2 * LATENCY).count(),
        BATCH
    );
    assert_eq!(rig.requests().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_loops_belong_to_the_caller_who_sees_a_lookup_s_panic() {
    let mut rig = Rig::with(1);
    let _watch = rig.inventory.watch();
    sleep(secs(100)).await;
    assert!(rig.tasks.try_join_next().is_none());

    // Counts the lookup as ended twice, which panics in its own task.
    let corrupt = async {
        sleep(LATENCY / 2).await;
        rig.inventory.0.state.lock().pacing.lookup_ended();
    };
    let _ = tokio::join!(rig.get_with(by_id(0), ReadOptions::fresh()), corrupt);
    let ended = timeout(secs(1), rig.tasks.join_next()).await;
    assert!(ended.unwrap().unwrap().unwrap_err().is_panic());

    rig.tasks.shutdown().await;
    let requests = rig.requests().len();
    sleep(secs(100)).await;
    assert_eq!(rig.requests().len(), requests);
}
