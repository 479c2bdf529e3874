//! What a cloud must supply to have routes. Whose routes they are, the order of changes, back-off
//! and the audit log are the core's.

use std::sync::Arc;

use async_trait::async_trait;
use bulkhead_proto::v1::{Instance, RouteAction};
use ipnet::IpNet;

use crate::cloud::{CloudError, ErrorKind, Ticket};

/// One of the cluster's route tables.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub id: String,
    /// It is marked as this cluster's and no other's. In any other table, a route that still
    /// works is changed only if its instance can be seen.
    pub exclusive: bool,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// Without host bits.
    pub destination: IpNet,
    pub target: RouteTarget,
    /// The target is stopped or gone.
    pub blackhole: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RouteTarget {
    /// An instance, by its ID.
    Instance(String),
    /// An interface whose instance the table does not name, if it has one.
    Interface(String),
    /// The destination is a range of the network itself. No route that overlaps it is changed,
    /// so a cloud whose tables do not show those ranges must add them.
    Local,
    /// Anything that is never ours to change, as the cloud names it.
    Other(String),
}

/// A route points at the instance's primary interface. The [`RouteTarget`] is where the route was
/// seen to lead: one that leads elsewhere by now must be left alone.
#[derive(Clone, Debug, PartialEq)]
pub enum RouteEdit {
    Create(IpNet, Arc<Instance>),
    Replace(IpNet, Arc<Instance>, RouteTarget),
    Delete(IpNet, RouteTarget),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RouteError {
    /// The text names the quota, and how to raise it.
    #[error("{0}")]
    TableFull(String),
    /// The table was not as it had been read, so nothing was changed.
    #[error("the route changed since the table was read")]
    Outdated,
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

#[async_trait]
pub trait Routing: Send + Sync {
    /// Every table of the cluster, and no other, from all pages.
    async fn tables(&self, ticket: &Ticket) -> Result<Vec<Table>, CloudError>;

    /// How to give the cluster a table, for when it has none.
    fn how_to_add_a_table(&self) -> String;

    /// The instances to which any of these interfaces is attached. `interface_ids` is never
    /// empty, and `Ok` promises a complete answer. Only a cloud whose tables hold a
    /// [`RouteTarget::Interface`] is asked; without an answer, such routes are left alone.
    async fn instances_behind(
        &self,
        _ticket: &Ticket,
        _interface_ids: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let message = "this cloud cannot say which instance an interface belongs to";
        Err(CloudError::new(ErrorKind::Rejected, "Unsupported", message))
    }

    /// Whether one write takes all of a table's changes. It must then be conditional on a read
    /// that showed each change's [`RouteEdit::expected`]. If not, [`Routing::apply`] gets one
    /// change a call, calls run side by side, and the ticket reads the route again.
    fn writes_whole_tables(&self) -> bool;

    /// Whether the cloud refuses a route to an interface that does not forward yet.
    fn needs_forwarding_first(&self) -> bool {
        false
    }

    /// One result for each change, in order. Deleting a route that is gone succeeds.
    async fn apply(
        &self,
        ticket: &Ticket,
        table_id: &str,
        changes: &[RouteEdit],
    ) -> Vec<Result<(), RouteError>>;

    /// The destinations of those `suspects` whose next hop the cloud no longer has. Each is a route
    /// to an instance that has ended or is absent. Only a cloud that writes whole tables is asked,
    /// when it has refused a write: it may take none until all such routes go together.
    async fn dead_ends(
        &self,
        _ticket: &Ticket,
        _table_id: &str,
        _suspects: &[&Route],
    ) -> Result<Vec<IpNet>, CloudError> {
        Ok(Vec::new())
    }

    /// Turns off the source/destination check of the instance's primary interface.
    async fn enable_forwarding(
        &self,
        ticket: &Ticket,
        instance: &Instance,
    ) -> Result<(), CloudError>;
}

impl Table {
    pub(crate) fn route_to(&self, destination: IpNet) -> Option<&Route> {
        let routes = self.routes.iter();
        // A route that was learnt from elsewhere may share its destination with one that was made.
        (routes.filter(|route| route.destination == destination))
            .max_by_key(|route| route.target.is_machine())
    }

    /// Makes this copy of the table show a change.
    pub(crate) fn record(&mut self, change: &RouteEdit) {
        let destination = change.destination();
        (self.routes).retain(|old| old.destination != destination || !old.target.is_machine());
        self.routes.extend(change.target().map(|instance| Route {
            destination,
            target: RouteTarget::Instance(instance.id.clone()),
            blackhole: false,
        }));
    }
}

impl RouteTarget {
    pub(crate) fn is_machine(&self) -> bool {
        matches!(self, Self::Instance(_) | Self::Interface(_))
    }

    pub(crate) fn leads_to(&self, instance: &Instance) -> bool {
        match self {
            Self::Instance(id) => *id == instance.id,
            Self::Interface(id) => instance.interfaces.iter().any(|own| own.id == *id),
            Self::Local | Self::Other(_) => false,
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Instance(name) | Self::Interface(name) | Self::Other(name) => name,
            Self::Local => "local",
        }
    }
}

impl RouteEdit {
    pub fn destination(&self) -> IpNet {
        let (Self::Create(cidr, _) | Self::Replace(cidr, ..) | Self::Delete(cidr, _)) = self;
        *cidr
    }

    pub fn target(&self) -> Option<&Instance> {
        match self {
            Self::Create(_, target) | Self::Replace(_, target, _) => Some(target),
            Self::Delete(..) => None,
        }
    }

    /// Where the route must still lead. `None` if there must be no route.
    pub fn expected(&self) -> Option<&RouteTarget> {
        match self {
            Self::Create(..) => None,
            Self::Replace(_, _, expected) | Self::Delete(_, expected) => Some(expected),
        }
    }

    pub(crate) fn action(&self) -> RouteAction {
        match self {
            Self::Create(..) => RouteAction::Create,
            Self::Replace(..) => RouteAction::Replace,
            Self::Delete(..) => RouteAction::Delete,
        }
    }
}

pub(crate) fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}
