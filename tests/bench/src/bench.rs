//! The benchmark: its scenarios with their targets, and running them.

mod arrivals;
mod churn;
mod contestant;
mod flood;
mod floor;
mod followers;
mod hoarding;
mod lap;
mod plot;
mod pool;
mod race;
mod report;
mod scale;
mod services;
mod shared_account;
mod stage;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::progress::step;
use contestant::Contestant::{self, Floor, OneReplica, Ours, UpstreamDefault, UpstreamTuned};
use contestant::{Heat, Upstream};
use lap::Goal::{self, Ratio, Value};
use lap::{CPU, MEMORY, ONE_MORE, REQUESTS, SECONDS};
use race::Work;
use report::{Figure, Report};
use services::{backends, drift, handover};

#[derive(clap::Args)]
pub struct Options {
    /// The default is all of them, but for those that need --upstream if it is not given
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,

    /// Run each scenario this often, and report medians
    #[arg(long, value_name = "N", default_value = "3")]
    runs: usize,

    /// Divide the number of Nodes and the durations by this, for a quick look
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,

    /// Use debug builds, whose times say little
    #[arg(long)]
    debug: bool,

    /// Where to write the results, with a plot beside them [default: bench.json by the binaries]
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,

    /// Count the runs in these earlier results too; repeatable. With --runs=0, only report them
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,

    /// Run no scenario, and write to PATH the load balancers that --upstream builds, as the tests
    /// of adoption read them
    #[arg(
        long,
        value_name = "PATH",
        requires = "binary",
        conflicts_with = "scenarios"
    )]
    record: Option<PathBuf>,

    #[command(flatten)]
    upstream: Upstream,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// 1,000 Nodes with providerIDs join, and then one more
    #[value(name = "join-1000")]
    Join1000,
    /// The same, found by their names
    #[value(name = "join-1000-by-name")]
    Join1000ByName,
    /// 5,000 Nodes with providerIDs join
    #[value(name = "join-5000")]
    Join5000,
    /// Beside 5,000 instances, 100 Nodes arrive 0.4 s apart
    Arrivals,
    /// Beside 5,000 instances, one Node joins: when all is quiet, and just after 100 others
    LoneJoin,
    /// The Nodes of 500 terminated instances go
    #[value(name = "terminated-500")]
    Terminated500,
    /// Those of 1,000 do
    #[value(name = "terminated-1000")]
    Terminated1000,
    /// 100 Nodes get a route each, in one table, from three replicas and from one
    #[value(name = "routes-100")]
    Routes100,
    /// 200 do
    #[value(name = "routes-200")]
    Routes200,
    /// 1,000 Nodes join, and stay as they are for ten minutes
    #[value(name = "settled-1000")]
    Settled1000,
    /// CPU and memory from 1,000 to 10,000 Nodes, and the cost of heartbeats
    ScaleNodes,
    /// The provider alone, with 100,000 instances
    ScaleInventory,
    /// 50 clients each follow one group of 10,000 instances, and so does one alone
    Followers,
    /// Memory while 6,000 Nodes come and go, and the route tables cannot be read
    Churn,
    /// Eight clients ask for unknown IDs as fast as they can, while Nodes join
    Flood,
    /// 15 providers of five clusters share an account with another tenant
    SharedAccount,
    /// One Node joins 50 NLBs
    LbOneJoins,
    /// 100 Nodes join over 10 s, beside 20 NLBs
    LbManyJoin,
    /// A restart beside 14 varied Services that are settled
    LbRestart,
    /// A Node is tainted for removal and another starts to be deleted, beside six load balancers
    LbLeave,
    /// Some of 20 load balancers are deleted or changed by hand
    LbDrift,
    /// Memory with 500 NLBs beside 1,000 Nodes, and the cost of heartbeats
    LbScale,
    /// Bulkhead takes over the load balancers that --upstream built
    LbAdoption,
    /// --upstream takes over those that Bulkhead built or edited
    LbRollback,
    /// One of an account's ten clusters needs 100 routes: with a pool, and with a tenth each
    PoolOneBusy,
    /// All ten are busy and share the pool, beside another tenant
    PoolAllBusy,
}

impl Scenario {
    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    fn needs_upstream(self) -> bool {
        matches!(self, Self::LbAdoption | Self::LbRollback)
    }

