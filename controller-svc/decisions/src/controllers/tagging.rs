//! `tagging`: keeps `--tags` on the instance of every Node, and marks the Node once they are there.

mod flags;

use bulkhead_proto::v1::Capability;

pub use self::flags::{TaggingFlags, Tags};
use crate::{
    facts::{Explanation, Facts, Observed, Policy},
    model::Node,
};

pub struct Tagging {
    pub tags: Tags,
    /// The value of the marker label.
    pub marker: String,
}

pub enum Decision {
    Nothing,
    /// The instance of this ID lacks the cluster's tag, so it is not ours to change.
    NotOurs(String),
    /// The instance lacks these.
    Tag(Tags),
    Mark(Box<Node>),
}

impl Tagging {
    pub fn new(flags: &TaggingFlags) -> Self {
        let tags = flags.tags();
        let marker = flags::marker(&tags);
        Self { tags, marker }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let advice = "the tagging controller needs --tags=KEY=VALUE,...";
        anyhow::ensure!(!self.tags.is_empty(), advice);
        Ok(())
    }

    /// `just_tagged` says that the cloud has accepted the tags, whatever the instance shows yet.
    pub fn decide(&self, facts: &Facts, just_tagged: bool) -> Decision {
        let node = facts.node;
        let is_due = node.is_ours() && node.deleted.is_none() && !self.tags.is_empty();
        let Some(instance) = facts.answer.live_instance().filter(|_| is_due) else {
            return Decision::Nothing;
        };
        let mut missing = self.tags.clone();
        missing.retain(|key, value| !just_tagged && instance.tags.get(key) != Some(value));
        let label = &facts.cloud.identity.tagging_marker_label;
        if !missing.is_empty() && !instance.cluster_tagged {
            Decision::NotOurs(instance.id.clone())
        } else if !missing.is_empty() {
            Decision::Tag(missing)
        } else if facts.awaits_initialization() || node.labels.get(label) == Some(&self.marker) {
            Decision::Nothing
        } else {
            let mut wanted = node.clone();
            wanted.labels.insert(label, &self.marker);
            Decision::Mark(wanted.into())
        }
    }
}

impl Policy for Tagging {
    fn name(&self) -> &'static str {
        "tagging"
    }

    fn needs(&self) -> Option<Capability> {
        Some(Capability::Tags)
    }

    fn explain(&self, facts: &Facts, _: &Observed) -> Explanation {
        let mut explanation = match self.decide(facts, false) {
            Decision::NotOurs(id) => {
                let why = format!("instance {id} lacks the cluster's tag");
                return Explanation::stuck("TaggingFailed", why);
            }
            Decision::Tag(missing) => Explanation::would(format!("set the tags {missing:?}")),
            Decision::Nothing | Decision::Mark(_) => Explanation::default(),
        };
        if let Decision::Mark(wanted) = self.decide(facts, true) {
            let marking = Explanation::changing(facts.node, &wanted);
            explanation.would.extend(marking.would);
        }
        explanation
    }
}
