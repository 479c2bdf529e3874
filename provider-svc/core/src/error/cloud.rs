//! How a request to a cloud fails.

/// A failed request. No kind means that an instance is absent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    /// The cloud's own error code.
    pub code: String,
    /// Shown to clients and logged, so it must hold no secret.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The cloud's rate limit. Shrinks the budget, and is retried.
    Throttled,
    /// A server or network fault, or a timeout. Counts towards the breaker, and is retried.
    Unavailable,
    /// Credentials or policy. Counts towards the breaker, and is not retried.
    Denied,
    /// The cloud understood and said no. Not retried.
    Rejected,
    /// Our own queue for the budget is full, or the caller left it, so nothing was sent.
    Overloaded,
}

impl ErrorKind {
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Denied => "denied",
            Self::Rejected => "rejected",
            Self::Overloaded => "overloaded",
        }
    }
}

impl CloudError {
    pub fn new(kind: ErrorKind, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            kind,
            code: code.into(),
            message: message.into(),
        }
    }

    /// For a reply that cannot be trusted to be whole.
    pub fn bad_reply(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, "BadReply", message)
    }
}
