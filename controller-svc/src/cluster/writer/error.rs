//! Why a write was not made.

use std::time::Duration;

use crate::cluster::api::ApiError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("the object has changed since it was read")]
    Conflict,
    #[error("the object no longer exists")]
    Gone,
    #[error("the API server answered {code}: {message}")]
    Refused {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
    /// It was given up, or not sent, to leave room for others. `cause` is how such a write ended.
    #[error("writes to it hang{}", .cause.as_ref().map_or_else(String::new, |it| format!(", as did one to which {it}")))]
    Hanging { cause: Option<String> },
    #[error("something undoes the change \"{change}\"")]
    Undone {
        change: String,
        retry_after: Duration,
    },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error(transparent)]
    Provider(#[from] bulkhead_client::Error),
    #[error("this process no longer leads")]
    NotLeader,
    #[error("what it was decided on is no longer current")]
    Outdated,
    /// It breaks one of the rules.
    #[error("{0}")]
    Withheld(&'static str),
}

impl WriteError {
    /// The `result` of the metric of writes. `None` if the write was stopped here.
    pub(super) fn label(&self) -> Option<&'static str> {
        match self {
            Self::Conflict | Self::Gone => Some("conflict"),
            Self::Refused { code: 429, .. } => Some("throttled"),
            Self::Undone { .. } => Some("undone"),
            Self::Refused { .. } | Self::Unreachable(_) | Self::Provider(_) => Some("error"),
            Self::Hanging { .. } | Self::NotLeader | Self::Outdated | Self::Withheld(_) => None,
        }
    }

    /// The reason of the Event, if the fault is one of the object's own that a person must mend.
    pub fn reason(&self) -> Option<&'static str> {
        match self {
            Self::Refused { .. } | Self::Hanging { cause: Some(_) } => Some("NodeWriteRefused"),
            Self::Hanging { cause: None } => Some("NodeWriteSlow"),
            Self::Undone { .. } => Some("NodeWriteUndone"),
            _ => None,
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            Self::Undone { retry_after, .. } => Some(*retry_after),
            Self::Provider(error) => error.retry_after(),
            _ => None,
        }
    }
}

impl From<ApiError> for WriteError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Refused { code: 404, .. } => Self::Gone,
            ApiError::Refused { code: 409, .. } => Self::Conflict,
            ApiError::Refused {
                code,
                message,
                retry_after,
            } => Self::Refused {
                code,
                message,
                retry_after,
            },
            ApiError::Unreachable(cause) | ApiError::Certificate(cause) => Self::Unreachable(cause),
        }
    }
}
