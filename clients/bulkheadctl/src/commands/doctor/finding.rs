//! The result of one check.

use bulkhead_client::Error;
use serde_json::{Value, json};

use crate::{failure::Exit, output::in_scope};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Ok,
    /// There is no way to try it, as on a cloud without dry runs.
    Untried,
    /// It was to be tried, and no answer came.
    Unanswered,
    /// Stops a duty that may not be in use.
    Warning,
    /// Stops Nodes from joining.
    Failure(Exit),
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub check: String,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: String,
    /// Empty if it is about no one scope, or the provider has only one.
    pub scope: String,
}

impl Finding {
    pub fn new(check: &str, verdict: Verdict, detail: impl ToString, fix: impl ToString) -> Self {
        Self {
            check: check.into(),
            verdict,
            detail: detail.to_string(),
            fix: fix.to_string(),
            scope: String::new(),
        }
    }

    pub fn of_scope(self, scope: &str) -> Self {
        let scope = scope.to_owned();
        Self { scope, ..self }
    }

    pub fn ok(check: &str, detail: impl ToString) -> Self {
        Self::new(check, Verdict::Ok, detail, "")
    }

    pub fn unanswered(check: &str, why: impl ToString) -> Self {
        let fix = "mend what the other checks report, then run doctor again";
        Self::new(check, Verdict::Unanswered, why, fix)
    }

    /// For a call that failed in a way that says nothing of what was being checked.
    pub fn of_failed_call(check: &str, error: &Error) -> Self {
        if error.is_disconnected() {
            let fix = "the provider went away: read its log, then run doctor again";
            return Self::new(check, Verdict::Failure(Exit::Unreachable), error, fix);
        }
        Self::unanswered(check, error)
    }

    pub fn exit(&self) -> Exit {
        match self.verdict {
            Verdict::Ok | Verdict::Untried => Exit::Success,
            Verdict::Unanswered | Verdict::Warning => Exit::NeedsAttention,
            Verdict::Failure(exit) => exit,
        }
    }

    pub fn json(&self) -> Value {
        let result = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Untried | Verdict::Unanswered => "unchecked",
            Verdict::Warning => "warning",
            Verdict::Failure(_) => "failure",
        };
        let finding = json!({ "check": self.check, "result": result, "detail": self.detail, "fix": self.fix });
        in_scope(finding, &self.scope)
    }
}
