//! Prints tables or JSON. Text from the cloud or other clients never reaches a terminal raw.

use std::{
    io::{self, Write},
    time::Duration,
};

use bulkhead_service_kit::text::one_line;
use serde_json::Value;

use crate::failure::{Exit, Failure};

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy)]
pub struct Output(Format);

impl Output {
    pub fn new(format: Format) -> Self {
        Self(format)
    }

    pub fn format(self) -> Format {
        self.0
    }

    /// Prints `json`, or for people what `text` makes of it.
    pub fn show(self, json: &Value, text: impl FnOnce(&Value) -> String) -> Result<(), Failure> {
        match self.0 {
            Format::Json => print(&format!("{json:#}")),
            Format::Table => print(&text(json)),
        }
    }

    /// As `show`, with the JSON on one line.
    pub fn event(self, json: &Value, text: impl FnOnce(&Value) -> String) -> Result<(), Failure> {
        match self.0 {
            Format::Json => print(&json.to_string()),
            Format::Table => print(&text(json)),
        }
    }
}

pub fn print(text: &str) -> Result<(), Failure> {
    if text.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        // The reader, such as `head`, has all that it wants.
        io::ErrorKind::BrokenPipe => Failure::new(Exit::Success, error),
        _ => Failure::new(Exit::Failed, format!("cannot write the output: {error}")),
    })
}

/// A remark for people, kept out of the output that scripts read.
pub fn note(text: impl ToString) {
    let _ = writeln!(io::stderr(), "{}", one_line(&text.to_string()));
}

/// A table of `rows`, whose columns are each a heading and a JSON pointer into a row.
pub fn table<'a>(columns: &[(&str, &str)], rows: impl IntoIterator<Item = &'a Value>) -> String {
    let headings = columns.iter().map(|(heading, _)| (*heading).to_owned());
    let cells = |row: &Value| columns.iter().map(|(_, at)| cell(row, at)).collect();
    align(std::iter::once(headings.collect()).chain(rows.into_iter().map(cells)))
}

/// As [`table`], after a column for the scope if any row has one.
pub fn scoped_table<'a>(
    columns: &[(&str, &str)],
    rows: impl IntoIterator<Item = &'a Value>,
) -> String {
    let rows = Vec::from_iter(rows);
    let has_scopes = rows.iter().any(|row| row.get("scope").is_some());
    let scope = has_scopes.then_some(("SCOPE", "/scope"));
    table(&[scope.as_slice(), columns].concat(), rows)
}

/// Adds the key `scope`, unless the provider has one scope and so names none.
pub fn in_scope(mut object: Value, scope: &str) -> Value {
    if !scope.is_empty() {
        object["scope"] = scope.into();
    }
    object
}

/// The same fields of one value, a line for each.
pub fn fields(fields: &[(&str, &str)], value: &Value) -> String {
    let line = |(label, at): &(&str, &str)| vec![format!("{label}:"), cell(value, at)];
    align(fields.iter().map(line))
}

fn align(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// The value at a JSON pointer, as text that is safe for a terminal.
pub fn cell(value: &Value, pointer: &str) -> String {
    let text = value.pointer(pointer).map(plain).unwrap_or_default();
    match one_line(&text).as_ref() {
        "" => "-".into(),
        text => text.into(),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::Number(number) => match number.as_f64() {
            Some(number) => ((number * 100.0).round() / 100.0).to_string(),
            None => number.to_string(),
        },
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        Value::Object(entries) => {
            let entry = |(key, value)| format!("{key}={}", plain(value));
            Vec::from_iter(entries.iter().map(entry)).join(", ")
        }
    }
}

/// The items of the array under `key`.
pub fn items<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[key].as_array().into_iter().flatten()
}

pub fn seconds(duration: Option<impl TryInto<Duration>>) -> Option<f64> {
    Some(duration?.try_into().ok()?.as_secs_f64())
}

/// `INSTANCE_STATE_SHUTTING_DOWN` without the prefix `INSTANCE_STATE_` is `shutting-down`.
pub fn enum_word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix)
        .to_lowercase()
        .replace('_', "-")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_is_aligned_and_holds_no_control_character() {
        let rows = [
            json!({ "name": "a\n\u{1b}[2J", "rate": 1.0 / 3.0 }),
            json!({ "name": "", "rate": 5.0 }),
        ];
        assert_eq!(
            table(&[("NAME", "/name"), ("RATE", "/rate")], &rows),
            "NAME          RATE\na\\n\\u001b[2J  0.33\n-             5"
        );
    }
}
