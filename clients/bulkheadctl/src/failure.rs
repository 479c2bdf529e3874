//! Exit codes, and the one line that goes with an early exit.

use bulkhead_client::{ConfigError, Error};
use tonic::Code;

/// Scripts rely on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Absent = 3,
    Unreachable = 4,
    NeedsAttention = 5,
}

impl Exit {
    pub fn of(error: &Error) -> Self {
        match error.code() {
            _ if error.is_disconnected() => Self::Unreachable,
            Code::InvalidArgument => Self::Usage,
            _ => Self::Failed,
        }
    }

    /// The code for several outcomes. `Absent` loses to every failure, so that it never
    /// covers for an unknown.
    pub fn worst(outcomes: impl IntoIterator<Item = Self>) -> Self {
        let gravity = |exit: &Self| match exit {
            Self::Success => 0,
            Self::NeedsAttention => 1,
            Self::Absent => 2,
            Self::Usage => 3,
            Self::Failed => 4,
            Self::Unreachable => 5,
        };
        let worst = outcomes.into_iter().max_by_key(gravity);
        worst.unwrap_or(Self::Success)
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        Self {
            exit,
            message: message.to_string(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Exit::of(&error), error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::new(Exit::Usage, error)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Exit::Failed, format!("{error:#}"))
    }
}
