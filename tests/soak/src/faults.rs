//! The seeded schedule of faults, and how each one strikes.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::ec2::{self, Ec2, Paging, REGION};
use clap::builder::PossibleValue;
use fastrand::Rng;
use tokio::time::sleep;

use crate::account::SCOPES;
use crate::journal::journal;
use crate::options::Options;
use crate::stage::{Replica, Stage};
use crate::store::{self, StoreTrouble};
use crate::workload::{Scene, Scenes};

const NO_INSTANCES: &str =
    "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Controller(Mishap),
    Provider(Mishap),
    ApiServerRestart,
    Ec2(Trouble),
    Scene(Scene),
    Store(StoreTrouble),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Kill,
    Sigterm,
    FreezeFirst,
    FreezeSecond,
    /// The first replica is killed and the second frozen.
    Outage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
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
    /// Whose cloud it strikes, or where a scene's new machines run.
    scope: usize,
    lasts: Duration,
}

const FAULTS: [Fault; 29] = {
    use {
        Fault::{ApiServerRestart, Controller, Ec2, Provider},
        Mishap::*,
        Trouble::*,
    };
    [
        Controller(Kill),
        Controller(Sigterm),
        Controller(FreezeFirst),
        Controller(FreezeSecond),
        Controller(Outage),
        Provider(Kill),
        Provider(Sigterm),
        Provider(FreezeFirst),
        Provider(FreezeSecond),
        Provider(Outage),
        ApiServerRestart,
        Ec2(Throttling),
        Ec2(Errors),
        Ec2(LostReplies),
        Ec2(Hang),
        Ec2(Lag),
        Ec2(ShortPages),
        Ec2(ZoneOutage),
        Ec2(Blackout),
        Fault::Scene(Scene::LostWatch),
        Fault::Scene(Scene::FrozenLeader),
        Fault::Scene(Scene::FalseAbsence),
        Fault::Scene(Scene::Rivals),
        Fault::Scene(Scene::HangingWebhook),
        Fault::Scene(Scene::UndoingWebhook),
        Fault::Store(StoreTrouble::Kill),
        Fault::Store(StoreTrouble::Freeze),
        Fault::Store(StoreTrouble::Full),
        Fault::Store(StoreTrouble::Rollback),
    ]
};

/// Each lane's mean pause between faults, in graces.
const CALM: [f64; 7] = [3.0, 3.0, 10.0, 1.5, 3.0, 3.0, 2.0];

impl Fault {
    fn lane(self) -> usize {
        match self {
            Self::Controller(_) | Self::Scene(Scene::LostWatch | Scene::FrozenLeader) => 0,
            Self::Provider(_) => 1,
            Self::ApiServerRestart => 2,
            Self::Ec2(_) => 3,
            Self::Scene(Scene::FalseAbsence | Scene::Rivals) => 4,
            Self::Scene(Scene::HangingWebhook | Scene::UndoingWebhook) => 5,
            Self::Store(_) => 6,
        }
    }

    /// Each goes round the scopes, and its neighbour begins with the other.
    fn scope(self, earlier: &[Strike]) -> usize {
        let first = match self {
            Self::Ec2(trouble) => trouble as usize,
            Self::Scene(scene) => scene as usize,
            _ => return 0,
        };
        (first + earlier.iter().filter(|it| it.fault == self).count()) % SCOPES
    }

    /// `Ec2(ShortPages)` is `ec2-short-pages`, and `Scene(LostWatch)` is `lost-watch`.
    fn name(self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").trim_start_matches("Scene").chars() {
            if letter.is_uppercase() && !name.is_empty() {
                name.push('-');
            }
            if letter.is_alphanumeric() {
                name.push(letter.to_ascii_lowercase());
            }
        }
        name
    }
}

