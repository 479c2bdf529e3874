//! Calls to an API server that may be down for a while.

use std::fmt::Debug;
use std::time::Duration;

use kube::api::DeleteParams;
use kube::{Api, Resource};
use serde::{Serialize, de::DeserializeOwned};

const RETRY: Duration = Duration::from_millis(500);
/// With the pause between them, attempts last for ten minutes or more.
const ATTEMPTS: u32 = 1200;

pub(crate) trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Repeats `call` until the API server gives a final answer.
pub(crate) async fn persist<T>(mut call: impl AsyncFnMut() -> kube::Result<T>) -> kube::Result<T> {
    for _ in 1..ATTEMPTS {
        match call().await {
            Err(error) if !matches!(code(&error), Some(400 | 404 | 409 | 422)) => {}
            answer => return answer,
        }
        tokio::time::sleep(RETRY).await;
    }
    call().await
}

/// `None` for an answer with this status code.
pub(super) fn unless<T>(status: u16, answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(error) if code(&error) == Some(status) => Ok(None),
        answer => answer.map(Some),
    }
}

/// A conflict means that an earlier attempt succeeded and its answer was lost.
pub(crate) async fn create<K: Object>(api: &Api<K>, object: &K) -> kube::Result<()> {
    unless(
        409,
        persist(async || api.create(&Default::default(), object).await).await,
    )
    .map(drop)
}

pub(super) async fn get<K: Object>(api: &Api<K>, name: &str) -> kube::Result<Option<K>> {
    unless(404, persist(async || api.get(name).await).await)
}

pub(super) async fn delete<K: Object>(api: &Api<K>, name: &str) -> kube::Result<()> {
    let at_once = DeleteParams::default().grace_period(0);
    unless(
        404,
        persist(async || api.delete(name, &at_once).await).await,
    )
    .map(drop)
}
