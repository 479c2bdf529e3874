//! What goes wrong, and when.

use std::{sync::Arc, time::Duration};

use bulkhead_client::Lookup;
use bulkhead_proto::v1::GetInstanceRequest;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    clock,
    process::Process,
    random::{chance, millis, one_of, seconds},
    replicas,
    world::{Link, Network, Replica, State, World},
};

/// The most by which the cloud's reads lag.
pub(crate) const LONGEST_READ_LAG: Duration = Duration::from_secs(3);

/// `docs/simulation.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ControllerCrash,
    ControllerStop,
    ControllerFreeze,
    ProviderCrash,
    ProviderStop,
    ProviderFreeze,
    Disconnect,
    StaleView,
    MissedEvents,
    Partition,
    ApiErrors,
    ApiLostReplies,
    ApiSlow,
    CloudErrors,
    CloudLostReplies,
    CloudSlow,
    LaggingReads,
    Blackout,
    GreedyClients,
}

impl Fault {
    /// The faults of one lane follow each other, and the lanes run side by side.
    pub const LANES: [&[Self]; 6] = {
        use Fault::*;
        [
            &[ControllerCrash, ControllerStop],
            &[ControllerFreeze],
            &[ProviderCrash, ProviderStop, ProviderFreeze, Disconnect],
            &[
                StaleView,
                MissedEvents,
                Partition,
                ApiErrors,
                ApiLostReplies,
                ApiSlow,
            ],
            &[
                CloudErrors,
                CloudLostReplies,
                CloudSlow,
                LaggingReads,
                Blackout,
            ],
            &[GreedyClients],
        ]
    };
}

/// Inflicts these faults one after another, and begins none after `end`.
pub(crate) async fn run_lane(world: &Arc<World>, faults: &[Fault], end: Duration) {
    loop {
        sleep(seconds(1, 25)).await;
        match fastrand::u8(..4) {
            0 => {}
            1 => after_some(world, |state| state.writes).await,
            _ => after_some(world, |state| state.removals).await,
        }
        if clock::elapsed() >= end {
            return;
        }
        inflict(world, one_of(faults)).await;
    }
}

/// Ends when a write has taken effect and its sender does not know yet, or when none comes.
async fn after_some(world: &World, writes: fn(&State) -> u64) {
    let count = writes(&world.state()) + fastrand::u64(1..=4);
    let written = world.until(|state| writes(state) >= count);
    let _ = timeout(Duration::from_secs(20), written).await;
}

async fn inflict(world: &Arc<World>, fault: Fault) {
    let of_views = matches!(
        fault,
        Fault::StaleView | Fault::MissedEvents | Fault::Partition
    );
    let spares_leader = chance(if of_views { 0.5 } else { 0.15 });
    let (replica, controller, provider) = world.step(|state| {
        let replica = state.leader ^ usize::from(spares_leader);
        state.count(format!("fault: {fault:?}"), ["at a", "at b"][replica]);
        let Replica {
            controller,
            provider,
            ..
        } = &state.replicas[replica];
        (replica, controller.clone(), provider.clone())
    });
    let share = one_of(&[0.2, 0.6]);
    let network = Network {
        slow: matches!(fault, Fault::ApiSlow | Fault::CloudSlow),
        refused: share * f64::from(matches!(fault, Fault::ApiErrors | Fault::CloudErrors)),
        unanswered: share
            * f64::from(matches!(
                fault,
                Fault::ApiLostReplies | Fault::CloudLostReplies
            )),
    };
    match fault {
        Fault::ControllerCrash => controller.dead.cancel(),
        Fault::ControllerStop => controller.stop.cancel(),
        Fault::ControllerFreeze => freeze(world, &controller).await,
        Fault::ProviderCrash => provider.dead.cancel(),
        Fault::ProviderStop => provider.stop.cancel(),
        Fault::ProviderFreeze => freeze(world, &provider).await,
        Fault::Disconnect => controller.disconnect.notify_waiters(),
        Fault::StaleView | Fault::MissedEvents | Fault::Partition => {
            let handover = async {
                if spares_leader && chance(0.7) {
                    stop_the_leader(world).await;
                }
            };
            tokio::join!(spoil_view(world, replica, fault), handover);
        }
        Fault::ApiErrors | Fault::ApiLostReplies | Fault::ApiSlow => {
            set_for_a_while(world, fault, |state| &mut state.api_network, network).await;
        }
        Fault::CloudErrors | Fault::CloudLostReplies | Fault::CloudSlow => {
            set_for_a_while(world, fault, |state| &mut state.cloud_network, network).await;
        }
        Fault::LaggingReads => {
            let lag = LONGEST_READ_LAG.mul_f64(fastrand::f64());
            set_for_a_while(world, fault, |state| &mut state.cloud.lag, lag).await;
        }
        Fault::Blackout => {
            set_for_a_while(world, fault, |state| &mut state.cloud.blackout, true).await
        }
        Fault::GreedyClients => {
            let clients = join_all([0, 1].map(|replica| spend_the_budget(world, replica)));
            let _ = timeout(seconds(20, 60), clients).await;
        }
    }
}

