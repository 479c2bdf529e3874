//! How much the clusters get, alone and together.

use std::time::Duration;

use bulkhead_provider_core::{
    budget::{Action, Caller},
    error::{CloudError, ErrorKind},
};
use tokio::time::{Instant, sleep, timeout};

use super::world::World;

/// A bucket of one token, and a fifth of a token a second.
const OWN: f64 = 0.01;
const POOL: f64 = 0.5;
const PLAIN: Action = Action::read("Plain", 100.0, 20.0);
const CATEGORY: Action = Action::read("Category", 100.0, 16.0);
const WIDE: Action = Action::read("Wide", 100.0, 20.0).within(&[CATEGORY]);
const NARROW: Action = Action::read("Narrow", 100.0, 4.0).within(&[CATEGORY]);
const RESOURCE: Action = Action::read("Resource", 400.0, 20.0);

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
fn assert_near(spent: usize, expected: f64) {
    let ratio = spent as f64 / expected;
    assert!((0.9..=1.05).contains(&ratio), "{spent}, not {expected}");
}

#[tokio::test]
async fn a_lone_busy_cluster_gets_the_whole_pool_and_busy_ones_get_equal_parts() {
    let world = World::start(0).await;
    let mut small = world.replica(0, OWN, POOL);
    let mut large = [(); 5].map(|()| world.replica(1, OWN / 5.0, POOL));
    let mut rich = world.replica(2, 0.1, POOL);
    sleep(secs(10)).await;
    small.flood(PLAIN);
    let [alone] = world.spent_in(PLAIN, 10).await;
    assert_near(alone, 1.0 + 40.0 + 10.2 * 10.0);

    (large.iter_mut().chain([&mut rich])).for_each(|replica| replica.flood(PLAIN));
    sleep(secs(2)).await;
    let spent = world.spent_in::<3>(PLAIN, 30).await;
    for (spent, own_rate) in spent.into_iter().zip([0.2, 0.2, 2.0]) {
        assert_near(spent, (10.0 / 3.0 + own_rate) * 30.0);
    }
    let status = small.budget.pool_status().unwrap();
    assert_eq!((status.clusters, status.shares_differ), (3, false));

    // Crashed borrowers leave their part to the others, and drop out of the count.
    drop((large, rich));
    sleep(secs(2)).await;
    assert_near(world.spent_in::<1>(PLAIN, 30).await[0], 10.2 * 30.0);
    assert_eq!(small.budget.pool_status().unwrap().clusters, 1);
}

#[tokio::test]
async fn a_category_and_a_resource_bucket_are_lent_too() {
    let world = World::start(0).await;
    let mut replica = world.replica(0, OWN, POOL);
    replica.flood(WIDE);
    replica.flood_counted(PLAIN, (RESOURCE, 4));
    sleep(secs(2)).await;
    let spent = tokio::join!(world.spent_in(WIDE, 20), world.spent_in(RESOURCE, 20));
    let ([requests], [resources]) = spent;
    assert_near(requests, 8.16 * 20.0);
    assert_near(resources, 10.2 * 20.0);
}

#[tokio::test]
async fn throttling_that_one_sees_slows_the_pool_for_all_until_it_recovers() {
    let world = World::start(0).await;
    let (mut busy, victim) = (world.replica(0, OWN, POOL), world.replica(1, 0.25, POOL));
    busy.flood(WIDE);
    sleep(secs(2)).await;
    let ticket = victim.budget.ticket(Caller::background());
    let throttled = || async { Err::<(), _>(CloudError::new(ErrorKind::Throttled, "Slow", "")) };
    // Another action, which has only the category in common.
    let _ = timeout(Duration::from_millis(50), ticket.send(NARROW, throttled)).await;
    let [spent] = world.spent_in(WIDE, 6).await;
    assert_near(spent, (8.0 * 0.6 + 0.16) * 6.0);
    let rates = Vec::from_iter(busy.budget.status().iter().map(|it| it.pool_rate.round()));
    assert_eq!(rates, [6.0, 10.0], "the category's and the action's");
    sleep(secs(10)).await;
    assert_near(world.spent_in::<1>(WIDE, 10).await[0], 8.16 * 10.0);
}

