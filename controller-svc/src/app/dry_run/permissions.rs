//! Weighs the provider's permissions against the duties that are on. A rehearsed write cannot
//! show a denial, since nothing is sent to the cloud.

use bulkhead_decisions::controllers::node_termination::claim::OPT_IN_TAG;
use bulkhead_proto::v1::{Permission, PermissionCheck};

use super::{problem::Problem, survey::Survey};
use crate::cluster::Warning;

pub(super) fn problems(survey: &Survey) -> impl Iterator<Item = Problem> {
    let fatal = needed(survey).filter(|(duty, check)| is_fatal(survey, duty, check));
    fatal.map(|(duty, check)| {
        let (action, detail) = (&check.action, &check.detail);
        let message = format!("{duty} needs {action}, which is denied: {detail}");
        let fix = format!("For {duty} to work, {}", check.fix);
        Problem::new("permission_denied", "policy", message, &fix).blocking(duty)
    })
}

pub(super) fn warnings(survey: &Survey) -> impl Iterator<Item = Warning> {
    let warning = |reason, controller, message| Warning {
        reason,
        controller,
        node: None,
        service: None,
        message,
    };
    let unasked = survey.permissions.as_ref().err().map(|cause| {
        let message = format!("The provider's permissions could not be checked: {cause}");
        warning("PermissionUnchecked", None, message)
    });
    let doubtful = needed(survey).filter(|(duty, check)| !is_fatal(survey, duty, check));
    let doubtful = doubtful.map(move |(duty, check)| {
        let reason = match check.permission() {
            Permission::Denied => "PermissionDenied",
            _ => "PermissionUnchecked",
        };
        let (action, needed_for) = (&check.action, &check.needed_for);
        let message = format!(
            "{action}, needed for {needed_for}: {}; {}",
            check.detail, check.fix
        );
        warning(reason, Some(duty), message)
    });
    doubtful.chain(unasked)
}

/// The actions that are not known to be allowed, each with a duty that would use it.
fn needed(survey: &Survey) -> impl Iterator<Item = (&'static str, &PermissionCheck)> {
    let checks = survey.permissions.iter().flatten();
    let checks = checks.filter(|check| check.permission() != Permission::Allowed);
    checks.filter_map(|check| {
        let mut uses = uses(survey);
        let (duty, _) = uses.find(|(_, name)| check.needed_for.contains(name))?;
        Some((duty, check))
    })
}

/// Each duty that is on, and what a check calls it.
fn uses(survey: &Survey) -> impl Iterator<Item = (&'static str, &'static str)> {
    let forwards = survey.routes.forwards_everywhere;
    let all = [
        ("route", "routes", survey.makes_routes),
        ("route", "--disable-source-dest-check", forwards),
        ("tagging", "tagging", true),
        ("node-termination", "node-termination", true),
        ("service", "load balancers", true),
        ("cloud-node", "label", true),
    ];
    let on = (all.into_iter()).filter(|(duty, _, is_used)| *is_used && survey.is_on(duty));
    on.map(|(duty, name, _)| (duty, name))
}

/// A duty needs what names it outright, and can do without what is "for routes, to ...".
fn is_fatal(survey: &Survey, duty: &str, check: &PermissionCheck) -> bool {
    let names_it = |name| check.needed_for.split(" and ").any(|part| part == name);
    // It is tried on any instance, and a good policy allows it only on those that opted in.
    let is_telling = duty != "node-termination"
        || (survey.live_instances())
            .all(|(_, it)| it.tags.get(OPT_IN_TAG).is_some_and(|value| value == "true"));
    check.permission() == Permission::Denied
        && uses(survey).any(|(_, name)| names_it(name))
        && is_telling
}