/// Keeps a provider looking up instances that do not exist, whether it serves the leader or not.
async fn spend_the_budget(world: &Arc<World>, replica: usize) {
    let client = replicas::client(world, replica);
    for serial in 0u64.. {
        let request = GetInstanceRequest {
            provider_id: format!("m{}", 1_000_000 + serial),
            ..Default::default()
        };
        if let Lookup::Unknown(_) = client.get_instance(request).await {
            sleep(millis(100, 300)).await;
        }
    }
}

async fn set_for_a_while<T: Default>(
    world: &World,
    fault: Fault,
    setting: fn(&mut State) -> &mut T,
    value: T,
) {
    world.step(|state| *setting(state) = value);
    sleep(seconds(2, 30)).await;
    world.step(|state| {
        *setting(state) = T::default();
        state.note(format_args!("{fault:?} is over"));
    });
}

async fn freeze(world: &World, process: &Arc<Process>) {
    let began = clock::elapsed();
    process.set_frozen(true);
    sleep(seconds(2, 40)).await;
    world.step(|state| {
        (state.checker).provider_frozen(process.name, began..clock::elapsed());
        state.note(format_args!("{} thaws", process.name));
    });
    process.set_frozen(false);
}

/// A standby's view matters only once it leads.
async fn stop_the_leader(world: &World) {
    after_some(world, |state| state.writes).await;
    sleep(millis(0, 2000)).await;
    world.step(|state| {
        let leader = state.replicas[state.leader].controller.clone();
        state.note(format_args!("{} is told to stop", leader.name));
        leader.stop.cancel();
    });
}

async fn spoil_view(world: &World, replica: usize, fault: Fault) {
    let lag = seconds(2, 8);
    world.step(|state| {
        let replica = &mut state.replicas[replica];
        if fault == Fault::Partition {
            replica.link = one_of(&[Link::Refused, Link::Silent]);
        } else {
            replica.watch_lag = lag;
            // Nothing tells a controller that its watch lags, so a route's removal can be as late.
            state.checker.stalled(lag);
        }
    });
    sleep(if fault == Fault::MissedEvents {
        lag
    } else {
        seconds(5, 30)
    })
    .await;
    world.step(|state| {
        state.note(format_args!("{fault:?} is over"));
        let replica = &mut state.replicas[replica];
        (replica.link, replica.watch_lag) = (Link::Up, Duration::ZERO);
        if fault != Fault::StaleView {
            state.cluster.version += 1;
            replica.oldest_version = state.cluster.version;
            replica.list_delay = seconds(0, 3);
        }
    });
    sleep(seconds(2, 8)).await;
    world.step(|state| state.replicas[replica].list_delay = Duration::ZERO);
}
