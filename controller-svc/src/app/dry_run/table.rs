//! The report for people. What matters most comes last, where a terminal leaves it in view.

use bulkhead_decisions::model::Impact;
use bulkhead_service_kit::text::one_line;

use super::{
    coverage::{Coverage, Group},
    problems::some_of,
    summary::{Entry, Summary},
};

/// Of the warnings that have one reason, or the reasons that one duty has. The JSON has them all.
const MOST_ALIKE: usize = 10;

pub(super) fn render(summary: &Summary) -> String {
    let sections = [
        changes(summary),
        warnings(summary),
        nodes(summary.nodes, &summary.coverage),
        services(&summary.coverage),
        duties(&summary.coverage),
        problems(summary),
        verdict(summary),
    ];
    Vec::from_iter(sections.into_iter().filter(|text| !text.is_empty())).join("\n\n")
}

fn changes(summary: &Summary) -> String {
    let rows = summary.changes.iter().map(|Entry { proposal, details }| {
        let impact = match proposal.impact {
            Impact::Deletion => "deletion",
            Impact::FirstAddress => "first_address",
            Impact::Change => "change",
        };
        [
            impact.to_owned(),
            proposal.controller.to_owned(),
            format!("{}/{}", details.kind, details.name),
            details.brief.unwrap_or(&proposal.change).to_owned(),
            details.reason.clone(),
        ]
    });
    table(["IMPACT", "DUTY", "OBJECT", "CHANGE", "REASON"], rows)
}

fn warnings(summary: &Summary) -> String {
    let mut rows = Vec::new();
    for alike in summary.warnings.chunk_by(|a, b| a.reason == b.reason) {
        let reason = alike[0].reason;
        for warning in alike.iter().take(MOST_ALIKE) {
            let node = warning.node.as_deref().unwrap_or("-");
            let message = match &warning.service {
                Some(path) => format!("Service {path}: {}", warning.message),
                None => warning.message.clone(),
            };
            rows.push([reason.to_owned(), node.to_owned(), message]);
        }
        rows.extend(left_out(alike.len()).map(|more| [reason.into(), "-".into(), more]));
    }
    table(["WARNING", "NODE", "MESSAGE"], rows)
}

fn nodes(total: usize, coverage: &Coverage) -> String {
    let classes = &coverage.classes;
    let mut lines = vec![format!(
        "Nodes: {total} ({} ours, {} joining, {} unclaimed, {} foreign)",
        classes.ours, classes.joining, classes.unclaimed, classes.foreign
    )];
    let foreign = groups(&coverage.foreign);
    lines.extend(foreign.map(|text| format!("  foreign: {}", one_line(&text))));
    lines.join("\n")
}

fn services(coverage: &Coverage) -> String {
    let Some(services) = &coverage.services else {
        return String::new();
    };
    let (total, checked, groups) = (
        services.total,
        services.checked,
        &services.unchecked_because,
    );
    let mut lines = vec![format!(
        "LoadBalancer Services: {total} ({checked} checked)"
    )];
    let shown = groups.iter().take(MOST_ALIKE).map(|group| {
        let paths = some_of(group.services.iter().map(String::as_str));
        format!("{} ({paths})", group.reason)
    });
    let unchecked = shown.chain(left_out(groups.len()));
    lines.extend(unchecked.map(|text| format!("  unchecked: {}", one_line(&text))));
    lines.join("\n")
}

fn duties(coverage: &Coverage) -> String {
    let mut rows = Vec::new();
    for duty in &coverage.duties {
        let is_off = duty.state == "off";
        let count = |count: usize| {
            if is_off {
                "-".into()
            } else {
                count.to_string()
            }
        };
        // Why it is blocked is among the problems.
        let note = duty.note.clone().filter(|_| is_off);
        let mut whys = note.into_iter().chain(groups(&duty.unchecked_because));
        rows.push([
            duty.controller.to_owned(),
            duty.state.to_owned(),
            count(duty.checked),
            count(duty.unchecked),
            whys.next().unwrap_or_default(),
        ]);
        rows.extend(whys.map(|why| ["", "", "", "", &why].map(str::to_owned)));
    }
    table(["DUTY", "STATE", "CHECKED", "UNCHECKED", "WHY"], rows)
}

fn problems(summary: &Summary) -> String {
    let lines = summary.problems.iter().map(|problem| {
        let (message, fix) = (one_line(&problem.message), one_line(&problem.fix));
        format!("problem: {message}\n    fix: {fix}")
    });
    Vec::from_iter(lines).join("\n")
}

fn verdict(summary: &Summary) -> String {
    let count = |impact| {
        let changes = summary.changes.iter();
        changes.filter(|it| it.proposal.impact == impact).count()
    };
    let found = match summary.changes.len() {
        _ if !summary.complete => format!(
            "Failed, with {} problem(s). Until they are mended, this does not show what would change",
            summary.problems.len()
        ),
        0 => "Nothing would change".to_owned(),
        all => format!(
            "{all} change(s), of which {} delete something and {} move a first address",
            count(Impact::Deletion),
            count(Impact::FirstAddress)
        ),
    };
    match summary.warnings.len() {
        0 => format!("{found}."),
        warnings => format!("{found}. {warnings} warning(s)."),
    }
}

fn groups(groups: &[Group]) -> impl Iterator<Item = String> {
    let shown = groups.iter().take(MOST_ALIKE).map(|group| {
        let names = some_of(group.nodes.iter().map(|name| &**name));
        format!("{} ({names})", group.reason)
    });
    shown.chain(left_out(groups.len()))
}

fn left_out(all: usize) -> Option<String> {
    (all > MOST_ALIKE).then(|| format!("and {} more, in --output=json", all - MOST_ALIKE))
}

/// Empty without rows.
fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(headings);
    for row in rows {
        table.add_row(row.map(|cell| one_line(&cell).into_owned()));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    match table.is_empty() {
        true => String::new(),
        false => table.trim_fmt(),
    }
}