    async fn run(self, heat: &Heat<'_>, shrink: usize) -> Result<Vec<Figure>> {
        let sized = |full: usize| full.div_ceil(shrink);
        let race = async |work: Work, nodes, contestants: &[Contestant], goals: &[Goal]| {
            let laps = work.race(heat, sized(nodes), contestants).await?;
            Ok(lap::figures(&laps, goals))
        };
        let few_requests = Value(REQUESTS, 12.0);
        match self {
            Self::Join1000 => {
                let goals = [
                    few_requests,
                    Ratio(SECONDS, UpstreamDefault, 1.0 / 18.0),
                    Ratio(ONE_MORE, UpstreamDefault, 0.6),
                    Ratio(ONE_MORE, UpstreamTuned, 0.6),
                ];
                race(
                    Work::Join,
                    1000,
                    &[Ours, Floor, UpstreamDefault, UpstreamTuned],
                    &goals,
                )
                .await
            }
            Self::Join1000ByName => race(Work::JoinByName, 1000, &[Ours], &[few_requests]).await,
            Self::Join5000 => {
                let goals = [
                    Ratio(SECONDS, Floor, 1.15),
                    Ratio(SECONDS, UpstreamTuned, 0.85),
                    Ratio(REQUESTS, UpstreamTuned, 0.1),
                    Ratio(CPU, UpstreamTuned, 0.5),
                    Ratio(MEMORY, UpstreamTuned, 0.5),
                ];
                race(
                    Work::Join,
                    5000,
                    &[Ours, OneReplica, Floor, UpstreamTuned],
                    &goals,
                )
                .await
            }
            Self::Arrivals => arrivals::steady(heat, sized(5000), sized(100)).await,
            Self::LoneJoin => arrivals::lone(heat, sized(5000), sized(100)).await,
            Self::Terminated500 => {
                let goals = [few_requests, Ratio(SECONDS, UpstreamTuned, 1.0 / 20.0)];
                race(Work::Delete, 500, &[Ours, UpstreamTuned], &goals).await
            }
            Self::Terminated1000 => race(Work::Delete, 1000, &[Ours], &[few_requests]).await,
            Self::Routes100 => {
                let goals = [Ratio(SECONDS, OneReplica, 1.25)];
                race(
                    Work::Route,
                    100,
                    &[Ours, OneReplica, UpstreamDefault],
                    &goals,
                )
                .await
            }
            Self::Routes200 => {
                let goals = [
                    Ratio(SECONDS, UpstreamDefault, 0.5),
                    Ratio(SECONDS, UpstreamTuned, 0.5),
                ];
                race(
                    Work::Route,
                    200,
                    &[Ours, UpstreamDefault, UpstreamTuned],
                    &goals,
                )
                .await
            }
            Self::Settled1000 => {
                let work = Work::Settle(Duration::from_secs(sized(600) as u64));
                let goals = [Ratio(REQUESTS, UpstreamTuned, 1.0 / 3.0)];
                race(work, 1000, &[Ours, UpstreamDefault, UpstreamTuned], &goals).await
            }
            Self::ScaleNodes => scale::nodes(sized(1000)).await,
            Self::ScaleInventory => scale::inventory(sized(100_000), sized(20)).await,
            Self::Followers => followers::run(sized(10_000), sized(30)).await,
            Self::Churn => churn::run(sized(500)).await,
            Self::Flood => flood::run(sized(30)).await,
            Self::SharedAccount => shared_account::run(sized(30)).await,
            Self::LbOneJoins => backends::join(heat, 1, sized(50), 110.0).await,
            Self::LbManyJoin => backends::join(heat, sized(100), sized(20), 160.0).await,
            Self::LbRestart => handover::restart(heat).await,
            Self::LbLeave => backends::leave(heat, sized(3)).await,
            Self::LbDrift => drift::run(heat, shrink.try_into()?).await,
            Self::LbScale => services::scale::run(heat, sized(500), sized(1000)).await,
            Self::LbAdoption => handover::adopt(heat).await,
            Self::LbRollback => handover::roll_back(heat).await,
            Self::PoolOneBusy => pool::one_busy(sized(100)).await,
            Self::PoolAllBusy => pool::all_busy(sized(60)).await,
        }
    }
}

pub async fn run(options: Options) -> Result<()> {
    let upstream = &options.upstream;
    if let Some(path) = &options.record {
        return handover::record(
            &Heat {
                upstream,
                number: 0,
            },
            path,
        )
        .await;
    }
    let can_run = |scenario: &Scenario| upstream.is_given() || !scenario.needs_upstream();
    let mut scenarios = options.scenarios;
    if let Some(scenario) = scenarios.iter().find(|it| !can_run(it)) {
        bail!("{} needs --upstream PATH", scenario.name());
    }
    if scenarios.is_empty() {
        scenarios.extend(Scenario::value_variants().iter().copied().filter(can_run));
    }
    let json = options
        .json
        .unwrap_or(std::env::current_exe()?.with_file_name("bench.json"));
    let mut report = Report::new(options.shrink.get());
    for earlier in &options.include {
        report.include(earlier)?;
    }
    // Before the long wait, so that a bad path shows at once.
    report.save(&json)?;
    for number in 0..options.runs {
        let heat = Heat { upstream, number };
        for scenario in &scenarios {
            let name = scenario.name();
            step(format!("{name}, run {} of {}", number + 1, options.runs));
            report.add(&name, scenario.run(&heat, options.shrink.get()).await);
            report.save(&json)?;
        }
    }
    println!("{}\nWritten to {}", report.table(), json.display());
    let failures = report.failures();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
