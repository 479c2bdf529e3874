//! The command line, and the periods that follow from it.

use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use crate::faults::Fault;

/// Runs both services under seeded churn and faults, and checks what they do.
///
/// Exits with 0 if every rule held, 1 if one was broken, and 2 if the run could not be made.
#[derive(Clone, Debug, clap::Parser)]
#[command(bin_name = "cargo xtask soak")]
pub struct Options {
    /// Decides the faults and what happens to each Node
    #[arg(long, value_name = "N", default_value = "1")]
    pub seed: u64,

    /// How long churn and faults last. Under 5m, the services' periods are shortened to suit
    #[arg(long = "for", value_name = "DURATION", default_value = "30m", value_parser = run_length)]
    pub duration: Duration,

    /// How many Nodes the cluster has
    #[arg(long, value_name = "N", default_value = "2000",
          value_parser = clap::value_parser!(u16).range(10..=10_000))]
    pub nodes: u16,

    /// Only these faults, each at least once, however long that takes
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub faults: Vec<Fault>,

    /// Stop at the first broken rule
    #[arg(long)]
    pub fail_fast: bool,

    /// Keep the services' logs in this folder
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,

    /// Run debug builds, which are quicker to make and too slow for thousands of Nodes
    #[arg(long)]
    pub debug: bool,
}

fn run_length(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_secs(10)..=Duration::from_hours(24);
    let length = humantime::parse_duration(text).ok();
    (length.filter(|length| sensible.contains(length))).ok_or("give a duration from 10s to 24h")
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// The controller's `--missing-instance-grace`. Faults and pauses are multiples of it.
    pub grace: Duration,
    /// The controller's `--leader-elect-renew-deadline`.
    pub renew_deadline: Duration,
    /// The mean time for which a Node is left alone.
    pub rest: Duration,
    /// Whether the services run with shortened periods.
    pub brief: bool,
}

impl Pace {
    /// From `least` to `most` times the grace.
    pub fn graces(&self, rng: &mut Rng, least: f64, most: f64) -> Duration {
        self.grace.mul_f64(least + rng.f64() * (most - least))
    }
}

impl Options {
    pub(crate) fn pace(&self) -> Pace {
        let brief = self.duration < Duration::from_mins(5);
        let (grace, episodes_a_second) = if brief { (5, 6) } else { (30, 1) };
        Pace {
            grace: Duration::from_secs(grace),
            renew_deadline: Duration::from_secs(if brief { 3 } else { 10 }),
            rest: Duration::from_secs(self.nodes.into()) / episodes_a_second,
            brief,
        }
    }

    /// How many Nodes need a route: a tenth, but enough to use up a burst of the budget and few
    /// enough for its rate. The others have delegated prefixes.
    pub(crate) fn routed_nodes(&self) -> u16 {
        (self.nodes / 10).clamp(8, 200).min(self.nodes / 2)
    }

    /// Each `stream` has numbers of its own, so that timing cannot change who draws which.
    pub(crate) fn rng(&self, stream: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ Rng::with_seed(!stream).u64(..))
    }
}
