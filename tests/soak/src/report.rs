//! What a run did and found.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::{Options, Violation};

#[derive(Debug)]
pub struct Report {
    pub options: Options,
    pub violations: Vec<Violation>,
    /// How often each episode, fault and observation came about, by names such as `fault: ...`.
    pub counts: BTreeMap<String, u64>,
    /// From the end of the last fault. `None` if the cluster never settled.
    pub settled_in: Option<Duration>,
    /// A line for each process whose memory was judged.
    pub memory: Vec<String>,
    /// The longest that the machine kept the checker from running.
    pub longest_stall: Duration,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { seed, nodes, .. } = self.options;
        let length = humantime::format_duration(self.options.duration);
        writeln!(out, "Seed {seed}, {nodes} Nodes, {length}")?;
        for (what, count) in &self.counts {
            writeln!(out, "{count:>8}  {what}")?;
        }
        match self.settled_in {
            Some(time) => writeln!(out, "Settled {time:.0?} after the last fault")?,
            None => writeln!(out, "Not settled")?,
        }
        if self.memory.is_empty() {
            writeln!(out, "Memory: not judged, since the run was too short")?;
        }
        for line in &self.memory {
            writeln!(out, "Memory: {line}")?;
        }
        writeln!(
            out,
            "Longest stall of the checker: {:.1?}",
            self.longest_stall
        )?;
        for violation in &self.violations {
            writeln!(out, "{violation}")?;
        }
        match self.violations.len() {
            0 => write!(out, "PASSED"),
            count => write!(out, "FAILED, violations: {count}"),
        }
    }
}
