//! What a cloud must supply. It translates and nothing else: caching, batching, pacing and
//! retries are the core's, and every request that it makes goes through [`Ticket::send`].

pub mod balancing;
pub mod config;
pub mod managers;
pub mod paging;
pub mod routing;
pub mod scope;
pub(crate) mod targets;
pub mod writes;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance, Naming, PermissionCheck};
use tokio::time::Instant;

use self::{balancing::Balancing, routing::Routing, writes::InstanceWrites};
pub use crate::budget::{Action, ActionKind, Ticket};
pub use crate::error::{CloudError, ErrorKind};

/// Labels by key.
pub type Labels = BTreeMap<String, String>;

/// The facts about a cloud and cluster that hold for the life of the process.
#[derive(Clone, Debug)]
pub struct Profile {
    pub cloud: &'static str,
    pub region: String,
    pub cluster_id: String,
    pub cluster_tag: String,
    /// Empty if it is not known; membership then stands in for it.
    pub network_id: String,
    pub tagging_marker_label: &'static str,
    pub capabilities: Vec<Capability>,
    pub naming: Naming,
    /// The action of the first request that [`Cloud::look_up`] makes.
    pub lookup_action: Action,
    /// The most values that one [`Cloud::look_up`] takes.
    pub lookup_batch: usize,
    /// The most IDs that one [`Cloud::late_labels`] takes.
    pub late_labels_batch: usize,
}

/// What a lookup matches on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    /// The instance's ID, with no other filter, so that no answer means absent.
    Id,
    /// Something that a Node's name tells, with no other filter either. The text is the
    /// cloud's own, and only lookups with the same text share a request.
    Name(&'static str),
}

/// How to find the instance that a Node's name stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NameSearch {
    /// Look this value up. Of the instances that come back, those that answer to the name match.
    Lookup(Field, String),
    /// The cloud cannot search for it, so a complete listing and [`Cloud::unlisted`] decide.
    Listing,
}

/// One page of the cluster's members.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub instances: Vec<Instance>,
    /// Only `None` ends a listing; a page may be empty and have a successor.
    pub next: Option<String>,
}

#[async_trait]
pub trait Cloud: Send + Sync + 'static {
    fn profile(&self) -> &Profile;

    /// The ID of the account whose limits the requests count against, once the settings or the
    /// answer to some other request have shown it.
    fn account(&self) -> Option<String> {
        None
    }

    /// `node_name` is in lower case, and otherwise untrusted.
    fn name_search(&self, node_name: &str) -> NameSearch;

    /// Whether, of several instances that answer to a name, one whose first name it is wins.
    fn first_name_wins(&self) -> bool {
        false
    }

    /// One page of the cluster's members, terminated ones included.
    async fn list_page(&self, ticket: &Ticket, token: Option<&str>) -> Result<Page, CloudError>;

    /// Every instance that has one of `values` in `field`, from all pages. `values` is never
    /// empty. `Ok` promises a complete answer: whatever it lacks is reported as absent.
    async fn look_up(
        &self,
        ticket: &Ticket,
        field: Field,
        values: &[String],
    ) -> Result<Vec<Instance>, CloudError>;

    /// The live instances that listings leave out, such as those of other networks, from a read
    /// that began at `not_before` or later. A cloud that gives [`NameSearch::Listing`] and filters
    /// its listings must supply them, or their names read as absent.
    async fn unlisted(
        &self,
        _ticket: &Ticket,
        _not_before: Instant,
    ) -> Result<Arc<[Instance]>, CloudError> {
        Ok(Arc::default())
    }

    /// Instances of one zone by ID, in a way that works while another zone is down. The answer
    /// need not be complete: whatever it lacks goes to [`Cloud::look_up`].
    async fn look_up_in_zone(
        &self,
        ticket: &Ticket,
        ids: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        self.look_up(ticket, Field::Id, ids).await
    }

    /// The labels still owed to instances that had `labels_pending`, by ID. One that is left
    /// out is asked about again later; one with no labels has none to come.
    async fn late_labels(
        &self,
        _ticket: &Ticket,
        _instances: &[Instance],
    ) -> Result<BTreeMap<String, Labels>, CloudError> {
        Ok(BTreeMap::new())
    }

    /// `None` if the cloud has no route capability.
    fn routing(&self) -> Option<&dyn Routing> {
        None
    }

    /// `None` if the cloud has no load balancer capability.
    fn balancing(&self) -> Option<&dyn Balancing> {
        None
    }

    /// Tries each action that the provider may need, changing nothing. `sample` is a live
    /// member, opted in to termination if any is, for dry runs that need a real target.
    async fn check_permissions(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck>;

    /// `None` if the cloud can neither terminate nor tag instances.
    fn instance_writes(&self) -> Option<&dyn InstanceWrites> {
        None
    }
}
