//! What the cloud's refusals mean for a Service.

use bulkhead_proto::v1::LoadBalancerProblem;
use bulkhead_provider_core::cloud::{
    CloudError, ErrorKind,
    balancing::{Failure, ProblemKind, problem},
};

use super::{annotations as key, model::Attributes};

/// Ours: the last look spoke against a write.
pub(super) const OUTDATED: &str = "Outdated";

/// Whether the cloud is not as we remember it, or has not caught up with our last write.
pub(super) fn is_surprise(error: &CloudError) -> bool {
    matches!(
        &*error.code,
        "LoadBalancerNotFound"
            | "TargetGroupNotFound"
            | "ListenerNotFound"
            | "PolicyNotFound"
            | "InvalidGroup.NotFound"
            | "InvalidSecurityGroup"
            | "DuplicateLoadBalancerName"
            | "DuplicateTargetGroupName"
            | "DuplicateListener"
            | "InvalidGroup.Duplicate"
            | OUTDATED
    )
}

/// Whether the pass may send nothing more.
pub(super) fn ends_the_pass(error: &CloudError) -> bool {
    use ErrorKind::{Abandoned, Cancelled, Withheld};
    matches!(error.kind, Abandoned | Cancelled | Withheld) && error.code != OUTDATED
}

pub(super) fn explain(error: CloudError) -> Vec<LoadBalancerProblem> {
    use bulkhead_proto::v1::LoadBalancerProblemKind::{InUse, Invalid, Quota};
    let (kind, field, fix) = match &*error.code {
        "CertificateNotFound" | "UnsupportedCertificate" => (Invalid, key::CERTIFICATE, ""),
        "SSLPolicyNotFound" => (Invalid, key::TLS_POLICY, ""),
        "AllocationIdNotFound" => (Invalid, key::ALLOCATIONS, ""),
        "TooManyTags" => (Quota, key::TAGS, ""),
        "RulesPerSecurityGroupLimitExceeded" => (
            Quota,
            "",
            ". Use fewer ports or source ranges, remove old ones in an edit before that which adds \
             new ones, or raise the VPC quota \"Inbound or outbound rules per security group\"",
        ),
        code if code.starts_with("TooMany") && error.kind == ErrorKind::Rejected => {
            (Quota, "", ". Service Quotas may be able to raise the limit")
        }
        "SecurityGroupLimitExceeded" => (Quota, "", ". Service Quotas can raise the limit"),
        "OperationNotPermitted" | "ResourceInUse" | "DependencyViolation" => (InUse, "", ""),
        _ => return Failure::Cloud(error).into_problems(),
    };
    let message = match field {
        "" => format!("{error}{fix}"),
        field => format!("{field}: {error}{fix}"),
    };
    vec![problem(kind, field, message)]
}

pub(super) fn invalid(field: &str, why: impl AsRef<str>) -> Failure {
    let message = format!("{field}: {}", why.as_ref());
    Failure::new(ProblemKind::Invalid, field, message)
}

/// Puts a refusal down to the annotation that the request was made from.
pub(super) fn blame(field: &str, error: CloudError) -> Failure {
    match error.kind == ErrorKind::Rejected && !is_surprise(&error) {
        true => invalid(field, error.to_string()),
        false => error.into(),
    }
}

/// Of the attributes, only the access log's bucket is not checked beforehand.
pub(super) fn blame_the_log(wanted: &Attributes, error: CloudError) -> Failure {
    match wanted.log {
        true => blame(key::LOG_BUCKET, error),
        false => error.into(),
    }
}
