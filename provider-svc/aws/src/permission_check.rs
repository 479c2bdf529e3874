//! Tries one IAM action, and says what came of it.

use bulkhead_proto::v1::{Permission, PermissionCheck};
use bulkhead_provider_core::cloud::{Action, CloudError, ErrorKind, Ticket};

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Allowed,
    /// It succeeded outright: it is a plain read, or the endpoint does not know `DryRun`.
    Performed,
    Failed(CloudError),
    NotTried(&'static str),
}

pub(crate) async fn try_once<F>(ticket: &Ticket, action: Action, request: impl Fn() -> F) -> Outcome
where
    F: Future<Output = Result<(), CloudError>>,
{
    // A refusal is the answer sought here, so it must not count towards the breaker.
    let attempt = || async {
        match request().await {
            Ok(()) => Ok(Outcome::Performed),
            Err(error) if error.code == "DryRunOperation" => Ok(Outcome::Allowed),
            Err(error) if error.kind.is_retryable() => Err(error),
            Err(error) => Ok(Outcome::Failed(error)),
        }
    };
    let outcome = ticket.send(action, attempt).await;
    outcome.unwrap_or_else(Outcome::Failed)
}

pub(crate) fn is_no_answer(error: &CloudError) -> bool {
    !matches!(error.kind, ErrorKind::Denied | ErrorKind::Rejected)
}

/// `action` is as IAM spells it.
pub(crate) fn report(action: String, duty: &str, outcome: Outcome) -> PermissionCheck {
    let unanswered = matches!(&outcome, Outcome::Failed(error) if is_no_answer(error));
    let (permission, detail, fix) = match outcome {
        Outcome::Allowed | Outcome::Performed => {
            (Permission::Allowed, String::new(), String::new())
        }
        Outcome::Failed(error) if error.kind == ErrorKind::Denied => {
            let fix = match error.code.as_str() {
                "UnauthorizedOperation" | "AccessDenied" => {
                    format!("allow {action} in the provider's IAM policy")
                }
                _ => "check the provider's AWS credentials, its region and its clock".to_owned(),
            };
            (Permission::Denied, error.to_string(), fix)
        }
        Outcome::Failed(error) => {
            let fix = format!("try again, or look for {action} in the provider's IAM policy");
            (Permission::Unspecified, error.to_string(), fix)
        }
        Outcome::NotTried(why) => {
            let fix = format!("look for {action} in the provider's IAM policy");
            (Permission::Unspecified, format!("not tried: {why}"), fix)
        }
    };
    PermissionCheck {
        action,
        needed_for: duty.to_owned(),
        permission: permission.into(),
        detail,
        fix,
        unanswered,
        scope: String::new(),
    }
}
