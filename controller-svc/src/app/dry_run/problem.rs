//! A finding that makes a report worthless, with its fix.

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Problem {
    pub code: &'static str,
    /// The one that is most likely wrong.
    pub setting: Option<&'static str>,
    pub message: String,
    pub fix: String,
    /// The duty that it stops.
    #[serde(skip)]
    pub blocks: Option<&'static str>,
}

impl Problem {
    pub fn new(code: &'static str, setting: &'static str, message: String, fix: &str) -> Self {
        Self {
            code,
            setting: Some(setting),
            message,
            fix: fix.to_owned(),
            blocks: None,
        }
    }

    pub fn unanswered(message: String) -> Self {
        let fix = "Try again. If it lasts, `bulkheadctl doctor` checks the provider's credentials and policy";
        Self {
            setting: None,
            ..Self::new("unanswered", "", message, fix)
        }
    }

    pub fn blocking(self, duty: &'static str) -> Self {
        let blocks = Some(duty);
        Self { blocks, ..self }
    }
}
