//! Why a Node has no route and what to do about it, for Events and explanations alike.

use bulkhead_proto::v1::{RouteProblem, SyncRoutesResponse};
use tonic::{Code, Status};

use crate::model::Cloud;

/// The reasons of Events.
pub const FAILED: &str = "FailedToCreateRoute";
pub const WAITING: &str = "WaitingForRoute";
pub const NOT_CONFIGURED: &str = "RoutesNotConfigured";

pub const HOW_TO_CONFIGURE: &str = "nothing is seen to route the pod CIDR, and routes were never \
    configured. Set --cluster-cidr (the chart's clusterCidr) or, if a CNI provides the network, \
    --configure-cloud-routes=false";

pub const LEFT_CLOSED: &str = "the Node has the NetworkUnavailable=True that route gave it, and \
    route is not in --controllers. Put it back, if need be with --configure-cloud-routes=false, or \
    delete the condition";

/// The cause and the fix of a result's error.
pub fn problem(result: &SyncRoutesResponse) -> String {
    let cause = result.error.as_ref().map_or("", |error| &error.message);
    let advice = match result.problem() {
        RouteProblem::Contested => "; no two Nodes may have overlapping pod CIDRs",
        RouteProblem::NotAllowed => "; check the Node, and --cluster-cidr",
        RouteProblem::Occupied => "; remove that route, or give the Node another pod CIDR",
        RouteProblem::WriteFailed | RouteProblem::ForwardingFailed => {
            "; `bulkheadctl doctor` checks the provider's permissions"
        }
        RouteProblem::NoTable => "; the Nodes of other scopes are not affected",
        RouteProblem::TableFull | RouteProblem::TargetDown | RouteProblem::Unspecified => "",
    };
    format!("{cause}{advice}")
}

/// Whether a sync that failed so will fail until a person acts.
pub fn is_lasting(error: &Status) -> bool {
    matches!(
        error.code(),
        Code::FailedPrecondition | Code::PermissionDenied | Code::Unimplemented
    )
}

/// `cause` is why the provider can sync no route at all.
pub fn no_tables(cause: &str, cloud: &Cloud) -> String {
    let tag = &cloud.identity.cluster_tag;
    // The provider advises tagging the tables, which would only spread a mistyped ID.
    let check = match !tag.is_empty() && cause.contains(tag) {
        true => "; but if the instances lack that tag too, check --cluster-id",
        false => "",
    };
    format!(
        "{cause}{check}; if the pod network needs no routes, pass --configure-cloud-routes=false"
    )
}
