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
    /// The resource is being changed or set up, and the cloud says to try again. Is retried.
    Busy,
    /// Credentials or policy. Counts towards the breaker, and is not retried.
    Denied,
    /// The cloud understood and said no. Not retried.
    Rejected,
    /// Our own queue for the budget is full, so nothing was sent.
    Overloaded,
    /// The caller left, the provider is stopping or its log is stuck, so nothing was sent.
    Cancelled,
    /// The caller's authority ran out, or the last look spoke against it, so nothing was sent.
    Withheld,
    /// The caller's authority ran out after the request may have been sent.
    Abandoned,
}

impl ErrorKind {
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable | Self::Busy)
    }

    /// Whether the cloud never got the request.
    pub fn is_unsent(self) -> bool {
        matches!(self, Self::Overloaded | Self::Cancelled | Self::Withheld)
    }

    /// Whether it is this caller's own trouble, which says nothing of the cloud.
    pub(crate) fn is_own(self) -> bool {
        self.is_unsent() || self == Self::Abandoned
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Busy => "busy",
            Self::Denied => "denied",
            Self::Rejected => "rejected",
            Self::Overloaded => "overloaded",
            Self::Cancelled => "cancelled",
            Self::Withheld => "withheld",
            Self::Abandoned => "abandoned",
        }
    }
}

impl CloudError {
    pub const BAD_REPLY: &str = "BadReply";
    pub const REPLY_TOO_LARGE: &str = "ReplyTooLarge";
    pub(crate) const NO_AUTHORITY: &str = "NoAuthority";

    pub fn new(kind: ErrorKind, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            kind,
            code: code.into(),
            message: message.into(),
        }
    }

    /// For a reply that cannot be trusted to be whole.
    pub fn bad_reply(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, Self::BAD_REPLY, message)
    }

    /// For a reply of more than `limit` bytes, which was not read to its end.
    pub fn reply_too_large(limit: usize) -> Self {
        let message = format!("the reply is over the limit of {} MiB", limit >> 20);
        Self::new(ErrorKind::Unavailable, Self::REPLY_TOO_LARGE, message)
    }

    pub(crate) fn abandoned(self) -> Self {
        let message = format!("{}; a request may have taken effect", self.message);
        Self::new(ErrorKind::Abandoned, self.code, message)
    }

    /// What to report when this kept a retry from being sent. After an `earlier` attempt, no
    /// error may claim that nothing was sent.
    pub fn after(self, earlier: Option<Self>) -> Self {
        match earlier {
            None => self,
            Some(_) if self.code == Self::NO_AUTHORITY => self.abandoned(),
            Some(earlier) => earlier,
        }
    }
}
