//! The instances of one request to the cloud, which drop out as their permits lapse.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::{
    authority::Permit,
    error::{CloudError, Error, ErrorKind},
};

/// One instance that one caller wants changed.
#[derive(Debug)]
pub(crate) struct WriteTarget {
    pub id: String,
    pub permit: Permit,
    sent: AtomicBool,
    /// Why it is sent no more. `Ok` if it has turned out to be as asked.
    dropped: OnceLock<Result<(), Error>>,
}

impl WriteTarget {
    pub fn new(id: String, permit: Permit) -> Arc<Self> {
        Arc::new(Self {
            id,
            permit,
            sent: AtomicBool::new(false),
            dropped: OnceLock::new(),
        })
    }

    /// Whether it may be sent now. Once it may not, it has dropped out for good.
    pub fn is_wanted(&self) -> bool {
        if let Err(why) = self.permit.check() {
            self.drop_out(Err(why.into()));
        }
        self.dropped().is_none()
    }

    pub fn drop_out(&self, why: Result<(), Error>) {
        self.dropped.get_or_init(|| why);
    }

    pub fn dropped(&self) -> Option<&Result<(), Error>> {
        self.dropped.get()
    }

    pub fn was_sent(&self) -> bool {
        self.sent.load(Ordering::Relaxed)
    }
}

/// The instances of one [`InstanceWrites::write`](super::writes::InstanceWrites::write).
#[derive(Debug)]
pub struct Targets<'a>(pub(crate) &'a [Arc<WriteTarget>]);

impl Targets<'_> {
    /// The IDs to send now, each once. Never empty, since a cloud may read an empty list as
    /// "all": with no instance left, it is an error.
    pub fn ids(&self) -> Result<Vec<String>, CloudError> {
        let mut ids = BTreeSet::new();
        for target in self.0.iter().filter(|target| target.is_wanted()) {
            target.sent.store(true, Ordering::Relaxed);
            ids.insert(target.id.clone());
        }
        if ids.is_empty() {
            return Err(none_left());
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

pub(crate) fn none_left() -> CloudError {
    let message = "every instance dropped out before the write was sent";
    CloudError::new(ErrorKind::Withheld, "NoneLeft", message)
}
