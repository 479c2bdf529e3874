//! `node-labels`: an instance's tags under a prefix, and its capacity type, become Node labels.

mod plan;

use clap::builder::NonEmptyStringValueParser;

pub use self::plan::Skipped;
use crate::{
    facts::{Explanation, Facts, Observed, Policy},
    model::{IdentityError, Node, verify_identity},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The node-labels controller")]
pub struct NodeLabels {
    /// Tags whose key starts with this become labels, named by the rest of the key
    #[arg(
        long,
        value_name = "PREFIX",
        default_value = "k8s.io/cluster-autoscaler/node-template/label/",
        value_parser = NonEmptyStringValueParser::new()
    )]
    node_labels_tag_prefix: String,
}

pub enum Decision {
    Nothing,
    /// Nothing is pruned either, or a false claim would strip the rightful Node.
    Withhold(IdentityError),
    Label(Box<Node>, Vec<Skipped>),
}

impl NodeLabels {
    pub fn decide(&self, facts: &Facts) -> Decision {
        let node = facts.node;
        let is_due = node.is_ours() && node.deleted.is_none() && !facts.awaits_initialization();
        let Some(instance) = facts.answer.live_instance().filter(|_| is_due) else {
            return Decision::Nothing;
        };
        // A Node that only shares a name or an address may be of an earlier machine.
        let rivals = facts.rivals.iter().filter(|rival| rival.by_provider_id);
        if let Err(why) = verify_identity(node, instance, rivals) {
            return Decision::Withhold(why);
        }
        let source = plan::Source {
            instance,
            prefix: &self.node_labels_tag_prefix,
            tagging_marker: &facts.cloud.identity.tagging_marker_label,
        };
        let mut wanted = node.clone();
        let skipped = plan::apply(&source, &mut wanted);
        Decision::Label(wanted.into(), skipped)
    }
}

impl Policy for NodeLabels {
    fn name(&self) -> &'static str {
        "node-labels"
    }

    fn amend_joining(&self, facts: &Facts) -> Option<Node> {
        match self.decide(facts) {
            Decision::Label(wanted, _) => Some(*wanted),
            Decision::Nothing | Decision::Withhold(_) => None,
        }
    }

    fn explain(&self, facts: &Facts, _: &Observed) -> Explanation {
        match self.decide(facts) {
            Decision::Nothing => Explanation::default(),
            Decision::Withhold(why) => Explanation::stuck("LabelsWithheld", why),
            Decision::Label(wanted, skipped) => {
                let mut explanation = Explanation::changing(facts.node, &wanted);
                let skips = skipped.iter().map(|tag| format!("skip {tag}"));
                explanation.would.extend(skips);
                explanation
            }
        }
    }
}
