//! One seed's run: churn and faults, then calm until the cluster has settled.

use std::{cell::RefCell, panic, sync::Arc, sync::Once, time::Duration};

use bulkhead_soak::checker::Findings;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    clock,
    faults::{self, Fault},
    random::{chance, some_of},
    replicas,
    workload::Workload,
    world::World,
};

/// No fault or episode begins after this.
const CHURN: Duration = Duration::from_secs(60);
/// Several times the longest back-off, and the slowest budget's backlog.
const SETTLE_WITHIN: Duration = Duration::from_secs(900);
const LOOK_EVERY: Duration = Duration::from_secs(3);

thread_local! {
    /// A task's panic ends only that task, and the runtime would keep it quiet.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub struct Outcome {
    pub findings: Findings,
    /// Every request, change, fault and verdict, each with its time.
    pub trace: Vec<String>,
    pub simulated: Duration,
}

/// Runs the schedule of this seed on the calling thread, until it settles or breaks a rule.
pub fn run(seed: u64) -> Outcome {
    note_panics();
    fastrand::seed(seed);
    // Without an I/O driver, nothing can open a socket.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        clock::start();
        let world = World::new();
        replicas::start(&world);
        tokio::select! {
            biased;
            () = world.until(|state| !state.checker.violations().is_empty()) => {}
            played = timeout(CHURN + SETTLE_WITHIN, play(&world)) => if played.is_err() {
                world.step(|state| {
                    let mut faults = state.unsettled();
                    faults.push(format!("it was not all over {SETTLE_WITHIN:?} after the churn"));
                    state.checker.never_settled(&faults);
                });
            }
        }
        world.step(|state| {
            if let Some(panic) = PANIC.take() {
                state.checker.crashed("a task", &panic);
            }
            Outcome {
                findings: state.checker.conclude(),
                trace: std::mem::take(&mut state.trace),
                simulated: clock::elapsed(),
            }
        })
    })
}

async fn play(world: &Arc<World>) {
    let lanes = Fault::LANES.into_iter().filter(|_| chance(0.7));
    let lanes = Vec::from_iter(lanes.map(some_of));
    let has_blackouts = lanes.concat().contains(&Fault::Blackout);
    let workload = Workload::new(world.clone(), CHURN, has_blackouts);
    let faults = join_all(
        lanes
            .iter()
            .map(|lane| faults::run_lane(world, lane, CHURN)),
    );
    tokio::join!(workload.run(), faults);
    while !world.state().unsettled().is_empty() {
        sleep(LOOK_EVERY).await;
    }
    world.step(|state| state.count("schedules settled".into(), ""));
}

fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANIC.set(Some(info.to_string()));
            print(info);
        }));
    });
    PANIC.set(None);
}

impl Outcome {
    /// The first step at which the two runs differ, as each has it.
    pub fn first_difference(&self, other: &Self) -> Option<String> {
        let steps = 0..self.trace.len().max(other.trace.len());
        let mut pairs = steps.map(|step| (self.trace.get(step), other.trace.get(step)));
        let (one, other) = pairs.find(|(one, other)| one != other)?;
        Some(format!("{one:?}, and then {other:?}"))
    }
}
