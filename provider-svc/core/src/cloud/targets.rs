//! The instances of one request to the cloud, which shrink as their callers leave.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;

use crate::cloud::{CloudError, ErrorKind};

/// One caller's wish to change one instance.
#[derive(Debug)]
pub(crate) struct WriteTarget {
    pub id: String,
    caller_left: CancellationToken,
    sent: AtomicBool,
}

impl WriteTarget {
    pub fn new(id: String, caller_left: CancellationToken) -> Self {
        Self {
            id,
            caller_left,
            sent: AtomicBool::new(false),
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.caller_left.is_cancelled()
    }

    pub fn was_sent(&self) -> bool {
        self.sent.load(Ordering::Relaxed)
    }
}

/// The instances of one [`InstanceWrites::write`](super::writes::InstanceWrites::write).
#[derive(Debug)]
pub struct Targets<'a>(pub(crate) Vec<&'a WriteTarget>);

impl Targets<'_> {
    /// The IDs to send now, each once. Never empty, since a cloud may read an empty list as
    /// "all": with no caller left, it is an error.
    pub fn ids(&self) -> Result<Vec<String>, CloudError> {
        let mut ids = BTreeSet::new();
        for target in self.0.iter().filter(|target| target.is_wanted()) {
            target.sent.store(true, Ordering::Relaxed);
            ids.insert(target.id.clone());
        }
        if ids.is_empty() {
            return Err(callers_left());
        }
        Ok(Vec::from_iter(ids))
    }

    /// The IDs for what precedes the change, such as taking tokens or reading an etag.
    pub fn preview(&self) -> Vec<&str> {
        let wanted = self.0.iter().filter(|target| target.is_wanted());
        let ids = BTreeSet::from_iter(wanted.map(|target| target.id.as_str()));
        Vec::from_iter(ids)
    }
}

fn callers_left() -> CloudError {
    CloudError::new(
        ErrorKind::Overloaded,
        "CallerLeft",
        "the caller left before the write was sent",
    )
}
