//! `RetryInfo`, and the passage between a call's status and an item's error.

use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::v1::ItemError;

/// A status that tells the caller how long to wait.
pub fn status_with_retry(code: Code, message: impl Into<String>, delay: Duration) -> Status {
    Status::with_error_details(code, message, ErrorDetails::with_retry_info(Some(delay)))
}

/// How long the status tells the caller to wait, if it does.
pub fn retry_delay(status: &Status) -> Option<Duration> {
    status.get_details_retry_info()?.retry_delay
}

impl From<Status> for ItemError {
    fn from(status: Status) -> Self {
        Self {
            code: status.code().into(),
            message: status.message().to_owned(),
            retry_after: retry_delay(&status).and_then(|delay| delay.try_into().ok()),
        }
    }
}

impl From<ItemError> for Status {
    fn from(error: ItemError) -> Self {
        let code = match Code::from(error.code) {
            Code::Ok => Code::Unknown,
            code => code,
        };
        match error.retry_after.and_then(|delay| delay.try_into().ok()) {
            Some(delay) => status_with_retry(code, error.message, delay),
            None => Self::new(code, error.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_error_keeps_code_message_and_delay() {
        let delay = Duration::from_millis(250);
        let sent = status_with_retry(Code::ResourceExhausted, "busy", delay);
        let received = Status::from(ItemError::from(sent));
        assert_eq!(received.code(), Code::ResourceExhausted);
        assert_eq!(received.message(), "busy");
        assert_eq!(retry_delay(&received), Some(delay));
    }

    #[test]
    fn an_empty_item_error_is_unknown() {
        assert_eq!(Status::from(ItemError::default()).code(), Code::Unknown);
    }
}
