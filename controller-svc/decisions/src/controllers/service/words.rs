//! What Events and metrics call the things that happen to a Service.

use bulkhead_proto::v1::{LoadBalancerProblem, LoadBalancerProblemKind as Kind};

use crate::model::Service;

pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

// Upstream's reasons, which people's alerts may name.
pub const ENSURING: &str = "EnsuringLoadBalancer";
pub const ENSURED: &str = "EnsuredLoadBalancer";
pub const UPDATED: &str = "UpdatedLoadBalancer";
pub const DELETING: &str = "DeletingLoadBalancer";
pub const DELETED: &str = "DeletedLoadBalancer";
pub const SYNC_FAILED: &str = "SyncLoadBalancerFailed";
pub const UPDATE_FAILED: &str = "UpdateLoadBalancerFailed";
pub const DELETE_FAILED: &str = "DeleteLoadBalancerFailed";
pub const UNAVAILABLE: &str = "UnAvailableLoadBalancer";

pub const SETTING_IGNORED: &str = "LoadBalancerSettingIgnored";
pub const WARNING: &str = "LoadBalancerWarning";
pub const WRITE_REFUSED: &str = "ServiceWriteRefused";

/// The values of the metric label `reason`.
pub const STUCK_LABELS: [&str; 9] = [
    "Invalid",
    "Quota",
    "Denied",
    "Immutable",
    "InUse",
    "Backend",
    "Cloud",
    "Unreadable",
    "WriteRefused",
];

/// One of [`STUCK_LABELS`].
pub fn label(problem: &LoadBalancerProblem) -> &'static str {
    match problem.kind() {
        Kind::Unspecified => "Cloud",
        Kind::Invalid => "Invalid",
        Kind::Quota => "Quota",
        Kind::Denied => "Denied",
        Kind::Immutable => "Immutable",
        Kind::InUse => "InUse",
        Kind::Backend => "Backend",
    }
}

pub fn reason_of_error(problem: &LoadBalancerProblem) -> &'static str {
    match problem.kind() {
        Kind::Backend => UPDATE_FAILED,
        _ => SYNC_FAILED,
    }
}

pub fn reason_of_warning(problem: &LoadBalancerProblem) -> &'static str {
    match problem.kind() {
        Kind::Immutable => SETTING_IGNORED,
        _ => WARNING,
    }
}

/// The problem, with the annotation or field that is at fault.
pub fn describe(service: &Service, problem: &LoadBalancerProblem) -> String {
    // The provider cannot know that the ranges came from the annotation.
    let is_annotated = problem.field.ends_with("loadBalancerSourceRanges")
        && service.source_ranges.is_empty()
        && service.annotations.contains_key(SOURCE_RANGES);
    let field = if is_annotated {
        SOURCE_RANGES
    } else {
        &problem.field
    };
    match field.is_empty() || problem.message.starts_with(field) {
        true => problem.message.clone(),
        false => format!("{field}: {}", problem.message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_names_what_the_user_wrote() {
        let mut service = Service::named("web");
        service.annotations.insert(SOURCE_RANGES, "x");
        let told = |field: &str, message: &str| {
            let problem = LoadBalancerProblem {
                field: field.into(),
                message: message.into(),
                ..LoadBalancerProblem::default()
            };
            describe(&service, &problem)
        };
        assert_eq!(told("", "throttled"), "throttled");
        assert_eq!(told("cloud/a", "bad"), "cloud/a: bad");
        assert_eq!(told("cloud/a", "cloud/a is bad"), "cloud/a is bad");
        let ranges = told("spec.loadBalancerSourceRanges", "bad");
        assert_eq!(ranges, format!("{SOURCE_RANGES}: bad"));
    }
}
