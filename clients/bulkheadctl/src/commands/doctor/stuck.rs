//! Gathers stuck objects into one warning for each reason.

use std::collections::BTreeMap;

use super::finding::{Finding, Verdict};

/// The others of a kind are only counted.
const MOST_NAMES: usize = 5;

/// By reason: what blocks the first such object, and the names of them all.
#[derive(Default)]
pub struct Stuck(BTreeMap<String, (String, Vec<String>)>);

impl Stuck {
    pub fn add(&mut self, reason: &str, why: String, name: &str) {
        let (_, names) = self.0.entry(reason.to_owned()).or_insert((why, Vec::new()));
        if names.last().is_none_or(|last| last != name) {
            names.push(name.to_owned());
        }
    }

    pub fn findings(self, check: &str, kind: &str) -> Vec<Finding> {
        let findings = self.0.into_iter().map(|(reason, (why, names))| {
            let (count, shown) = (names.len(), some_of(&names));
            let detail = format!("{reason} for {count} {kind}(s), such as {shown}");
            let fix = format!("for {}: {why}", names[0]);
            Finding::new(check, Verdict::Warning, detail, fix)
        });
        findings.collect()
    }
}

pub fn some_of(names: &[String]) -> String {
    names[..names.len().min(MOST_NAMES)].join(", ")
}