impl clap::ValueEnum for Fault {
    fn value_variants<'a>() -> &'a [Self] {
        &FAULTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

/// Faults of one lane follow each other. Those of different lanes overlap as they fall.
pub(crate) fn schedule(options: &Options) -> [Vec<Strike>; CALM.len()] {
    let chosen = |fault: &Fault| options.faults.is_empty() || options.faults.contains(fault);
    std::array::from_fn(|lane| {
        let deck = FAULTS.into_iter().filter(|fault| fault.lane() == lane);
        let deck = Vec::from_iter(deck.filter(chosen));
        let rng = &mut options.rng(u64::MAX - lane as u64);
        deal(rng, &deck, CALM[lane], options)
    })
}

/// Goes through the deck in a new order each time. `calm` is the mean pause, in graces.
fn deal(rng: &mut Rng, deck: &[Fault], calm: f64, options: &Options) -> Vec<Strike> {
    let (pace, length) = (options.pace(), options.duration);
    let calm = if pace.brief { calm / 2.0 } else { calm };
    // So many strike even if the run is too short for them.
    let certain = if options.faults.is_empty() {
        1
    } else {
        deck.len()
    };
    let (mut strikes, mut hand, mut left) = (Vec::new(), Vec::new(), length);
    loop {
        if hand.is_empty() {
            hand = deck.to_vec();
            rng.shuffle(&mut hand);
        }
        let Some(fault) = hand.pop() else {
            return strikes;
        };
        let lasts = match fault {
            Fault::Ec2(Trouble::Blackout) => pace.graces(rng, 1.3, 1.8),
            Fault::ApiServerRestart => pace.graces(rng, 0.0, 0.5),
            _ => pace.graces(rng, 0.1, 1.3),
        };
        // A guess, since a scene also waits for the services.
        let takes = match fault {
            Fault::Scene(_) => lasts + Duration::from_secs(30),
            _ => lasts,
        };
        let mut calm_before = pace.graces(rng, calm * 0.2, calm * 1.8);
        if strikes.len() < certain {
            calm_before = calm_before.min(length / 2 / certain as u32);
        } else if calm_before + takes > left {
            return strikes;
        }
        left = left.saturating_sub(calm_before + takes);
        strikes.push(Strike {
            calm_before,
            fault,
            scope: fault.scope(&strikes),
            lasts,
        });
    }
}

pub(crate) async fn inflict(stage: &Stage, number: u16, lane: &[Strike]) -> Result<()> {
    let mut scenes = Scenes::new(stage, number);
    for &Strike {
        calm_before,
        fault,
        scope,
        lasts,
    } in lane
    {
        sleep(calm_before).await;
        let what = match fault {
            Fault::Ec2(_) => format!("fault: {fault:?} in scope {}", scope + 1),
            _ => format!("fault: {fault:?}"),
        };
        journal(format_args!("{what} for {lasts:.1?}"));
        stage.checker().count(what);
        match fault {
            Fault::Controller(mishap) => befall(stage, &stage.controllers, mishap, lasts).await?,
            Fault::Provider(mishap) => befall(stage, &stage.providers, mishap, lasts).await?,
            Fault::Ec2(trouble) => afflict(stage, scope, trouble, lasts).await,
            Fault::Store(trouble) => store::afflict(&stage.store, trouble, lasts).await?,
            Fault::ApiServerRestart => {
                let _turn = stage.api_server_turn.lock().await;
                stage.restart_api_server(lasts).await?;
            }
            Fault::Scene(scene) => {
                scenes.play(scene, scope, lasts).await?;
                journal(format_args!("{scene:?} has ended"));
            }
        }
    }
    Ok(())
}

async fn befall(stage: &Stage, pair: &[Replica; 2], mishap: Mishap, lasts: Duration) -> Result<()> {
    let [first, second] = pair;
    let (ended, frozen) = match mishap {
        Mishap::Kill | Mishap::Sigterm => (Some(first), None),
        Mishap::FreezeFirst => (None, Some(first)),
        Mishap::FreezeSecond => (None, Some(second)),
        Mishap::Outage => (Some(first), Some(second)),
    };
    let began = stage.now();
    // One that has crashed is the checker's to report.
    let frozen = frozen.filter(|replica| replica.service.freeze().is_ok());
    if let Some(replica) = ended {
        replica.end(mishap == Mishap::Sigterm).await?;
    }
    sleep(lasts).await;
    if let Some(replica) = ended {
        stage.start_again(replica).await?;
    }
    if let Some(replica) = frozen {
        stage
            .checker()
            .provider_frozen(replica.name, began..stage.now());
        replica.service.thaw()?;
    }
    Ok(())
}

/// ELB and STS answer at the same address, and suffer with it.
async fn afflict(stage: &Stage, scope: usize, trouble: Trouble, lasts: Duration) {
    let ec2 = &stage.accounts[scope];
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
    use std::collections::BTreeSet;

    use clap::Parser;

    use super::*;

    fn lanes(seed: &str, length: &str) -> [Vec<Strike>; 7] {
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
            for (lane, kinds) in lanes(&seed.to_string(), "30m")
                .iter()
                .zip([7, 5, 1, 8, 2, 2, 4])
            {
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
    fn in_a_full_run_each_of_ec2_s_faults_strikes_each_scope() {
        for seed in 0..50 {
            let lane = &lanes(&seed.to_string(), "30m")[Fault::Ec2(Trouble::Hang).lane()];
            let struck = BTreeSet::from_iter(lane.iter().map(|it| (it.fault.name(), it.scope)));
            assert_eq!(struck.len(), 8 * SCOPES);
        }
    }

    #[test]
    fn chosen_faults_all_strike_and_no_others() {
        let chosen = "controller-freeze-first,ec2-short-pages,frozen-leader,lost-watch";
        for seed in (0..50).map(|seed| seed.to_string()) {
            let args = ["soak", "--for=10s", "--seed", &seed, "--faults", chosen];
            let strikes = schedule(&Options::parse_from(args)).concat();
            let names = BTreeSet::from_iter(strikes.iter().map(|strike| strike.fault.name()));
            assert_eq!(Vec::from_iter(names).join(","), chosen);
        }
        assert!(Options::try_parse_from(["soak", "--faults=gremlins"]).is_err());
    }

    #[test]
    fn the_shortest_run_strikes_in_every_lane() {
        assert!(lanes("1", "10s").iter().all(|lane| !lane.is_empty()));
    }
}
