//! The one map from the duties' errors to gRPC statuses.

use bulkhead_proto::v1::ItemError;
use tonic::Status;

use crate::error::Error;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        ItemError::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
