//! `node-labels`: an instance's tags under a prefix, and its capacity type, become Node labels.

mod plan;

use std::sync::Arc;

use async_trait::async_trait;
use bulkhead_proto::v1::Instance;
use clap::builder::NonEmptyStringValueParser;

use self::plan::Source;
use crate::framework::{
    Context, Explanation, Facts, Next, NodeController, Registration, Runner, Setup,
};
use crate::{gateway::describe, node::Node};

pub(super) const REGISTRATION: Registration = Registration {
    name: "node-labels",
    aliases: &[],
    on_by_default: false,
    build,
    explain,
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "node-labels")]
pub(crate) struct NodeLabelsFlags {
    /// Tags whose key starts with this become labels, named by the rest of the key
    #[arg(
        long,
        value_name = "PREFIX",
        default_value = "k8s.io/cluster-autoscaler/node-template/label/",
        value_parser = NonEmptyStringValueParser::new()
    )]
    node_labels_tag_prefix: String,
}

struct NodeLabels {
    prefix: String,
    amends_joining: bool,
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    Ok(Some(Runner::per_node(NodeLabels {
        prefix: setup.flags.node_labels.node_labels_tag_prefix.clone(),
        amends_joining: setup.is_enabled("cloud-node"),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    let (node, Some(instance)) = (facts.node, facts.answer.instance()) else {
        return Explanation::default();
    };
    if node.instance_id().is_none() || instance.is_ending() {
        return Explanation::default();
    }
    if let Err(why) = facts.verify_identity(instance) {
        return Explanation::blocked_by(why);
    }
    let source = Source {
        instance,
        prefix: &facts.flags.node_labels.node_labels_tag_prefix,
        tagging_marker: &facts.cloud.identity.tagging_marker_label,
    };
    let mut wanted = node.clone();
    let skipped = plan::apply(&source, &mut wanted);
    let changes = describe(node, &wanted)
        .into_iter()
        .map(|(_, change)| change);
    let skipped = skipped.iter().map(|tag| format!("skip {tag}"));
    Explanation {
        would: changes.chain(skipped).collect(),
        blocked_by: None,
    }
}

impl NodeLabels {
    fn apply(&self, cx: &Context, instance: &Instance, wanted: &mut Node) -> Vec<plan::Skipped> {
        let source = Source {
            instance,
            prefix: &self.prefix,
            tagging_marker: &cx.cloud().identity.tagging_marker_label,
        };
        plan::apply(&source, wanted)
    }
}

#[async_trait]
impl NodeController for NodeLabels {
    fn concerns(&self, _: &Context, node: &Node) -> bool {
        node.instance_id().is_some()
            && node.deleted.is_none()
            && !(self.amends_joining && node.is_uninitialized())
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        let Some(instance) = cx.instances.of(node).filter(|found| !found.is_ending()) else {
            return Ok(Next::Done);
        };
        // Nothing is pruned either, or a false claim would strip the rightful Node.
        if let Err(why) = cx.verify_identity(node, &instance) {
            cx.warn(
                node,
                "LabelsWithheld",
                format!("No labels from tags: {why}"),
            );
            return Ok(Next::Done);
        }
        let mut wanted = Node::clone(node);
        for tag in self.apply(cx, &instance, &mut wanted) {
            cx.warn(node, "InvalidLabelTag", format!("Skipped {tag}"));
        }
        cx.update_node(node, &wanted).await?;
        Ok(Next::Done)
    }

    fn amend_joining(&self, cx: &Context, instance: &Instance, wanted: &mut Node) {
        // The write wakes `reconcile`, which tells of whatever was left out here.
        if cx.verify_identity(wanted, instance).is_ok() {
            self.apply(cx, instance, wanted);
        }
    }
}
