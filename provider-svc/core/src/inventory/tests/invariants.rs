//! Random clients, cancellations, changes and faults; the same promises every time.

use std::{sync::Arc, time::Duration};

use crate::error::Code;
use futures::future::join_all;
use parking_lot::Mutex;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use tokio::time::{Instant, sleep, timeout};

use super::fake_cloud::*;
use crate::{budget::Priority, cloud::ErrorKind, inventory::ReadOptions};

const INSTANCES: usize = 12;
/// Longer than any read may wait.
const ANSWERED_WITHIN: Duration = Duration::from_secs(21);
/// The longest that a lookup which a caller joins can have been under way.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
struct Read {
    client: u8,
    joining: bool,
    numbers: Vec<usize>,
    by_name: bool,
    max_age: Option<Duration>,
    allow_stale: bool,
    gives_up_after: Option<Duration>,
}

#[derive(Clone, Debug)]
enum Step {
    Read(Read),
    List,
    /// Gives the instance a new version, or takes it away.
    InventoryChange(usize, bool),
    ToggleMembership(usize),
}

/// When each instance got each version; `None` is absence.
type History = Vec<Vec<(Instant, Option<usize>)>>;

fn millis(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(Duration::from_millis)
}

prop_compose! {
    fn read()(
        (client, joining, by_name, allow_stale) in (0..4u8, any::<bool>(), any::<bool>(), any::<bool>()),
        numbers in vec(0..INSTANCES, 1..4),
        max_age in option::weighted(0.8, prop_oneof![3 => Just(Duration::ZERO), 1 => millis(1..5000)]),
        gives_up_after in option::weighted(0.25, millis(0..300)),
    ) -> Read {
        Read { client, joining, numbers, by_name, max_age, allow_stale, gives_up_after }
    }
}

fn step() -> impl Strategy<Value = (Duration, Step)> {
    let step = prop_oneof![
        12 => read().prop_map(Step::Read),
        1 => Just(Step::List),
        3 => (0..INSTANCES, any::<bool>()).prop_map(|(n, exists)| Step::InventoryChange(n, exists)),
        1 => (0..INSTANCES).prop_map(Step::ToggleMembership),
    ];
    (prop_oneof![40 => millis(0..60), 1 => millis(0..5000)], step)
}

fn request_outcome() -> impl Strategy<Value = (Duration, Option<ErrorKind>)> {
    use ErrorKind::{Denied, Rejected, Throttled, Unavailable};
    let latency = prop_oneof![20 => millis(1..40), 2 => millis(40..3000), 1 => Just(secs(60))];
    (
        latency,
        option::weighted(0.3, select(vec![Throttled, Unavailable, Denied, Rejected])),
    )
}

/// What the cloud would have shown at some moment from `since` to now.
fn shown_since(history: &[(Instant, Option<usize>)], since: Instant) -> Vec<Option<usize>> {
    let first = history.iter().rposition(|(at, _)| *at < since).unwrap_or(0);
    history[first..]
        .iter()
        .map(|(_, version)| *version)
        .collect()
}

async fn check_read(rig: Arc<Rig>, history: Arc<Mutex<History>>, read: Read) {
    let priority = if read.joining {
        Priority::Joining
    } else {
        Priority::Normal
    };
    let caller = caller(&read.client.to_string(), priority);
    let query = |&n: &usize| {
        if read.by_name {
            by_name(&format!("host-{n}"))
        } else {
            by_id(n)
        }
    };
    let options = ReadOptions {
        max_age: read.max_age,
        allow_stale: read.allow_stale,
    };
    let asked_at = Instant::now();
    let call = rig
        .inventory
        .get_many(read.numbers.iter().map(query).collect(), options, &caller);
    let Ok(replies) = timeout(read.gives_up_after.unwrap_or(ANSWERED_WITHIN), call).await else {
        assert!(read.gives_up_after.is_some(), "no answer to {read:?}");
        return;
    };
    assert_eq!(replies.len(), read.numbers.len());
    let max_age = read.max_age.unwrap_or(secs(3600));
    let since = |age: Duration| asked_at.checked_sub(age).unwrap_or(asked_at);
    for (&number, reply) in read.numbers.iter().zip(replies) {
        let history = &history.lock()[number];
        match reply {
            Ok(answer) if answer.stale => assert!(read.allow_stale),
            Ok(answer) => {
                assert_eq!(answer.instance.id, id(number));
                let version = answer.instance.instance_type.parse().unwrap_or(0);
                let recent = read.max_age.is_none()
                    || shown_since(history, since(max_age)).contains(&Some(version));
                assert!(recent, "too old an answer for {number} to {read:?}");
            }
            Err(status) if status.code() == Code::NotFound => {
                let shown = shown_since(history, since(max_age.min(REQUEST_DEADLINE)));
                assert!(
                    shown.contains(&None),
                    "{number} was there all along for {read:?}"
                );
            }
            Err(_) => {}
        }
    }
}

async fn run(steps: Vec<(Duration, Step)>, script: Vec<(Duration, Option<ErrorKind>)>) {
    let rig = Arc::new(Rig::with(INSTANCES));
    rig.world().script = script.into();
    rig.world().page_size = 5;
    let history = Arc::new(Mutex::new(vec![vec![(Instant::now(), Some(0))]; INSTANCES]));
    let mut reads = Vec::new();
    for (version, (pause, step)) in (1..).zip(steps) {
        sleep(pause).await;
        match step {
            Step::Read(read) => {
                reads.push(tokio::spawn(check_read(rig.clone(), history.clone(), read)))
            }
            Step::List => {
                let inventory = rig.inventory.clone();
                tokio::spawn(async move { inventory.list("", 1, ReadOptions::fresh()).await });
            }
            Step::InventoryChange(number, exists) => {
                rig.edit(number, |instance| {
                    instance.instance_type = version.to_string()
                });
                rig.world()
                    .instances
                    .retain(|key, _| exists || *key != id(number));
                history.lock()[number].push((Instant::now(), exists.then_some(version)));
            }
            Step::ToggleMembership(number) => {
                if let Some(instance) = rig.world().instances.get_mut(&id(number)) {
                    instance.member = !instance.member;
                }
            }
        }
    }
    for read in join_all(reads).await {
        read.unwrap();
    }

    let sent: Vec<_> = rig.world().requests.iter().map(|(at, _)| *at).collect();
    for (first, from) in sent.iter().enumerate() {
        for (count, to) in (1..).zip(&sent[first..]) {
            let allowed = 25.0 + 5.0 * (*to - *from).as_secs_f64();
            assert!(
                f64::from(count) <= allowed + 1e-6,
                "{count} requests in {:?}",
                *to - *from
            );
        }
    }
    sleep(secs(120)).await;
    assert_eq!(
        rig.inventory.0.state.lock().misses.waiters(),
        0,
        "a read was left behind"
    );
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_budget_holds_every_caller_is_answered_and_no_answer_is_wrong(
        steps in vec(step(), 1..400),
        script in prop_oneof![Just(Vec::new()), vec(request_outcome(), 0..80)],
        jitter_seed: u64,
    ) {
        fastrand::seed(jitter_seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(run(steps, script));
    }
}
