//! What `migrate` prints.

use serde_json::{Value, json};

use super::{
    dry_run::{Outcome, Trial},
    plan::Plan,
    steps::{Step, Steps},
    survey::Survey,
};
use crate::output::{cell, fields, items, table};

/// How many Services the text names. The JSON has them all.
const NAMED_SERVICES: usize = 10;

pub fn json(survey: &Survey, plan: &Plan, file: &str, outcome: &Outcome, steps: &Steps) -> Value {
    let upstream = &survey.upstream;
    let services = survey.served.as_deref().unwrap_or_default();
    let left = (plan.left.iter()).map(|(what, why)| json!({ "what": what, "why": why }));
    let (result, trial) = match outcome {
        Outcome::Passed(trial) => ("passed", trial),
        Outcome::NeedsReview(trial) => ("needs-review", trial),
        Outcome::Failed(_, trial) => ("failed", trial),
        Outcome::Skipped => ("skipped", &Trial::default()),
    };
    // Nobody is to follow steps for values that are known not to work.
    let shown = |steps: &[Step]| {
        let steps = steps.iter().filter(|_| result != "failed");
        Value::from_iter(steps.map(|it| json!({ "step": it.text, "commands": it.commands })))
    };
    json!({
        "upstream": {
            "name": upstream.reference(),
            "namespace": upstream.namespace,
            "cloud": upstream.cloud.name(),
            "image": upstream.container["image"],
        },
        "valuesFile": file,
        "duties": plan.duties,
        "notCarried": Value::from_iter(left),
        "loadBalancers": {
            "count": services.len(),
            "services": services,
            "takenOver": plan.takes_load_balancers(),
        },
        "keepUpstream": plan.keep_upstream,
        "dryRun": { "result": result, "caveats": trial.caveats, "report": trial.report },
        "handOver": shown(&steps.hand_over),
        "rollback": shown(&steps.rollback),
    })
}

pub fn text(report: &Value) -> String {
    let mut parts = vec![summary(report)];
    if items(report, "notCarried").next().is_some() {
        let columns = [("NOT CARRIED OVER", "/what"), ("WHY", "/why")];
        parts.push(table(&columns, items(report, "notCarried")));
    }
    parts.push(dry_run(&report["dryRun"]));
    for (title, key) in [("Hand-over", "handOver"), ("Rollback", "rollback")] {
        let steps = Vec::from_iter(items(report, key).enumerate().map(step));
        if !steps.is_empty() {
            parts.push(format!("{title}:\n{}", steps.join("\n")));
        }
    }
    parts.join("\n\n")
}

fn summary(report: &Value) -> String {
    let services = Vec::from_iter(items(&report["loadBalancers"], "services").map(super::text));
    let named = Vec::from_iter(services.iter().copied().take(NAMED_SERVICES)).join(", ");
    let reasons = Vec::from_iter(items(report, "keepUpstream").map(super::text));
    let fate = match report["loadBalancers"]["takenOver"] == true {
        true => "taken over",
        false => "left to upstream",
    };
    let mut report = report.clone();
    report["dependents"] = Value::from(match services.len() {
        0 => "none depends on upstream".to_owned(),
        count @ 1..=NAMED_SERVICES => format!("{count} {fate}: {named}"),
        count => format!("{count} {fate}: {named}, ..."),
    });
    report["plan"] = Value::from(match reasons.is_empty() {
        true => "replace upstream".to_owned(),
        false => format!(
            "keep upstream beside Bulkhead, since {}",
            reasons.join(", and ")
        ),
    });
    let lines = [
        ("Upstream", "/upstream/name"),
        ("Namespace", "/upstream/namespace"),
        ("Image", "/upstream/image"),
        ("Duties taken over", "/duties"),
        ("LoadBalancer Services", "/dependents"),
        ("Plan", "/plan"),
        ("Values written to", "/valuesFile"),
    ];
    fields(&lines, &report)
}

fn dry_run(dry_run: &Value) -> String {
    let verdict = match super::text(&dry_run["result"]) {
        "passed" => "The dry run passed.",
        "needs-review" => {
            "The dry run would delete something, or change an address. Understand each before you go on."
        }
        "skipped" => "The dry run was skipped, so nothing has tried these values.",
        _ => "The dry run failed, so there are no steps to follow yet.",
    };
    let mut lines = Vec::from_iter(dry_run["report"].as_str().map(|table| format!("{table}\n")));
    lines.push(verdict.to_owned());
    lines.extend(items(dry_run, "caveats").map(|caveat| format!("{}.", cell(caveat, ""))));
    lines.join("\n").trim_start().to_owned()
}

fn step((index, step): (usize, &Value)) -> String {
    let commands = items(step, "commands").map(|it| format!("\n       {}", cell(it, "")));
    let (number, text) = (index + 1, cell(step, "/step"));
    format!("  {number}. {text}{}", String::from_iter(commands))
}
