//! Limits on what one request may hold. Each refusal names its limit.

use crate::error::Error;
use bulkhead_proto::MAX_BATCH;

/// Well above a Node's name (253 bytes) and the longest ID of any cloud.
const MAX_TEXT: usize = 512;

pub(crate) fn check_batch(len: usize) -> Result<(), Error> {
    if len > MAX_BATCH {
        return Err(Error::invalid_argument(format!(
            "the call has {len} items; the limit is {MAX_BATCH}"
        )));
    }
    Ok(())
}

pub(crate) fn check_text(field: &str, text: &str) -> Result<(), Error> {
    if text.len() > MAX_TEXT {
        return Err(Error::invalid_argument(format!(
            "{field} has {} bytes; the limit is {MAX_TEXT}",
            text.len()
        )));
    }
    Ok(())
}
