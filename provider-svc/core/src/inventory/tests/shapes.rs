//! The schedule under the shapes that joins come in, with the benchmark's latencies.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::fake_cloud::*;
use crate::{
    budget::Priority,
    cloud::ErrorKind,
    inventory::{InventoryWatch, Query, ReadOptions},
};

const MILLISECOND: Duration = Duration::from_millis(1);
/// One lookup of one instance, and the timer's rounding.
const ONE_LOOKUP: Duration = Duration::from_millis(83);

fn watched(instances: usize) -> (Rig, InventoryWatch) {
    let rig = Rig::with(instances);
    rig.world().latency_per_item = MILLISECOND;
    let watch = rig.inventory.watch();
    (rig, watch)
}

async fn time_join(rig: &Rig, query: Query) -> Duration {
    let (began, caller) = (Instant::now(), caller("controller", Priority::Joining));
    let found = rig.inventory.get(query, ReadOptions::default(), &caller);
    found.await.unwrap();
    began.elapsed()
}

async fn time_new_node(rig: &Rig, number: usize) -> Duration {
    rig.edit(number, |_| {});
    time_join(rig, by_id(number)).await
}

/// Joins as the controller does: `window` Nodes at a time, whose writes take `write` in turn.
async fn join_burst(rig: &Rig, mut queries: Vec<Query>, window: usize, write: Duration) {
    fastrand::Rng::with_seed(1).shuffle(&mut queries);
    let api_server = Mutex::new(());
    let join = async |query| {
        time_join(rig, query).await;
        let _turn = api_server.lock().await;
        sleep(write).await;
    };
    (stream::iter(queries).for_each_concurrent(window, join)).await;
}

fn pages(rig: &Rig) -> usize {
    rig.requests().iter().filter(|a| **a == Asked::Page).count()
}

#[tokio::test(start_paused = true)]
async fn steady_arrivals_cost_a_lookup_each_and_the_periodic_refreshes() {
    let (rig, _watch) = watched(5000);
    let arrive = async |serial: usize| {
        sleep(400 * MILLISECOND * serial as u32).await;
        time_new_node(&rig, 5000 + serial).await
    };
    let waits = join_all((1..=100).map(arrive)).await;
    assert!(waits.iter().all(|wait| *wait <= ONE_LOOKUP), "{waits:?}");
    // The listings at 0 s and 30 s. The new instances make a sixth page.
    assert_eq!((pages(&rig), rig.requests().len()), (12, 112));
}

#[tokio::test(start_paused = true)]
async fn a_lone_join_just_after_a_burst_is_as_fast_as_any() {
    for burst in [2, 20, 199, 1000] {
        let (rig, _watch) = watched(5000);
        sleep(secs(10)).await;
        let numbers = 5000..5000 + burst;
        numbers.clone().for_each(|number| rig.edit(number, |_| {}));
        join_burst(&rig, numbers.map(by_id).collect(), 256, MILLISECOND).await;
        for number in 9000..9003 {
            let wait = time_new_node(&rig, number).await;
            assert!(wait <= ONE_LOOKUP, "{wait:?} after {burst}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_burst_costs_few_requests_and_does_not_starve_the_writes() {
    let name: fn(usize) -> Query = |n| by_name(&format!("host-{n}"));
    // Tuned upstream makes 173 and 113 requests. On EC2 the zones' IDs cost one more.
    for (nodes, query, most) in [(5000, by_id as fn(usize) -> Query, 16), (1000, name, 10)] {
        for (window, write) in [(256, 3), (384, 2), (256, 10)] {
            let (rig, _watch) = watched(nodes);
            let (began, write) = (Instant::now(), write * MILLISECOND);
            let burst = join_burst(&rig, (0..nodes).map(query).collect(), window, write);
            // Counts until the next refresh is due.
            let count = async {
                sleep(secs(29)).await;
                rig.requests().len()
            };
            let timed = async {
                burst.await;
                began.elapsed()
            };
            let (requests, took) = tokio::join!(count, timed);
            let shape = format!("{nodes} Nodes, {window} at a time, {write:?} each");
            assert!(requests <= most, "{shape}: {requests} requests");
            assert!(took < write * nodes as u32 + secs(1), "{shape}: {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_new_instances_brings_one_listing_forward() {
    let (rig, _watch) = watched(0);
    sleep(secs(2)).await;
    (0..1000).for_each(|number| rig.edit(number, |_| {}));
    join_burst(&rig, (0..1000).map(by_id).collect(), 256, 10 * MILLISECOND).await;
    assert_eq!(pages(&rig), 2);
    assert!(rig.requests().len() <= 8, "{}", rig.requests().len());
}

#[tokio::test(start_paused = true)]
async fn joining_nodes_are_answered_alike_with_and_without_a_listing_under_way() {
    let waits = async |listing: bool| {
        let rig = Rig::with(0);
        // Not members, so that they bring no listing forward.
        (0..=500).for_each(|number| rig.edit(number, |one| one.member = false));
        rig.world()
            .script
            .extend(listing.then_some((secs(9), None)));
        let _watch = listing.then(|| rig.inventory.watch());
        sleep(LATENCY).await;
        let mut waits = join_all((0..500).map(|n| time_join(&rig, by_id(n)))).await;
        waits.push(time_join(&rig, by_id(500)).await);
        waits
    };
    assert_eq!(waits(true).await, waits(false).await);
}

#[tokio::test(start_paused = true)]
async fn a_joining_node_goes_ahead_of_reads_that_wait_for_a_listing() {
    let (rig, _watch) = watched(1000);
    sleep(secs(5)).await;
    let (queries, poller) = ((0..1000).map(by_id), caller("poller", Priority::Normal));
    let reads = (rig.inventory).get_many(queries.collect(), ReadOptions::fresh(), &poller);
    let join = async {
        sleep(LATENCY).await;
        time_new_node(&rig, 1000).await
    };
    let (_, wait) = tokio::join!(reads, join);
    // Its lookup takes a full batch along.
    assert!(wait <= ONE_LOOKUP + BATCH as u32 * MILLISECOND, "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn the_same_seed_gives_the_same_requests() {
    let run = async || {
        fastrand::seed(7);
        let rig = Rig::with(700);
        (0..300).for_each(|number| rig.edit(number, |one| one.labels_pending = true));
        let fault = (LATENCY, Some(ErrorKind::Unavailable));
        (rig.world().script).extend([(LATENCY, None), fault, fault]);
        let (began, _watch) = (Instant::now(), rig.inventory.watch());
        join_burst(&rig, (0..700).map(by_id).collect(), 256, MILLISECOND).await;
        sleep(secs(40)).await;
        let requests = std::mem::take(&mut rig.world().requests);
        Vec::from_iter(requests.into_iter().map(|(at, asked)| (at - began, asked)))
    };
    assert!(run().await == run().await);
}
