//! Makes a controller of something that works on each Node alone.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_decisions::model::Node;

use super::controller::{Context, Controller, Job, JobKey};
use crate::{
    change::Change,
    runtime::{Next, Tuning},
};

#[async_trait]
pub(crate) trait NodeController: Send + Sync + 'static {
    fn tuning(&self) -> Tuning {
        Tuning::default()
    }

    /// A cheap filter, ahead of any span or metric.
    fn concerns(&self, cx: &Context, node: &Node) -> bool;

    /// Called when the Node, its instance or a rival claim changes.
    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<NodeNext>;

    /// Called with the Node as it was last seen. It must not wait.
    fn deleted(&self, _cx: &Context, _node: &Node) {}
}

/// When to run again, if no change comes first.
pub(crate) enum NodeNext {
    Done,
    After(Duration),
    /// Once the provider has been asked afresh about this Node, in one batch with the others.
    Recheck,
    /// The same, with a limit on the back-off.
    RecheckWithin(Duration),
}

pub(crate) struct PerNode<C>(pub C);

#[async_trait]
impl<C: NodeController> Controller for PerNode<C> {
    type Key = Job;

    fn tuning(&self) -> Tuning {
        self.0.tuning()
    }

    fn notice(&self, cx: &Context, change: &Change) {
        match change {
            Change::Node { old, new } => match (old, new) {
                (_, Some(node)) => cx.wake_node(&node.name),
                (Some(node), None) => self.0.deleted(cx, node),
                (None, None) => {}
            },
            Change::Around(name) => cx.wake_node(name),
            Change::Answered {
                node,
                controller,
                batch,
            } if *controller == cx.controller => {
                cx.wake_within(Job::Node(node.clone()), batch.clone())
            }
            Change::Resumed { .. } => cx.wake_every_node(),
            Change::Answered { .. }
            | Change::Instance { .. }
            | Change::Service { .. }
            | Change::ServiceWatch => {}
        }
    }

    fn concerns(&self, cx: &Context, job: &Job) -> bool {
        let name = job.node().unwrap_or_default();
        let concerns = (cx.view.nodes.get(name)).is_some_and(|node| self.0.concerns(cx, &node));
        if !concerns {
            cx.view.instances.rechecks.withdraw(cx.controller, name);
        }
        concerns
    }

    async fn reconcile(&self, cx: &Context, job: &Job) -> anyhow::Result<Next> {
        let (name, rechecks) = (job.node().unwrap_or_default(), &cx.view.instances.rechecks);
        let Some(node) = cx.view.nodes.get(name) else {
            return Ok(Next::Done);
        };
        let (next, recheck_within) = match self.0.reconcile(cx, &node).await? {
            NodeNext::Done => (Next::Done, None),
            NodeNext::After(delay) => (Next::After(delay), None),
            NodeNext::Recheck => (Next::Done, Some(Duration::MAX)),
            NodeNext::RecheckWithin(limit) => (Next::Done, Some(limit)),
        };
        match recheck_within.zip(cx.view.nodes.get(name)) {
            Some((limit, node)) => rechecks.ask(cx.controller, node, limit),
            None => rechecks.withdraw(cx.controller, name),
        }
        Ok(next)
    }
}
