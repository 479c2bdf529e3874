//! Tells a filtered answer from that of a provider which ignored the filter, or a part of it.

use bulkhead_proto::v1::InstanceFilter;
use tonic::Status;

use crate::Error;

/// Finds the `applied_filter` of a message.
pub(crate) type Echo<T> = fn(&T) -> Option<&InstanceFilter>;

pub(crate) fn check_applied(
    asked: Option<&InstanceFilter>,
    applied: Option<&InstanceFilter>,
) -> Result<(), Error> {
    let everything = InstanceFilter::default();
    if asked.unwrap_or(&everything) == applied.unwrap_or(&everything) {
        return Ok(());
    }
    Err(Error::Provider(Status::unimplemented(
        "it is too old for this filter, and ignored it; upgrade the provider",
    )))
}