#[tokio::test]
async fn shares_that_differ_or_add_up_to_too_much_show_in_the_status() {
    let world = World::start(0).await;
    let replicas = [world.replica(0, 0.3, 0.5), world.replica(1, 0.25, 0.4)];
    for replica in &replicas {
        let ticket = replica.budget.ticket(Caller::background());
        ticket.send(PLAIN, || async { Ok(()) }).await.unwrap();
    }
    sleep(secs(12)).await;
    for status in replicas.map(|replica| replica.budget.pool_status().unwrap()) {
        assert!(status.shares_differ, "{status:?}");
        assert!(status.excess.contains("2 clusters"), "{status:?}");
        assert!(status.excess.contains("105.0% of its reads"), "{status:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The store is back where it was at the end of a rest, with full buckets.
    Failover,
    Flush,
    Garbage,
    Slow,
    Down,
    ClockForward,
    ClockBack,
    Crash,
}

/// The largest debt that `bucket` would have had, in a cloud that refills at `share` of its rate.
/// A step of the store's clock passes for `STEP_GAIN`, and is forgiven that much.
fn largest_debt(world: &World, bucket: Action, share: f64, step: Instant) -> f64 {
    const STEP_GAIN: f64 = 0.3;
    let rate = bucket.refill * share;
    let (mut debt, mut largest, mut last) = (0.0, 0.0, None);
    for (at, _) in world.charges(bucket) {
        let since = last.replace(at).unwrap_or(at);
        let gain = if (since..at).contains(&step) {
            STEP_GAIN
        } else {
            0.0
        };
        debt = f64::max(debt - rate * ((at - since).as_secs_f64() + gain), 0.0) + 1.0;
        largest = f64::max(largest, debt);
    }
    largest
}

async fn keeps_to_the_bound(seed: u64) {
    use Fault::*;
    const REPLICAS: usize = 4;
    let (world, mut rng) = (World::start(seed).await, fastrand::Rng::with_seed(seed));
    // One of them is configured with a smaller pool.
    let replica = |n| world.replica(n % 3, OWN, if n == 0 { 0.4 } else { POOL });
    let mut replicas = Vec::from_iter((0..REPLICAS).map(replica));
    let mut faults = [
        Failover,
        Flush,
        Garbage,
        Slow,
        Down,
        ClockForward,
        ClockBack,
        Crash,
    ];
    rng.shuffle(&mut faults);
    let mut step = Instant::now();
    for fault in faults {
        // The buckets fill, and are drained just before the fault.
        sleep(secs(rng.u64(10..20))).await;
        let full = world.store.lock().state();
        for replica in &mut replicas {
            replica.flood([WIDE, NARROW][rng.usize(..2)]);
            replica.flood(PLAIN);
            replica.flood_counted(WIDE, (RESOURCE, 2));
        }
        sleep(Duration::from_millis(rng.u64(300..1500))).await;
        {
            let mut store = world.store.lock();
            match fault {
                Failover => {
                    store.set_state(&full);
                    store.promote();
                }
                Flush => store.run(&["FLUSHALL"]),
                Garbage => store.set_state("{\"tokens\": 1e9"),
                Slow => store.latency = Duration::from_millis(900),
                Down => store.is_down = true,
                ClockForward => (store.origin, step) = (store.origin + 3_600_000, Instant::now()),
                ClockBack => store.origin -= 3_600_000,
                Crash => drop(replicas.swap_remove(rng.usize(..REPLICAS))),
            }
        }
        sleep(secs(3)).await;
        replicas.iter_mut().for_each(|replica| replica.rest());
        let mut store = world.store.lock();
        (store.latency, store.is_down) = (Duration::from_millis(4), false);
    }
    let share = POOL + OWN * REPLICAS as f64;
    for bucket in [PLAIN, CATEGORY, WIDE, NARROW, RESOURCE] {
        let (debt, burst) = (
            largest_debt(&world, bucket, share, step),
            bucket.size * share,
        );
        assert!(
            debt <= burst + 1e-6,
            "{}: {debt} of {burst}, {faults:?}",
            bucket.name
        );
    }
    // Or the bound was never near.
    let debt = largest_debt(&world, PLAIN, share, step);
    assert!(debt >= 0.5 * PLAIN.size * share, "{debt}");
}

#[test]
fn all_together_keep_to_the_own_shares_plus_the_pool_in_every_stretch_of_time() {
    for seed in 0..4 {
        println!("seed {seed}");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        (runtime.enable_all().build().unwrap()).block_on(keeps_to_the_bound(seed));
    }
}
