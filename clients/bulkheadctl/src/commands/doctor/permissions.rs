//! Which of its actions the cloud lets the provider use.

use bulkhead_proto::v1::{CheckPermissionsRequest, Permission, PermissionCheck};
use tokio::time::timeout;
use tonic::Code;

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
};

pub const NAME: &str = "permissions";

pub async fn check(exam: &Exam<'_>) -> Vec<Finding> {
    // The provider picks the instance to try from its latest listing.
    let _ = timeout(exam.time_left() / 3, exam.members()).await;
    let request = CheckPermissionsRequest {
        within: exam.time_left().mul_f64(0.9).try_into().ok(),
        load_balancers: false,
    };
    match exam.provider.check_permissions_with(request).await {
        Ok(response) => (response.checks.iter())
            .filter(|check| exam.wants(&check.needed_for))
            .map(judge)
            .collect(),
        Err(error) if error.code() == Code::PermissionDenied => {
            let fix = "connect over the Unix socket, or with a writer's certificate";
            vec![Finding::new(NAME, Verdict::Warning, error, fix)]
        }
        Err(error) => vec![Finding::of_failed_call(NAME, &error)],
    }
}

fn judge(check: &PermissionCheck) -> Finding {
    let (action, fix) = (&check.action, &check.fix);
    let detail = format!("needed for {}: {}", check.needed_for, check.detail);
    match check.permission() {
        Permission::Allowed => Finding::ok(action, "allowed"),
        Permission::Denied => {
            let detail = format!("denied, and {detail}");
            Finding::new(action, Verdict::Warning, detail, fix)
        }
        Permission::Unspecified if check.unanswered => Finding::unanswered(action, detail),
        Permission::Unspecified => Finding::new(action, Verdict::Untried, detail, fix),
    }
}
