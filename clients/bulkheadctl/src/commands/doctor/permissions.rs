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
    let _ = timeout(exam.time_left() / 3, exam.list_every_scope()).await;
    let request = CheckPermissionsRequest {
        within: exam.time_left().mul_f64(0.9).try_into().ok(),
        load_balancers: exam.has_load_balancers,
    };
    match exam.provider.check_permissions_with(request).await {
        Ok(response) => {
            let wanted = (response.checks.iter()).filter(|check| exam.wants(&check.needed_for));
            let (untried, others): (Vec<_>, Vec<_>) = wanted.partition(|it| is_one_of_many(it));
            let judged = (others.into_iter()).map(|check| judge(check).of_scope(&check.scope));
            judged.chain(in_one_line(&untried)).collect()
        }
        Err(error) if error.code() == Code::PermissionDenied => {
            let fix = "connect over the Unix socket, or with a writer's certificate";
            vec![Finding::new(NAME, Verdict::Warning, error, fix)]
        }
        Err(error) => vec![Finding::of_failed_call(NAME, &error)],
    }
}

/// Load balancers need dozens of writes that have no dry run.
fn is_one_of_many(check: &PermissionCheck) -> bool {
    check.needed_for.starts_with("load balancers")
        && check.permission() == Permission::Unspecified
        && !check.unanswered
}

fn in_one_line(untried: &[&PermissionCheck]) -> Option<Finding> {
    let (example, count) = (untried.first()?, untried.len());
    let detail = format!(
        "{count} actions for load balancers, such as {}: {}",
        example.action, example.detail
    );
    let actions = Vec::from_iter(untried.iter().map(|it| it.action.as_str())).join(", ");
    let fix = format!("look for these in the provider's policy: {actions}");
    Some(Finding::new(NAME, Verdict::Untried, detail, fix))
}

fn judge(check: &PermissionCheck) -> Finding {
    let (action, fix) = (&check.action, &check.fix);
    let detail = format!("needed for {}: {}", check.needed_for, check.detail);
    match check.permission() {
        Permission::Allowed => Finding::ok(action, "allowed"),
        Permission::Denied if check.needed_for.contains("optional") => Finding::ok(
            action,
            format!("denied, and only needed for {}", check.needed_for),
        ),
        Permission::Denied => {
            let detail = format!("denied, and {detail}");
            Finding::new(action, Verdict::Warning, detail, fix)
        }
        Permission::Unspecified if check.unanswered => Finding::unanswered(action, detail),
        Permission::Unspecified => Finding::new(action, Verdict::Untried, detail, fix),
    }
}
