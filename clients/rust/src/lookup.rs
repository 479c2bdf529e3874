//! The three answers to a question about an instance.

use std::time::{Duration, SystemTime};

use bulkhead_proto::v1::{GetInstanceResponse, Instance, InstanceResult, instance_result::Outcome};
use tonic::{Code, Status};

use crate::Error;

/// Not a `Result<Option<_>>`, which one `ok().flatten()` would turn from unknown into absent.
#[derive(Clone, Debug)]
#[must_use]
pub enum Lookup {
    Found(Box<Found>),
    /// A complete, successful read of the cloud did not show it.
    Absent,
    /// It may well be alive.
    Unknown(Error),
}

#[derive(Clone, Debug)]
pub struct Found {
    pub instance: Instance,
    /// When the read of the cloud began, by the provider's clock.
    pub read_at: Option<SystemTime>,
    pub age: Duration,
    /// Older than was asked for; only if the request allowed that.
    pub stale: bool,
}

impl Lookup {
    pub(crate) fn of_answer(answer: Result<GetInstanceResponse, Error>) -> Self {
        match answer {
            Ok(response) => match response.instance {
                Some(instance) => Self::Found(Box::new(Found {
                    instance,
                    read_at: response.read_at.and_then(|at| at.try_into().ok()),
                    age: response
                        .age
                        .and_then(|age| age.try_into().ok())
                        .unwrap_or_default(),
                    stale: response.stale,
                })),
                None => Self::malformed("an answer without an instance"),
            },
            Err(error) if error.code() == Code::NotFound => Self::Absent,
            Err(error) => Self::Unknown(error),
        }
    }

    pub(crate) fn of_item(result: InstanceResult) -> Self {
        match result.outcome {
            Some(Outcome::Found(response)) => Self::of_answer(Ok(response)),
            Some(Outcome::Error(error)) => Self::of_answer(Err(error.into())),
            None => Self::malformed("a result of a kind that this client does not know"),
        }
    }

    pub(crate) fn malformed(what: &str) -> Self {
        Self::Unknown(Error::Provider(Status::unknown(what)))
    }
}
