//! What a controller is, and what runs it.

mod backoff;
mod context;
mod queue;
pub(crate) mod term;
mod worker;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance};
use prometheus_client::registry::Registry;
use tracing::Span;

pub(crate) use context::Context;

pub(crate) use crate::explain::Explanation;
use crate::{
    flags::Flags,
    instances::Answer,
    node::{Cloud, IdentityError, Node, verify_identity},
};

/// A controller's entry in the list of controllers.
pub(crate) struct Registration {
    /// Its value in `--controllers`, its span's name and its `controller` metric label.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub on_by_default: bool,
    /// Called once at start-up. An error ends the process; `None` leaves the controller off.
    pub build: fn(&mut Setup) -> anyhow::Result<Option<Runner>>,
    pub explain: fn(&Facts) -> Explanation,
}

pub(crate) struct Setup<'a> {
    pub flags: &'a Flags,
    pub registry: &'a mut Registry,
}

#[derive(Clone)]
pub(crate) enum Runner {
    PerNode(Arc<dyn NodeController>),
    WholeCluster(Arc<dyn ClusterController>),
}

/// Works on each Node alone. It runs only while this process leads, and may be dropped at any await.
#[async_trait]
pub(crate) trait NodeController: Send + Sync + 'static {
    fn tuning(&self) -> Tuning {
        Tuning::default()
    }

    /// What the cloud must be able to do for this controller to run.
    fn needs(&self) -> Option<Capability> {
        None
    }

    /// Whether it may start before every Node has been listed.
    fn starts_early(&self) -> bool {
        false
    }

    /// A cheap filter, ahead of any span or metric.
    fn concerns(&self, _cx: &Context, node: &Node) -> bool {
        !node.is_foreign()
    }

    /// Called when the Node, its instance or a rival claim changes; never for a heartbeat.
    /// An error is retried with back-off.
    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next>;

    /// Saying no spares every deletion an empty job and trace.
    fn minds_deletions(&self) -> bool {
        true
    }

    /// Called with the Node as it was last seen. An error is retried a few times.
    async fn deleted(&self, _cx: &Context, _node: &Arc<Node>) -> anyhow::Result<()> {
        Ok(())
    }

    /// Adds to the write that initialises a Node. `wanted` already has its providerID and labels.
    fn amend_joining(&self, _cx: &Context, _instance: &Instance, _wanted: &mut Node) {}
}

/// Works on all Nodes together, one pass at a time, once they have all been listed.
#[async_trait]
pub(crate) trait ClusterController: Send + Sync + 'static {
    /// The pause after a pass that nothing cuts short.
    fn period(&self) -> Duration;

    fn tuning(&self) -> Tuning {
        Tuning::default()
    }

    /// What the cloud must be able to do for this controller to run.
    fn needs(&self) -> Option<Capability> {
        None
    }

    /// `old` is `None` for a Node that was added, `new` for one that was deleted.
    fn woken_by(&self, old: Option<&Node>, new: Option<&Node>) -> bool;

    /// Asked only about instances that a Node claims.
    fn woken_by_instance(&self, _old: Option<&Instance>, _new: Option<&Instance>) -> bool {
        false
    }

    /// `deleted` holds the deletions that woke it since its last successful pass.
    async fn pass(&self, cx: &Context, deleted: &[Arc<Node>]) -> anyhow::Result<Next>;
}

/// When to run again, if no change comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Done,
    After(Duration),
    /// Once the provider has been asked afresh about this Node, in one batch with the others.
    Recheck,
    /// The same, with a limit on the back-off.
    RecheckWithin(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub workers: usize,
    pub first_retry: Duration,
    pub longest_retry: Duration,
    /// A limit on the retries of all Nodes together, with ten seconds' worth of burst.
    pub retries_per_second: Option<u32>,
}

/// What wakes controllers.
pub(crate) enum Change {
    Node {
        old: Option<Arc<Node>>,
        new: Option<Arc<Node>>,
    },
    Instance {
        old: Option<Arc<Instance>>,
        new: Option<Arc<Instance>>,
    },
    /// A recheck that `controller` asked for has its answer.
    Answered {
        node: Arc<str>,
        controller: &'static str,
        batch: Span,
    },
}

/// All that a controller may use to explain itself.
pub(crate) struct Facts<'a> {
    pub node: &'a Node,
    pub answer: &'a Answer,
    /// The other Nodes that claim the instance.
    pub rivals: &'a [Arc<str>],
    pub cloud: &'a Cloud,
    pub flags: &'a Flags,
}

impl Setup<'_> {
    pub fn is_enabled(&self, controller: &str) -> bool {
        self.flags.controllers.includes(controller)
    }
}

impl Runner {
    pub fn per_node(controller: impl NodeController) -> Self {
        Self::PerNode(Arc::new(controller))
    }

    pub fn whole_cluster(controller: impl ClusterController) -> Self {
        Self::WholeCluster(Arc::new(controller))
    }

    fn tuning(&self) -> Tuning {
        match self {
            Self::PerNode(controller) => controller.tuning(),
            Self::WholeCluster(controller) => controller.tuning(),
        }
    }

    fn needs(&self) -> Option<Capability> {
        match self {
            Self::PerNode(controller) => controller.needs(),
            Self::WholeCluster(controller) => controller.needs(),
        }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            workers: 100,
            first_retry: Duration::from_millis(250),
            longest_retry: Duration::from_secs(60),
            retries_per_second: None,
        }
    }
}

impl Facts<'_> {
    pub fn verify_identity(&self, instance: &Instance) -> Result<(), IdentityError> {
        verify_identity(self.node, instance, self.rivals)
    }
}

#[cfg(test)]
mod tests;
