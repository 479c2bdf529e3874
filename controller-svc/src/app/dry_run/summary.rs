//! The report, as its JSON has it.

use bulkhead_decisions::model::Impact;
use serde::Serialize;

use super::{coverage::Coverage, permissions, problem::Problem, problems, survey::Survey};
use crate::cluster::{Details, Proposal, Warning};

#[derive(Serialize)]
pub(super) struct Summary {
    /// There is no problem, so `changes` is all that would happen.
    pub complete: bool,
    pub nodes: usize,
    #[serde(rename = "summary")]
    pub coverage: Coverage,
    pub problems: Vec<Problem>,
    /// In order of reason.
    pub warnings: Vec<Warning>,
    /// The gravest first.
    pub changes: Vec<Entry>,
}

#[derive(Serialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub proposal: Proposal,
    #[serde(flatten)]
    pub details: Details,
}

impl Summary {
    pub fn of(mut survey: Survey) -> Self {
        let problems = problems::find(&survey);
        let mut warnings = std::mem::take(&mut survey.record.warnings);
        warnings.extend(untagged_instances(&survey));
        warnings.extend(abandoned_routes(&survey));
        warnings.extend(permissions::warnings(&survey));
        let coverage = Coverage::of(&survey, &problems);
        let changes = survey.record.changes.into_iter();
        Self {
            complete: problems.is_empty(),
            nodes: survey.nodes.len(),
            coverage,
            problems,
            warnings: warnings.into_iter().collect(),
            changes: Vec::from_iter(changes.map(|(proposal, details)| Entry { proposal, details })),
        }
    }

    /// 2 is a bad command line.
    pub fn exit_code(&self) -> u8 {
        match self.changes.first().map(|gravest| gravest.proposal.impact) {
            _ if !self.complete => 1,
            None => 0,
            Some(Impact::Change) => 3,
            Some(Impact::Deletion | Impact::FirstAddress) => 4,
        }
    }
}

/// If all lack the tag, that is a problem of the cluster ID instead.
fn untagged_instances(survey: &Survey) -> impl Iterator<Item = Warning> {
    let tag = &survey.cloud.identity.cluster_tag;
    let some_have_it = survey.live_instances().any(|(_, it)| it.cluster_tagged);
    let untagged =
        (survey.live_instances()).filter(move |(_, it)| some_have_it && !it.cluster_tagged);
    untagged.map(move |(node, instance)| Warning {
        reason: "InstanceNotTagged",
        controller: None,
        node: Some(node.name.clone()),
        service: None,
        message: format!(
            "Instance {} lacks the cluster's tag, {tag}. Until it has it, it gets no --tags, gives \
             no labels from tags, and is never terminated",
            instance.id
        ),
    })
}

/// Routes are off, although the controller that runs today makes them.
fn abandoned_routes(survey: &Survey) -> Option<Warning> {
    let nodes = survey.nodes.iter().map(|(node, _)| node);
    let routed = nodes.filter(|it| it.is_ours() && it.is_routed()).count();
    (routed > 0 && !survey.makes_routes).then(|| Warning {
        reason: "RoutesOff",
        controller: Some("route"),
        node: None,
        service: None,
        message: format!(
            "{routed} Node(s) say RouteCreated, but with these flags a new Node gets no route. To \
             keep making them, pass --cluster-cidr and --configure-cloud-routes, with route on"
        ),
    })
}
