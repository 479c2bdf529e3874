//! The seeded schedule of faults, and how each one strikes.

use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_lab::Cluster;
use bulkhead_lab::ec2::{self, Ec2, Paging, REGION};
use fastrand::Rng;
use tokio::time::sleep;

use crate::checker::journal;
use crate::options::{Options, Pace};
use crate::stage::{Replica, Stage};

const NO_INSTANCES: &str =
    "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Controller(Mishap),
    Provider(Mishap),
    ApiServerRestart,
    Ec2(Trouble),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mishap {
    Kill,
    Sigterm,
    FreezeFirst,
    FreezeSecond,
    /// The first replica is killed and the second frozen.
    Outage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    Throttling,
    Errors,
    LostReplies,
    Hang,
    Lag,
    ShortPages,
    ZoneOutage,
    /// No instance is shown, as to credentials of another account, for longer than the grace.
    Blackout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Strike {
    calm_before: Duration,
    fault: Fault,
    lasts: Duration,
}

/// Faults of one lane follow each other. Those of different lanes overlap as they fall.
pub(crate) fn schedule(options: &Options) -> [Vec<Strike>; 4] {
    use {Mishap::*, Trouble::*};
    let mishaps = [Kill, Sigterm, FreezeFirst, FreezeSecond, Outage];
    let troubles = [
        Throttling,
        Errors,
        LostReplies,
        Hang,
        Lag,
        ShortPages,
        ZoneOutage,
        Blackout,
    ];
    let pace = options.pace();
    let lane = |number: u64, deck: &[Fault], calm: f64| {
        let calm = if pace.brief { calm / 2.0 } else { calm };
        deal(
            &mut options.rng(u64::MAX - number),
            deck,
            calm,
            pace,
            options.duration,
        )
    };
    [
        lane(0, &mishaps.map(Fault::Controller), 3.0),
        lane(1, &mishaps.map(Fault::Provider), 3.0),
        lane(2, &[Fault::ApiServerRestart], 10.0),
        lane(3, &troubles.map(Fault::Ec2), 1.5),
    ]
}

/// Goes through the deck in a new order each time. `calm` is the mean pause, in graces.
fn deal(rng: &mut Rng, deck: &[Fault], calm: f64, pace: Pace, length: Duration) -> Vec<Strike> {
    let (mut strikes, mut hand, mut left) = (Vec::new(), Vec::new(), length);
    loop {
        let Some(fault) = hand.pop() else {
            hand = deck.to_vec();
            rng.shuffle(&mut hand);
            continue;
        };
        let lasts = match fault {
            Fault::Ec2(Trouble::Blackout) => pace.graces(rng, 1.3, 1.8),
            Fault::ApiServerRestart => pace.graces(rng, 0.0, 0.5),
            _ => pace.graces(rng, 0.1, 1.3),
        };
        let mut calm_before = pace.graces(rng, calm * 0.2, calm * 1.8);
        if strikes.is_empty() {
            calm_before = calm_before.min(length / 2);
        } else if calm_before + lasts > left {
            return strikes;
        }
        left = left.saturating_sub(calm_before + lasts);
        strikes.push(Strike {
            calm_before,
            fault,
            lasts,
        });
    }
}

pub(crate) async fn inflict(stage: &Stage, lane: &[Strike]) -> Result<()> {
    for &Strike {
        calm_before,
        fault,
        lasts,
    } in lane
    {
        sleep(calm_before).await;
        journal(format_args!("fault: {fault:?} for {lasts:.1?}"));
        stage.checker().count(format!("fault: {fault:?}"));
        match fault {
            Fault::Controller(mishap) => befall(stage, &stage.controllers, mishap, lasts).await?,
            Fault::Provider(mishap) => befall(stage, &stage.providers, mishap, lasts).await?,
            Fault::Ec2(trouble) => afflict(stage, trouble, lasts).await,
            Fault::ApiServerRestart => {
                stage.cluster.api_server().kill();
                sleep(lasts).await;
                restart_api_server(&stage.cluster).await?;
            }
        }
    }
    Ok(())
}

/// On a starved machine a start takes minutes, and the API server may give up on it by itself.
async fn restart_api_server(cluster: &Cluster) -> Result<()> {
    const WAITS: u32 = 10;
    for _ in 1..WAITS {
        if !cluster.api_server().is_running() {
            cluster.api_server().respawn()?;
        }
        if cluster.wait_until_ready().await.is_ok() {
            return Ok(());
        }
    }
    cluster.wait_until_ready().await
}

async fn befall(stage: &Stage, pair: &[Replica; 2], mishap: Mishap, lasts: Duration) -> Result<()> {
    let [first, second] = pair;
    let (ended, frozen) = match mishap {
        Mishap::Kill | Mishap::Sigterm => (Some(first), None),
        Mishap::FreezeFirst => (None, Some(first)),
        Mishap::FreezeSecond => (None, Some(second)),
        Mishap::Outage => (Some(first), Some(second)),
    };
    // One that has crashed is the checker's to report.
    let ended = ended.filter(|replica| replica.service.is_running());
    let frozen = frozen.filter(|replica| replica.service.freeze().is_ok());
    if let Some(replica) = ended {
        replica.expect_down(true);
        if mishap == Mishap::Sigterm {
            replica.service.terminate().await?;
        }
        replica.service.kill();
    }
    sleep(lasts).await;
    if let Some(replica) = ended {
        stage
            .checker()
            .provider_started(replica.name, Instant::now());
        replica.service.restart().await?;
        replica.expect_down(false);
    }
    if let Some(replica) = frozen {
        stage
            .checker()
            .provider_thawed(replica.name, Instant::now());
        replica.service.thaw()?;
    }
    Ok(())
}

async fn afflict(stage: &Stage, trouble: Trouble, lasts: Duration) {
    let ec2 = &stage.ec2;
    match trouble {
        Trouble::Throttling => ec2.inject(ec2::Fault::throttle()),
        Trouble::Errors => ec2.inject(ec2::Fault::internal_error()),
        Trouble::LostReplies => ec2.inject(ec2::Fault::lost_reply().when(ec2::Request::is_write)),
        Trouble::Hang => ec2.inject(ec2::Fault::hang()),
        Trouble::Lag => ec2.configure(|settings| {
            settings.latency = stage.pace.grace / 10;
            settings.write_lag = stage.pace.grace / 3;
        }),
        Trouble::ShortPages => ec2.configure(|settings| {
            settings.paging = Paging::ShortAndEmpty(usize::from(stage.options.nodes / 5));
        }),
        Trouble::ZoneOutage => ec2.configure(|s| s.zones_down = [format!("{REGION}b")].into()),
        Trouble::Blackout => ec2.inject(ec2::Fault::body(NO_INSTANCES).on("DescribeInstances")),
    }
    sleep(lasts).await;
    heal(ec2);
}

/// EC2 on a good day.
pub(crate) fn heal(ec2: &Ec2) {
    ec2.clear_faults();
    ec2.configure(|settings| {
        settings.latency = Duration::from_millis(80);
        settings.write_lag = Duration::ZERO;
        settings.paging = Paging::Full;
        settings.zones_down.clear();
    });
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn lanes(seed: &str, length: &str) -> [Vec<Strike>; 4] {
        schedule(&Options::parse_from([
            "soak", "--seed", seed, "--for", length,
        ]))
    }

    #[test]
    fn the_seed_decides_the_schedule() {
        assert_eq!(lanes("1", "30m"), lanes("1", "30m"));
        assert_ne!(lanes("1", "30m"), lanes("2", "30m"));
    }

    #[test]
    fn a_full_run_has_every_fault_and_ends_in_time() {
        for seed in 0..50 {
            for (lane, kinds) in lanes(&seed.to_string(), "30m").iter().zip([5, 5, 1, 8]) {
                let mut faults = Vec::from_iter(lane.iter().map(|s| format!("{:?}", s.fault)));
                faults.sort();
                faults.dedup();
                assert_eq!(faults.len(), kinds);
                let length: Duration = lane.iter().map(|s| s.calm_before + s.lasts).sum();
                assert!(length <= Duration::from_mins(30));
            }
        }
    }

    #[test]
    fn the_shortest_run_strikes_in_every_lane() {
        assert!(lanes("1", "10s").iter().all(|lane| !lane.is_empty()));
    }
}
