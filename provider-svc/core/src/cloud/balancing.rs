//! What a cloud must supply to have load balancers. Turns, priorities, the choice of backends, the
//! dry run and the audit log are the core's.
//!
//! A sync asks for the Service's [`pools`](Balancing::pools) and puts their backends right. Then it
//! has the cloud [`ensure`](Balancing::ensure) the rest. One pass runs at a time for each Service,
//! but dry runs go beside it. A pass is never dropped: when it must end, its sends fail.

mod pass;
mod pool;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{
    Instance, LoadBalancer, LoadBalancerAddress, LoadBalancerPlan, LoadBalancerProblem,
    LoadBalancerProblemKind, LoadBalancerSpec, PermissionCheck,
};

pub use self::{
    pass::{Change, Pass},
    pool::{BackendEdit, BackendPool, Refusal},
};
pub use crate::budget::LastLook;
use crate::cloud::{CloudError, ErrorKind, Labels, Ticket};

pub type ProblemKind = LoadBalancerProblemKind;

/// Whether a Service takes the Node with these labels as a backend.
pub type Selector = Box<dyn Fn(&Labels) -> bool + Send + Sync>;

#[async_trait]
pub trait Balancing: Send + Sync {
    fn annotation_prefixes(&self) -> &'static [&'static str];

    /// Makes no call. The core has checked only that `spec.uid` is made of letters, digits and
    /// dashes, and that the names are not too long.
    fn plan(&self, spec: &LoadBalancerSpec) -> LoadBalancerPlan;

    /// It must work for a spec that has errors too.
    fn selector(&self, spec: &LoadBalancerSpec) -> Selector;

    /// The pools that the Service's load balancer, of whatever kind, forwards to; none if it has
    /// none. It only reads, and not even that if it has read since [`Pass::not_before`].
    async fn pools(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
    ) -> Result<Vec<Arc<dyn BackendPool>>, Failure>;

    /// Makes everything else match the spec. It is called for a spec that has errors too, and for
    /// one that is not served but has pools: it then keeps the backends reachable, changes no
    /// setting, and fails. The plan's warnings are the core's to report.
    async fn ensure(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
        backends: &dyn Backends,
    ) -> Result<Progress, Failure>;

    /// [`Progress::Done`] promises that reads begun in this pass show nothing left. It never
    /// sleeps for the cloud to let go of something.
    async fn delete(&self, pass: &Pass, spec: &LoadBalancerSpec) -> Result<Progress, Failure>;

    async fn list(&self, ticket: &Ticket, uids: &[String])
    -> Result<Vec<LoadBalancer>, CloudError>;

    /// As the cloud's own `check_permissions`, for the actions that only load balancers need.
    async fn check_permissions(&self, _: &Ticket, _: Option<&Instance>) -> Vec<PermissionCheck> {
        Vec::new()
    }
}

/// The backends of one Service, as the latest call wants them.
#[async_trait]
pub trait Backends: Send + Sync {
    /// The instances that should be backends, whether or not they are yet.
    fn wanted(&self) -> Vec<Arc<Instance>>;

    /// The instances of all the cluster's Nodes, whatever their role. `None` if any is unknown,
    /// and then nothing may be removed for want of an instance that needs it.
    fn of_every_node(&self) -> Option<Vec<Arc<Instance>>>;

    /// Puts the backends of a new pool right. An instance that the cloud refuses is skipped, with
    /// a warning, so look at the pool before traffic moves to it.
    async fn fill(&self, pool: &dyn BackendPool) -> Result<(), Failure>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The cloud needs time. Ask again after this long.
    Waiting(Duration),
}

/// Why a pass could not do all of its work.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// Never empty.
    #[error("{}", Vec::from_iter(.0.iter().map(|it| &*it.message)).join("; "))]
    Problems(Vec<LoadBalancerProblem>),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

impl Failure {
    pub fn new(kind: ProblemKind, field: &str, message: impl Into<String>) -> Self {
        Self::Problems(vec![problem(kind, field, message)])
    }

    pub fn into_problems(self) -> Vec<LoadBalancerProblem> {
        match self {
            Self::Problems(problems) => problems,
            Self::Cloud(error) => {
                let kind = match error.kind {
                    ErrorKind::Denied => ProblemKind::Denied,
                    ErrorKind::Rejected => ProblemKind::Invalid,
                    _ => ProblemKind::Unspecified,
                };
                vec![problem(kind, "", error.to_string())]
            }
        }
    }
}

/// `field` is the annotation or field at fault, or empty.
pub fn problem(kind: ProblemKind, field: &str, message: impl Into<String>) -> LoadBalancerProblem {
    LoadBalancerProblem {
        kind: kind.into(),
        field: field.to_owned(),
        message: message.into(),
    }
}

pub fn hostname(name: impl Into<String>) -> LoadBalancerAddress {
    LoadBalancerAddress {
        hostname: name.into(),
        ..LoadBalancerAddress::default()
    }
}
