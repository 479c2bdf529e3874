//! `node-labels`: an instance's tags under a prefix, and its capacity type, become Node labels.

use std::sync::Arc;

use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::node_labels::{Decision, NodeLabels},
    model::Node,
};

use crate::context::{Context, NodeController, NodeNext, PerNode};

pub(super) struct Labeller(Arc<NodeLabels>);

pub(super) fn build(policy: Arc<NodeLabels>) -> impl Fn() -> PerNode<Labeller> {
    move || PerNode(Labeller(policy.clone()))
}

#[async_trait]
impl NodeController for Labeller {
    fn concerns(&self, _: &Context, node: &Node) -> bool {
        node.is_ours()
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<NodeNext> {
        match self.0.decide(&cx.view.facts(node)) {
            Decision::Nothing => {}
            Decision::Withhold(why) => {
                let message = format!("No labels from tags: {why}");
                cx.writer.warn(node, "LabelsWithheld", message);
            }
            Decision::Label(wanted, skipped) => {
                for tag in skipped {
                    cx.writer
                        .warn(node, "InvalidLabelTag", format!("Skipped {tag}"));
                }
                cx.writer.update_node(node, &wanted).await?;
            }
        }
        Ok(NodeNext::Done)
    }
}
