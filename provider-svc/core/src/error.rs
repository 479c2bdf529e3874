//! Why a duty has no answer, in the contract's terms and with no transport in it.

mod cloud;

use std::time::Duration;

use bulkhead_proto::v1::ItemError;

pub use self::cloud::{CloudError, ErrorKind};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
    retry_after: Option<Duration>,
}

/// The codes that the contract gives a meaning, with its numbers. Only `NotFound` means absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    NotFound = 5,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
}

macro_rules! constructors {
    ($($name:ident: $code:ident),*) => {$(
        pub fn $name(message: impl Into<String>) -> Self {
            Self { code: Code::$code, message: message.into(), retry_after: None }
        }
    )*};
}

impl Error {
    constructors!(
        invalid_argument: InvalidArgument,
        not_found: NotFound,
        failed_precondition: FailedPrecondition,
        aborted: Aborted,
        unimplemented: Unimplemented,
        internal: Internal,
        unavailable: Unavailable
    );

    /// An error that tells the caller how long to wait.
    pub fn with_retry(code: Code, message: impl Into<String>, delay: Duration) -> Self {
        Self {
            code,
            message: message.into(),
            retry_after: Some(delay),
        }
    }

    pub fn reworded(&self, message: String) -> Self {
        Self { message, ..*self }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl From<Error> for ItemError {
    fn from(error: Error) -> Self {
        Self {
            code: error.code as i32,
            message: error.message,
            retry_after: error.retry_after.and_then(|delay| delay.try_into().ok()),
        }
    }
}

impl From<CloudError> for Error {
    fn from(error: CloudError) -> Self {
        let wait = Duration::from_secs(1);
        match error.kind {
            ErrorKind::Throttled => Self::with_retry(
                Code::Unavailable,
                format!("the cloud is throttling this account: {error}"),
                wait,
            ),
            ErrorKind::Unavailable => Self::with_retry(
                Code::Unavailable,
                format!("the cloud did not answer: {error}"),
                wait,
            ),
            ErrorKind::Busy => Self::with_retry(
                Code::Unavailable,
                format!("the cloud is not ready for this yet: {error}"),
                wait,
            ),
            ErrorKind::Overloaded => Self::with_retry(Code::ResourceExhausted, error.message, wait),
            ErrorKind::Cancelled => Self::unavailable(error.message),
            ErrorKind::Withheld | ErrorKind::Abandoned => Self::aborted(error.message),
            ErrorKind::Denied => Self::failed_precondition(format!(
                "the cloud refused the provider; check its credentials and policy: {error}"
            )),
            ErrorKind::Rejected => {
                Self::failed_precondition(format!("the cloud rejected the request: {error}"))
            }
        }
    }
}
