//! The reconcilers, which carry out what `bulkhead_decisions` decides. None names another.

mod cloud_node;
mod cloud_node_lifecycle;
mod node_ipam;
mod node_labels;
mod node_termination;
mod route;
mod service;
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
    let is_on = |policy: &dyn Policy| flags.controllers.includes(policy.name());
    let mut enabled = Vec::new();
    if is_on(&*lineup.cloud_node) {
        let make = cloud_node::build(flags, blockers, registry);
        enabled.push(Enabled::new(lineup.cloud_node, make));
    }
    if is_on(&*lineup.lifecycle) {
        let make = cloud_node_lifecycle::build(flags, registry);
        enabled.push(Enabled::new(lineup.lifecycle, make));
    }
    // With routes off it still reopens the Nodes that it closed, and tells of those that seem unrouted.
    if is_on(&*lineup.routes) {
        let make = route::build(lineup.routes.clone(), flags, registry);
        enabled.push(Enabled::new(lineup.routes, make));
    }
    if is_on(&*lineup.node_ipam) {
        enabled.push(Enabled::new(lineup.node_ipam, node_ipam::build(flags)));
    }
    if is_on(&*lineup.node_labels) {
        let make = node_labels::build(lineup.node_labels.clone());
        enabled.push(Enabled::new(lineup.node_labels, make));
    }
    if is_on(&*lineup.node_termination) {
        let make = node_termination::build(flags, registry);
        enabled.push(Enabled::new(lineup.node_termination, make));
    }
    if is_on(&*lineup.tagging) {
        let make = tagging::build(lineup.tagging.clone(), flags);
        enabled.push(Enabled::new(lineup.tagging, make));
    }
    if is_on(&*lineup.service) {
        let make = service::build(lineup.service.clone(), flags, registry);
        enabled.push(Enabled::new(lineup.service, make));
    }
    Ok(enabled)
}

impl Enabled {
    /// `make` gives the controller anew for each term.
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
