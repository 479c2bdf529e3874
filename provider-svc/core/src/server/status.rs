//! The one map from the duties' errors to gRPC statuses, and the server's own refusals.

use std::time::Duration;

use bulkhead_proto::{status_with_retry, v1::ItemError};
use tonic::{Code, Status};

use crate::error::Error;

/// "At once" would invite a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        ItemError::from(error).into()
    }
}

pub(super) fn refusal(limit: String, wait: Duration) -> Status {
    // Jitter, so that those refused together do not come back together.
    let wait = wait.max(SHORTEST_WAIT).mul_f64(1.0 + fastrand::f64());
    status_with_retry(Code::ResourceExhausted, format!("refused: {limit}"), wait)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Code::*;

    #[test]
    fn each_code_becomes_the_status_of_its_name() {
        let wait = Duration::from_secs(2);
        for code in [
            InvalidArgument,
            NotFound,
            ResourceExhausted,
            FailedPrecondition,
            Aborted,
            Unimplemented,
            Internal,
            Unavailable,
        ] {
            let status = Status::from(Error::with_retry(code, "why", wait));
            assert_eq!(format!("{:?}", status.code()), format!("{code:?}"));
            assert_eq!(bulkhead_proto::retry_delay(&status), Some(wait));
        }
    }
}
