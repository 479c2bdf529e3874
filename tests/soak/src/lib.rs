//! The soak: Nodes and Services come and go while every part fails, and a checker that shares no
//! code with the services watches the API server and the simulators.

mod account;
pub mod checker;
mod cloud;
mod faults;
mod journal;
mod observe;
mod options;
mod report;
mod scenery;
mod stage;
mod store;
mod workload;

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;

pub use faults::{Fault, Mishap, Trouble};
pub use options::Options;
pub use report::Report;
pub use store::StoreTrouble;
pub use workload::Scene;

use stage::Stage;
use workload::{OWNERS, Owner, Slot, Stuck};

/// Settling has failed after this many looks without progress, a second or more apart. That is
/// over twice the services' longest back-off, and it stretches on a slow machine.
const LOOKS_WITHOUT_PROGRESS: u32 = 150;

pub async fn run(options: &Options) -> Result<Report> {
    let stage = Stage::start(options).await?;
    let outcome = tokio::select! {
        settled_in = play(&stage) => settled_in,
        error = observe::nodes(&stage) => Err(error),
        () = observe::cloud_and_services(&stage) => Ok(None),
    };
    if let Some(folder) = &options.logs {
        stage.save_logs(folder)?;
    }
    let settled_in = match outcome {
        Err(error) if error.is::<Stuck>() => None,
        outcome => outcome?,
    };
    observe::look(&stage);
    observe::panics(&stage);
    let findings = stage.checker().conclude();
    let mut borrowed = 0.0;
    for provider in &stage.providers {
        borrowed += store::borrowed_by(&provider.service).await;
    }
    Ok(Report {
        options: options.clone(),
        findings,
        settled_in,
        borrowed,
    })
}

/// How long the cluster took to settle after the last fault, if it did.
async fn play(stage: &Stage) -> Result<Option<Duration>> {
    let slots = (0..stage.options.nodes).map(|number| Slot::new(stage, number).live());
    let owners = (0..OWNERS).map(|number| Owner::new(stage, number).live());
    let churn = async {
        tokio::try_join!(try_join_all(slots), try_join_all(owners))?;
        std::future::pending().await
    };
    let script = async {
        let lanes = faults::schedule(&stage.options);
        let lanes = (0..).zip(&lanes);
        let faults = try_join_all(lanes.map(|(number, lane)| faults::inflict(stage, number, lane)));
        let end = tokio::time::Instant::now() + stage.options.duration;
        faults.await?;
        tokio::time::sleep_until(end).await;
        stage.end_churn();
        let settled_in = settle(stage).await?;
        observe::catch_up(stage).await?;
        Ok(settled_in)
    };
    tokio::select! {
        failed = churn => failed,
        settled_in = script => settled_in,
    }
}

async fn settle(stage: &Stage) -> Result<Option<Duration>> {
    let began = Instant::now();
    let (mut fewest, mut idle_looks) = ((true, usize::MAX), 0);
    loop {
        let mut faults = stage.unfinished_episodes();
        let playing = !faults.is_empty();
        if !playing {
            faults = observe::unsettled(stage).await?;
        }
        if faults.is_empty() {
            return Ok(Some(began.elapsed()));
        }
        idle_looks += 1;
        if (playing, faults.len()) < fewest {
            (fewest, idle_looks) = ((playing, faults.len()), 0);
        }
        if idle_looks >= LOOKS_WITHOUT_PROGRESS {
            stage.checker().never_settled(&faults);
            return Ok(None);
        }
        sleep(Duration::from_secs(1)).await;
    }
}
