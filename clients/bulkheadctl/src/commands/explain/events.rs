//! The Events that end each explanation.

use serde_json::{Value, json};

use crate::{
    output::{cell, items, table},
    survey::last_seen,
};

const COLUMNS: [(&str, &str); 4] = [
    ("EVENT", "/lastSeen"),
    ("TYPE", "/type"),
    ("REASON", "/reason"),
    ("MESSAGE", "/message"),
];

/// Oldest first.
pub fn facts(events: &[Value]) -> Vec<Value> {
    let fact = |event: &Value| {
        json!({
            "lastSeen": last_seen(event),
            "type": event["type"],
            "reason": event["reason"],
            "message": event["message"],
        })
    };
    let mut facts = Vec::from_iter(events.iter().map(fact));
    facts.sort_by_key(|fact| cell(fact, "/lastSeen"));
    facts
}

pub fn text(report: &Value) -> String {
    match items(report, "events").next() {
        Some(_) => table(&COLUMNS, items(report, "events")),
        None => "No Events.".into(),
    }
}
