//! The reconcilers, which carry out what `bulkhead_decisions` decides. None names another.

mod cloud_node;
mod cloud_node_lifecycle;
mod node_ipam;
mod node_labels;
mod node_termination;
mod route;
mod tagging;

use std::sync::Arc;

use bulkhead_decisions::{facts::Policy, flags::Flags, lineup::Lineup};
use prometheus_client::registry::Registry;

use crate::{
    cluster::Writer,
    context::{Controller, Driver, Running, View},
    metrics::{Blockers, Metrics},
};

type Start = dyn Fn(Arc<View>, Writer, Arc<Metrics>) -> Arc<dyn Running> + Send + Sync;

/// A controller that the flags turn on.
pub(crate) struct Enabled {
    pub policy: Arc<dyn Policy>,
    /// Makes it for one term.
    pub start: Box<Start>,
}

/// The controllers that the flags turn on, with their metrics registered.
pub(crate) fn enabled(
    flags: &Flags,
    blockers: &Blockers,
    registry: &mut Registry,
) -> anyhow::Result<Vec<Enabled>> {
    let lineup = Lineup::new(flags);
    lineup.check(flags)?;
    let mut list = List {
        flags,
        registry,
        enabled: Vec::new(),
    };
    list.add(lineup.cloud_node, |_, registry| {
        cloud_node::build(flags, blockers, registry)
    });
    list.add(lineup.lifecycle, |_, registry| {
        cloud_node_lifecycle::build(flags, registry)
    });
    if !lineup.routes.scope.is_empty() || lineup.routes.forwards_everywhere {
        list.add(lineup.routes, |policy, registry| {
            route::build(policy, flags, registry)
        });
    }
    list.add(lineup.node_ipam, |_, _| node_ipam::build(flags));
    list.add(lineup.node_labels, |policy, _| node_labels::build(policy));
    list.add(lineup.node_termination, |_, registry| {
        node_termination::build(flags, registry)
    });
    list.add(lineup.tagging, |policy, _| tagging::build(policy, flags));
    Ok(list.enabled)
}

struct List<'a> {
    flags: &'a Flags,
    registry: &'a mut Registry,
    enabled: Vec<Enabled>,
}

impl List<'_> {
    /// `build` runs once, and gives what makes the controller anew for each term.
    fn add<P: Policy + 'static, C: Controller, F>(
        &mut self,
        policy: Arc<P>,
        build: impl FnOnce(Arc<P>, &mut Registry) -> F,
    ) where
        F: Fn() -> C + Send + Sync + 'static,
    {
        if self.flags.controllers.includes(policy.name()) {
            self.enabled
                .push(Enabled::new(policy.clone(), build(policy, self.registry)));
        }
    }
}

impl Enabled {
    pub fn new<C: Controller>(
        policy: Arc<dyn Policy>,
        make: impl Fn() -> C + Send + Sync + 'static,
    ) -> Self {
        let name = policy.name();
        let start = move |view, writer, metrics| {
            Arc::new(Driver::new(name, make(), view, writer, metrics)) as _
        };
        Self {
            policy,
            start: Box::new(start),
        }
    }
}
