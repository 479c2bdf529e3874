//! A set of instances that a load balancer forwards to.

use std::collections::BTreeSet;

use async_trait::async_trait;

use crate::cloud::{Action, CloudError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendEdit {
    Add,
    Remove,
}

/// Why the cloud refused an edit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Some of the instances cannot be backends: these, or with none, it does not say which.
    Instances(Vec<String>),
    /// The pool is at its quota.
    Full,
    Other,
}

#[async_trait]
pub trait BackendPool: Send + Sync {
    /// The cloud's name for it.
    fn name(&self) -> &str;

    /// The IDs of its instances, as last read and since edited. One that is draining is none.
    fn members(&self) -> BTreeSet<String>;

    fn action(&self, edit: BackendEdit) -> Action;

    /// The most instances that one request takes.
    fn batch(&self) -> usize;

    /// Makes exactly one request, which the core has paid for. Success shows in
    /// [`members`](Self::members), for later passes too. If the outcome is unknown or a surprise,
    /// or the future is dropped, the next pass must read afresh.
    async fn send(&self, edit: BackendEdit, ids: &[String]) -> Result<(), CloudError>;

    /// `error` came from [`send`](Self::send) with these IDs.
    fn refusal(&self, error: &CloudError, ids: &[String]) -> Refusal;
}
