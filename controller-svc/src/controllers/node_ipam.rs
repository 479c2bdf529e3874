//! `node-ipam`: a Node's pod CIDR is the IPv6 prefix delegated to its primary interface.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::node_ipam::{Decision, decide},
    flags::Flags,
    model::Node,
};

use crate::context::{Context, NodeController, NodeNext, PerNode};

/// An instance may ask for its prefix as it boots, so a short wait is no news.
const PERIODS_BEFORE_WARNING: u32 = 6;

pub(super) struct PrefixAssigner {
    patience: Duration,
}

pub(super) fn build(flags: &Flags) -> impl Fn() -> PerNode<PrefixAssigner> + use<> {
    let patience = flags.node_monitor_period * PERIODS_BEFORE_WARNING;
    move || PerNode(PrefixAssigner { patience })
}

#[async_trait]
impl NodeController for PrefixAssigner {
    fn concerns(&self, cx: &Context, node: &Node) -> bool {
        !matches!(decide(&cx.view.facts(node)), Decision::Nothing)
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<NodeNext> {
        match decide(&cx.view.facts(node)) {
            Decision::Nothing => {}
            Decision::Assign(wanted, instance) => {
                drop(cx.writer.assign(node, &wanted, &instance).await?)
            }
            Decision::Wait(wait) => {
                if node.age((cx.view.clock)()) >= self.patience
                    && cx.view.instances.reading(node).is_some()
                {
                    cx.writer
                        .warn(node, "CIDRNotAvailable", format!("No pod CIDR yet: {wait}"));
                }
                return Ok(NodeNext::Recheck);
            }
        }
        Ok(NodeNext::Done)
    }
}
