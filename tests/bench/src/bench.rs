//! The benchmark: its scenarios, and running them.

mod flood;
mod floor;
mod join;
mod report;
mod shared_account;
mod stage;
mod terminated;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::progress::step;
use report::{Figure, Report};

#[derive(clap::Args)]
pub struct Options {
    /// The default is all of them
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,

    /// Run each scenario this often, and report medians
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,

    /// Divide the number of Nodes and the durations by this, for a quick look
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,

    /// Use debug builds, whose times say little
    #[arg(long)]
    debug: bool,

    /// Where to write the results [default: bench.json beside the binaries]
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// 1,000 Nodes with providerIDs join, beside the API server's floor
    #[value(name = "join-1000")]
    Join1000,
    /// The same, found by their names
    #[value(name = "join-1000-by-name")]
    Join1000ByName,
    /// 5,000 Nodes with providerIDs join, beside the floor
    #[value(name = "join-5000")]
    Join5000,
    /// The Nodes of 1,000 terminated instances go
    Terminated,
    /// Eight clients ask for unknown IDs as fast as they can, while Nodes join
    Flood,
    /// 15 providers of five clusters share an account with another tenant
    SharedAccount,
}

impl Scenario {
    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    async fn run(self, shrink: usize) -> Result<Vec<Figure>> {
        let sized = |full: usize| full.div_ceil(shrink);
        let join = |nodes, by_name, most_requests, most_of_floor| join::Join {
            nodes: sized(nodes),
            by_name,
            most_requests,
            most_of_floor,
        };
        match self {
            Self::Join1000 => join(1000, false, 12, None).run().await,
            Self::Join1000ByName => join(1000, true, 12, None).run().await,
            Self::Join5000 => join(5000, false, 22, Some(1.1)).run().await,
            Self::Terminated => terminated::run(sized(1000)).await,
            Self::Flood => flood::run(sized(30)).await,
            Self::SharedAccount => shared_account::run(sized(30)).await,
        }
    }
}

pub async fn run(options: Options) -> Result<()> {
    let scenarios = match options.scenarios.as_slice() {
        [] => Scenario::value_variants(),
        chosen => chosen,
    };
    let json = options
        .json
        .unwrap_or(std::env::current_exe()?.with_file_name("bench.json"));
    let mut report = Report::new(options.shrink.get());
    // Before the long wait, so that a bad path shows at once.
    report.save(&json)?;
    for run in 1..=options.runs.get() {
        for scenario in scenarios {
            step(format!(
                "{}, run {run} of {}",
                scenario.name(),
                options.runs
            ));
            report.add(&scenario.name(), scenario.run(options.shrink.get()).await);
            report.save(&json)?;
        }
    }
    println!("{}\nWritten to {}", report.table(), json.display());
    let failures = report.failures();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
