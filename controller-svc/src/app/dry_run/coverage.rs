//! Which Nodes each duty could check, and why not the others.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use bulkhead_decisions::{
    absence::{Hold, can_be_gone},
    controllers::{cloud_node_lifecycle::is_in_doubt, route::Decision},
    model::{Class, Node},
};
use serde::Serialize;

use super::{
    problem::Problem,
    services::ServiceCoverage,
    survey::{Sight, State, Survey},
};

#[derive(Serialize)]
pub(super) struct Coverage {
    pub classes: Classes,
    pub foreign: Vec<Group>,
    pub duties: Vec<Duty>,
    pub services: Option<ServiceCoverage>,
}

#[derive(Default, Serialize)]
pub(super) struct Classes {
    pub ours: usize,
    pub joining: usize,
    pub unclaimed: usize,
    pub foreign: usize,
}

/// Unless it is off, every Node is either checked or unchecked.
#[derive(Serialize)]
pub(super) struct Duty {
    pub controller: &'static str,
    /// `on`, `off` or `blocked`.
    pub state: &'static str,
    /// Why it is not on.
    pub note: Option<String>,
    pub checked: usize,
    pub unchecked: usize,
    pub unchecked_because: Vec<Group>,
}

/// The Nodes of which one thing is true.
#[derive(Serialize)]
pub(super) struct Group {
    pub reason: String,
    pub count: usize,
    pub nodes: Vec<Arc<str>>,
}

impl Coverage {
    pub fn of(survey: &Survey, problems: &[Problem]) -> Self {
        let mut classes = Classes::default();
        for (node, _) in &survey.nodes {
            *match node.class {
                Class::Ours => &mut classes.ours,
                Class::Joining => &mut classes.joining,
                Class::Unclaimed => &mut classes.unclaimed,
                Class::Foreign(_) => &mut classes.foreign,
            } += 1;
        }
        let foreign = group(survey, |node, _| match &node.class {
            Class::Foreign(why) => Some(why.to_string()),
            _ => None,
        });
        let duties = survey.duties.iter();
        let duties = duties.map(|(name, state)| duty(survey, problems, name, state));
        Self {
            classes,
            foreign,
            duties: duties.collect(),
            services: survey.services.clone(),
        }
    }
}

fn duty(survey: &Survey, problems: &[Problem], controller: &'static str, state: &State) -> Duty {
    let mut duty = Duty {
        controller,
        state: "on",
        note: None,
        checked: 0,
        unchecked: 0,
        unchecked_because: Vec::new(),
    };
    if let State::Off(why) = state {
        (duty.state, duty.note) = ("off", Some(why.clone()));
        return duty;
    }
    if let Some(problem) = problems.iter().find(|it| it.blocks == Some(controller)) {
        (duty.state, duty.note) = ("blocked", Some(problem.message.clone()));
    }
    duty.unchecked_because = group(survey, |node, sight| {
        let (record, work) = (&survey.record, (controller, Some(node.name.clone())));
        match state {
            _ if node.is_foreign() => Some("it is foreign".into()),
            State::Unserved(_) => Some("the duty cannot run".into()),
            _ => (why_unchecked(survey, controller, node, sight))
                .or_else(|| record.failure_of(&work).cloned())
                .or_else(|| record.failed_jobs.get(&(controller, None)).cloned()),
        }
    });
    duty.unchecked = duty.unchecked_because.iter().map(|it| it.count).sum();
    duty.checked = survey.nodes.len() - duty.unchecked;
    duty
}

fn why_unchecked(survey: &Survey, duty: &str, node: &Node, sight: &Sight) -> Option<String> {
    let unseen = match sight {
        Sight::Found(it) if it.is_ending() => Some("its instance is terminated, or about to be"),
        Sight::Found(_) | Sight::Named => None,
        Sight::Missing => Some("the provider shows no instance for it"),
        Sight::Unanswered(cause) => Some(&**cause),
    };
    let is_routed = duty == "route" && survey.makes_routes;
    let why = match duty {
        "cloud-node" => unseen,
        // A Ready Node is kept whatever the cloud says, and absence is an answer.
        "cloud-node-lifecycle" => match sight {
            _ if !is_in_doubt(node) => None,
            Sight::Unanswered(_) => unseen,
            Sight::Missing if !can_be_gone(node, &survey.cloud.naming) => {
                return Some(Hold::NotJudged.to_string());
            }
            _ => None,
        },
        _ if !node.is_ours() => Some("it has no providerID"),
        _ if is_routed && survey.record.no_routes.is_some() => Some("routes cannot be synced"),
        _ if is_routed => match survey.routes.decide(node, survey.networks) {
            Decision::AwaitPodCidr => Some("it has no pod CIDR"),
            Decision::LeaveToCni => Some("a CNI runs its network"),
            _ => unseen,
        },
        _ => unseen,
    };
    why.map(str::to_owned)
}

/// The Nodes for which there is a reason, by that reason. The largest group comes first.
fn group(survey: &Survey, reason_of: impl Fn(&Node, &Sight) -> Option<String>) -> Vec<Group> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for (node, sight) in &survey.nodes {
        if let Some(reason) = reason_of(node, sight) {
            names.entry(reason).or_default().push(node.name.clone());
        }
    }
    let mut groups = Vec::from_iter(names.into_iter().map(|(reason, nodes)| Group {
        reason,
        count: nodes.len(),
        nodes,
    }));
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}
