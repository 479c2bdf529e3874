//! Why a call has no answer.

use std::time::Duration;

use bulkhead_proto::{retry_delay, v1::ItemError};
use bulkhead_service_kit::text::one_line;
use tonic::{Code, Status};

/// A failed call. Its text is one line.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No endpoint took the call, or the connection broke.
    #[error("cannot reach the provider at {}", one_line(.0))]
    Unreachable(String),
    /// One end refused the other's certificate.
    #[error("bad certificate for the provider at {}", one_line(.0))]
    Certificate(String),
    #[error("the provider did not answer within {0:?}")]
    TimedOut(Duration),
    /// The provider's own answer. It says `UNAVAILABLE` when its cloud is down.
    #[error("the provider answered {:?}: {}", .0.code(), one_line(.0.message()))]
    Provider(Status),
}

impl Error {
    /// Whether there is no working connection to any provider.
    pub fn is_disconnected(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Certificate(_))
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Unreachable(_) => Code::Unavailable,
            Self::Certificate(_) => Code::Unauthenticated,
            Self::TimedOut(_) => Code::DeadlineExceeded,
            Self::Provider(status) => status.code(),
        }
    }

    /// How long the provider asked the caller to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Provider(status) => retry_delay(status),
            _ => None,
        }
    }

    /// Codes cannot tell a broken connection from an answer. But a status that tonic made up
    /// keeps its cause, and one that came over the wire has none.
    pub(crate) fn of_call(endpoint: &str, status: Status) -> Self {
        let causes = std::iter::successors(std::error::Error::source(&status), |e| e.source());
        match causes.last() {
            Some(root) => Self::Unreachable(format!("{endpoint}: the connection broke: {root}")),
            None => Self::Provider(status),
        }
    }

    /// Joins the failures of two endpoints. A bad certificate is the one that needs a person.
    pub(crate) fn and(self, other: Self) -> Self {
        use Error::{Certificate, Unreachable};
        match (self, other) {
            (Unreachable(first), Unreachable(second)) => Unreachable(format!("{first}; {second}")),
            (Certificate(first), Unreachable(second) | Certificate(second))
            | (Unreachable(second), Certificate(first)) => {
                Certificate(format!("{first}; {second}"))
            }
            (_, other) => other,
        }
    }
}

impl From<ItemError> for Error {
    fn from(error: ItemError) -> Self {
        Self::Provider(error.into())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Provider(status) => status,
            other => Self::new(other.code(), other.to_string()),
        }
    }
}
