//! What a dry run would have written, and what it met on the way.

mod cloud;
mod reasons;
mod services;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
};

use bulkhead_decisions::model::{Impact, Node, Part, compare};
use parking_lot::Mutex;
use serde::Serialize;
use tracing::info;

pub(crate) use self::services::Look;
use super::Writer;

/// A dry run that is left on for months must not grow without end.
const MOST_REMEMBERED: usize = 200_000;

/// What tells one change from another. They sort with the gravest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Proposal {
    pub impact: Impact,
    /// A Node's name, a Service's path, a CIDR or a providerID. [`Details`] tells them apart.
    pub target: String,
    pub controller: &'static str,
    pub change: String,
}

#[derive(Clone, Serialize)]
pub(crate) struct Details {
    /// Of what would be written: `node`, `pod`, `instance`, `route`, `service` or `load_balancer`.
    pub kind: &'static str,
    pub name: String,
    /// The Node for whose sake.
    pub node: Option<Arc<str>>,
    pub reason: String,
    /// For people, in place of a change that is too long to read.
    #[serde(skip)]
    pub brief: Option<&'static str>,
    /// The table, if the route is there already.
    #[serde(skip)]
    pub found_in: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Warning {
    pub reason: &'static str,
    pub controller: Option<&'static str>,
    pub node: Option<Arc<str>>,
    pub service: Option<String>,
    pub message: String,
}

/// A controller, and the Node that it worked on, if it was one.
pub(crate) type Work = (&'static str, Option<Arc<str>>);

/// All but the changes are kept only for `--once`.
#[derive(Default)]
pub(crate) struct Record {
    /// Each once, however often it is found again.
    pub changes: BTreeMap<Proposal, Details>,
    /// The Warning Events that would have been made.
    pub warnings: BTreeSet<Warning>,
    /// Why the latest run of a job failed.
    pub failed_jobs: BTreeMap<Work, String>,
    /// Why the provider could not tell what a write to an instance would do.
    pub unanswered_writes: BTreeMap<Work, String>,
    /// The same, of the routes of the latest sync.
    pub unanswered_routes: BTreeMap<Work, String>,
    /// Why the latest sync could make no route at all.
    pub no_routes: Option<String>,
    /// By UID.
    pub services: BTreeMap<Arc<str>, Look>,
}

pub(crate) struct Report {
    /// It is read at the end, instead of being logged as it grows.
    once: bool,
    record: Mutex<Record>,
}

impl Record {
    /// Each piece of work that came to no result, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&Work, &String)> {
        self.kinds_of_failure().into_iter().flatten()
    }

    pub fn failure_of(&self, work: &Work) -> Option<&String> {
        (self.kinds_of_failure().into_iter()).find_map(|causes| causes.get(work))
    }

    fn kinds_of_failure(&self) -> [&BTreeMap<Work, String>; 3] {
        [
            &self.failed_jobs,
            &self.unanswered_writes,
            &self.unanswered_routes,
        ]
    }
}

impl Report {
    pub fn new(once: bool) -> Self {
        let record = Mutex::default();
        Self { once, record }
    }

    pub fn take(&self) -> Record {
        std::mem::take(&mut self.record.lock())
    }

    fn add(&self, proposal: Proposal, details: Details) {
        let changes = &mut self.record.lock().changes;
        if !self.once && !changes.contains_key(&proposal) {
            info!(
                parent: None,
                controller = proposal.controller,
                impact = ?proposal.impact,
                on = proposal.target,
                change = proposal.change,
                reason = details.reason,
                "dry run"
            );
            if changes.len() >= MOST_REMEMBERED {
                changes.clear();
            }
        }
        changes.entry(proposal).or_insert(details);
    }
}

impl Details {
    pub(super) fn new(
        (kind, name): (&'static str, &str),
        node: Option<&Node>,
        reason: impl Display,
    ) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            node: node.map(|node| node.name.clone()),
            reason: reason.to_string(),
            brief: None,
            found_in: None,
        }
    }

    fn of_node(node: &Node, reason: impl Display) -> Self {
        Self::new(("node", &node.name), Some(node), reason)
    }
}

impl Writer {
    pub fn is_dry_run(&self) -> bool {
        self.path.report.is_some()
    }

    /// A writer whose changes to Nodes a dry run reports with this reason.
    pub fn because(&self, reason: impl Display) -> Self {
        Self {
            reason: self.is_dry_run().then(|| reason.to_string().into()),
            ..self.clone()
        }
    }

    /// In a dry run, records a change that would be made to a Node, and returns true.
    pub fn report(
        &self,
        impact: Impact,
        node: &Node,
        change: String,
        reason: impl Display,
    ) -> bool {
        self.propose(impact, &node.name, change, Details::of_node(node, reason))
    }

    /// Records how a job ended. `node` is the one that it was about.
    pub fn report_job(&self, node: Option<&str>, failure: Option<&str>) {
        let work = || (self.controller, node.map(Arc::from));
        self.note(|record| set_or_clear(&mut record.failed_jobs, work(), failure));
    }

    pub(super) fn report_differences(&self, node: &Node, wanted: &Node) {
        for (part, impact, change) in compare(node, wanted) {
            let reason = match &self.reason {
                Some(given) => given.to_string(),
                None => reasons::of(part, self.controller, node, wanted),
            };
            let details = Details {
                brief: (part == Part::Addresses).then_some("set addresses"),
                ..Details::of_node(node, reason)
            };
            self.propose(impact, &node.name, change, details);
        }
    }

    pub(super) fn report_warning(&self, node: &Node, reason: &'static str, message: &str) {
        self.note(|record| {
            record.warnings.insert(Warning {
                reason,
                controller: Some(self.controller),
                node: Some(node.name.clone()),
                service: None,
                message: message.to_owned(),
            });
        });
    }

    /// Returns true in a dry run.
    pub(super) fn propose(
        &self,
        impact: Impact,
        target: &str,
        change: String,
        details: Details,
    ) -> bool {
        if let Some(report) = &self.path.report {
            let proposal = Proposal {
                impact,
                target: target.to_owned(),
                controller: self.controller,
                change,
            };
            report.add(proposal, details);
        }
        self.is_dry_run()
    }

    fn note(&self, edit: impl FnOnce(&mut Record)) {
        if let Some(report) = self.path.report.as_ref().filter(|report| report.once) {
            edit(&mut report.record.lock());
        }
    }
}

fn set_or_clear(causes: &mut BTreeMap<Work, String>, work: Work, cause: Option<&str>) {
    match cause {
        Some(cause) => causes.insert(work, cause.to_owned()),
        None => causes.remove(&work),
    };
}
