//! What the watches of Nodes and of Services share: objects that are trimmed while they are parsed,
//! and how long a watch may be silent.

use std::time::Duration;

use bulkhead_decisions::model::{Versioned, VersionedService};
use k8s_openapi::{Metadata, Resource, api::core::v1 as core};
use kube::{api::ObjectMeta, runtime::watcher};

use super::api::ApiError;

/// A page is held whole, and twice, until it is trimmed.
const PAGE_SIZE: u32 = 250;
pub(super) const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// The server ends each watch after this, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 10;
/// Just short of the watcher's own limit, at which it would resume and not tell.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
/// A watch that lasts this long has been granted, and the failures before it are over.
pub(super) const SETTLED: Duration = Duration::from_secs(1);

/// The trimmed form of a kind.
pub(super) trait Seen {
    type Kind: Resource;

    fn version(&self) -> u64;
}

/// An object as the watcher reads it.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "T")]
pub(super) struct Arriving<T: Seen>(pub ObjectMeta, pub T);

pub(super) fn config() -> watcher::Config {
    let config = watcher::Config::default();
    config.page_size(PAGE_SIZE).timeout(WATCH_SECONDS)
}

pub(super) fn api_error(error: watcher::Error) -> ApiError {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        NoResourceVersion => ApiError::Unreachable(error.to_string()),
    }
}

impl Seen for Versioned {
    type Kind = core::Node;

    fn version(&self) -> u64 {
        self.version
    }
}

impl Seen for VersionedService {
    type Kind = core::Service;

    fn version(&self) -> u64 {
        self.version
    }
}

impl<T: Seen> From<T> for Arriving<T> {
    fn from(seen: T) -> Self {
        let meta = ObjectMeta {
            resource_version: Some(seen.version().to_string()),
            ..ObjectMeta::default()
        };
        Self(meta, seen)
    }
}

impl<T: Seen> Resource for Arriving<T> {
    const API_VERSION: &str = T::Kind::API_VERSION;
    const GROUP: &str = T::Kind::GROUP;
    const KIND: &str = T::Kind::KIND;
    const VERSION: &str = T::Kind::VERSION;
    const URL_PATH_SEGMENT: &str = T::Kind::URL_PATH_SEGMENT;
    type Scope = <T::Kind as Resource>::Scope;
}

impl<T: Seen> Metadata for Arriving<T> {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.0
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}
