use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use tracing_subscriber::{EnvFilter, fmt::format::Writer};

/// Runs both services on a paused clock under seeded faults, and checks every step.
#[derive(Parser)]
#[command(name = "cargo xtask sim", bin_name = "cargo xtask sim")]
struct Options {
    /// The first schedule's seed; each further one takes the next [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many schedules to run [default: 500, or 1 with --seed]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    schedules: Option<u64>,
    /// Print every step. With RUST_LOG, the services' logs go to standard error
    #[arg(long)]
    trace: bool,
    /// Run each schedule twice, and fail if the traces differ
    #[arg(long)]
    twice: bool,
    /// Use a debug build
    #[arg(long)]
    debug: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let (true, Ok(filter)) = (options.trace, EnvFilter::try_from_default_env()) {
        let time: fn(&mut Writer<'_>) -> fmt::Result =
            |out| write!(out, "{:8.3}", bulkhead_sim::elapsed().as_secs_f64());
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_timer(time);
        logs.with_ansi(false).with_writer(io::stderr).init();
    }
    match simulate(&options, &mut io::stdout()) {
        Ok(failed) => ExitCode::from(u8::from(failed > 0)),
        Err(_) => ExitCode::from(2),
    }
}

/// Returns how many schedules failed.
fn simulate(options: &Options, out: &mut impl Write) -> io::Result<u64> {
    let schedules = options
        .schedules
        .unwrap_or(if options.seed.is_some() { 1 } else { 500 });
    let (began, mut simulated, mut failed) = (Instant::now(), Duration::ZERO, 0);
    let mut counts = BTreeMap::<String, u64>::new();
    for seed in (0..schedules).map(|number| options.seed.unwrap_or(1).wrapping_add(number)) {
        let outcome = bulkhead_sim::run(seed);
        if options.trace {
            writeln!(out, "{}", outcome.trace.join("\n"))?;
        }
        let violations = outcome.findings.violations.iter();
        let mut faults = Vec::from_iter(violations.map(ToString::to_string));
        if options.twice
            && let Some(step) = outcome.first_difference(&bulkhead_sim::run(seed))
        {
            faults.push(format!("it does not replay: {step}"));
        }
        for fault in &faults {
            writeln!(out, "seed {seed}: {fault}")?;
        }
        failed += u64::from(!faults.is_empty());
        simulated += outcome.simulated;
        let excuses = outcome.findings.excuses.into_iter();
        let excuses = excuses.map(|(excuse, count)| (format!("excused: {excuse:?}"), count));
        for (what, count) in excuses.chain(outcome.findings.counts) {
            *counts.entry(what).or_default() += count;
        }
    }
    for (what, count) in counts {
        writeln!(out, "{count:9} {what}")?;
    }
    let (took, simulated) = (began.elapsed(), simulated.as_secs());
    let rate = (schedules << u8::from(options.twice)) as f64 * 60.0 / took.as_secs_f64();
    writeln!(
        out,
        "{failed} of {schedules} schedules failed; {simulated} s simulated in {took:.1?}, \
         at {rate:.0} schedules a minute"
    )?;
    if failed > 0 {
        writeln!(out, "To replay one: cargo xtask sim --seed N --trace")?;
    }
    Ok(failed)
}
