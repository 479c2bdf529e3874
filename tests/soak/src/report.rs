//! What a run did and found.

use std::fmt;
use std::time::Duration;

use crate::Options;
use crate::checker::{Excuse, Findings};

#[derive(Debug)]
pub struct Report {
    pub options: Options,
    pub findings: Findings,
    /// From the end of the last fault. `None` if the cluster never settled.
    pub settled_in: Option<Duration>,
    /// The tokens that the providers have had from the pools since they last started.
    pub borrowed: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { seed, nodes, .. } = self.options;
        let found = &self.findings;
        let length = humantime::format_duration(self.options.duration);
        writeln!(out, "Seed {seed}, {nodes} Nodes, {length}")?;
        for (what, count) in &found.counts {
            writeln!(out, "{count:>8}  {what}")?;
        }
        let tokens = self.borrowed;
        writeln!(
            out,
            "{tokens:>8.0}  tokens borrowed from the pools, at least"
        )?;
        for excuse in Excuse::ALL {
            let count = found.excuses.get(&excuse).unwrap_or(&0);
            writeln!(out, "{count:>8}  excused: {excuse:?}")?;
        }
        match self.settled_in {
            Some(time) => writeln!(out, "Settled {time:.0?} after the last fault")?,
            None => writeln!(out, "Not settled")?,
        }
        if found.memory.is_empty() {
            writeln!(out, "Memory: not judged, since the run was too short")?;
        }
        for line in &found.memory {
            writeln!(out, "Memory: {line}")?;
        }
        writeln!(
            out,
            "Longest stall of the checker: {:.1?}",
            found.longest_stall
        )?;
        for violation in &found.violations {
            writeln!(out, "{violation}")?;
        }
        match found.violations.len() {
            0 => write!(out, "PASSED"),
            count => write!(out, "FAILED, violations: {count}"),
        }
    }
}
