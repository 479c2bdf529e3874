//! What a dry run would have written.

use std::collections::BTreeSet;

use bulkhead_decisions::model::Impact;
use parking_lot::Mutex;
use serde::Serialize;
use tracing::info;

/// A dry run that is left on for months must not grow without end.
const MOST_REMEMBERED: usize = 200_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct ReportedChange {
    impact: Impact,
    target: String,
    controller: &'static str,
    change: String,
}

/// Holds each change once, however often it is found again.
pub(crate) struct Report {
    /// It is read at the end, instead of being logged as it grows.
    once: bool,
    entries: Mutex<BTreeSet<ReportedChange>>,
}

impl Report {
    pub fn new(once: bool) -> Self {
        let entries = Mutex::default();
        Self { once, entries }
    }

    pub(super) fn add(
        &self,
        controller: &'static str,
        impact: Impact,
        target: &str,
        change: String,
    ) {
        let entry = ReportedChange {
            impact,
            target: target.to_owned(),
            controller,
            change,
        };
        let mut entries = self.entries.lock();
        if !self.once && !entries.contains(&entry) {
            info!(parent: None, controller, ?impact, on = target, change = entry.change, "dry run");
            if entries.len() >= MOST_REMEMBERED {
                entries.clear();
            }
        }
        entries.insert(entry);
    }

    /// `unanswered` counts what could not be judged, for want of an answer.
    pub fn summary(&self, nodes: usize, unanswered: usize) -> Summary {
        let changes = self.entries.lock().iter().cloned().collect();
        Summary {
            complete: unanswered == 0,
            nodes,
            changes,
        }
    }
}

/// The output of `--dry-run --once`.
#[derive(Serialize)]
pub(crate) struct Summary {
    complete: bool,
    nodes: usize,
    /// The gravest first.
    changes: Vec<ReportedChange>,
}

impl Summary {
    /// 2 is a bad command line.
    pub fn exit_code(&self) -> u8 {
        match self.changes.first().map(|gravest| gravest.impact) {
            _ if !self.complete => 1,
            None => 0,
            Some(Impact::Change) => 3,
            Some(Impact::Deletion | Impact::FirstAddress) => 4,
        }
    }
}
