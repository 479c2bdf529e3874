//! Whether the cloud answers. It runs last, and tells why other checks got no answer.

use bulkhead_proto::v1::BudgetStatus;
use tokio::time::Instant;

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
    pool,
};
use crate::{failure::Exit, trouble::Trouble};

const NAME: &str = "cloud";

pub async fn check(exam: &Exam<'_>, others: &[Finding], end: Instant) -> Vec<Finding> {
    let provider = (exam.provider).with_timeout(end.duration_since(Instant::now()));
    let all_answered = others.iter().all(|it| it.verdict != Verdict::Unanswered);
    match provider.get_status().await {
        Ok(status) => {
            let cloud = judge(&status.budgets, all_answered, exam.has_members());
            [cloud, pool::judge(&status.pools)].concat()
        }
        Err(error) => vec![Finding::of_failed_call(NAME, &error)],
    }
}

fn judge(budgets: &[BudgetStatus], all_answered: bool, listed: bool) -> Vec<Finding> {
    let verdict = match listed {
        true => Verdict::Warning,
        false => Verdict::Failure(Exit::Failed),
    };
    let findings = Vec::from_iter(
        Trouble::all(budgets)
            // The permissions' own checks tell of a denial, and heed --skip.
            .filter(|trouble| !(trouble.is_denial() && all_answered))
            .map(|trouble| {
                Finding::new(NAME, verdict, &trouble.detail, trouble.fix()).of_scope(&trouble.scope)
            }),
    );
    if !findings.is_empty() {
        findings
    } else if all_answered {
        vec![Finding::ok(NAME, "no action is throttled or failing")]
    } else {
        let detail = "some checks got no answer, but the provider has seen no request fail: \
                      the cloud is slow, or this replica has little of the budget";
        let fix = "give doctor longer, as with --timeout=4m, or ask the replica that \
                   `bulkheadctl status` shows as borrowing";
        vec![Finding::new(NAME, Verdict::Warning, detail, fix)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_ok_only_if_every_check_was_answered_and_nothing_is_throttled_or_failing() {
        let budget = |throttled, last_error: &str, denied| BudgetStatus {
            throttled,
            last_error: last_error.into(),
            denied,
            ..BudgetStatus::default()
        };
        let (calm, throttled) = (budget(false, "", false), budget(true, "", false));
        let (failing, denied) = (budget(false, "500", false), budget(false, "403", true));
        let (ok, warning, failure) = (Exit::Success, Exit::NeedsAttention, Exit::Failed);
        for (budget, all_answered, listed, exit, advice) in [
            (&calm, true, true, ok, ""),
            (&calm, false, false, warning, "--timeout"),
            (&throttled, true, true, warning, "the account's limit"),
            (&throttled, false, false, failure, "the account's limit"),
            (&failing, false, true, warning, "can reach the cloud"),
            (&denied, true, true, ok, ""),
            (&denied, false, false, failure, "credentials"),
        ] {
            let found = judge(std::slice::from_ref(budget), all_answered, listed);
            assert_eq!((found.len(), found[0].exit()), (1, exit), "{found:?}");
            assert!(found[0].fix.contains(advice), "{found:?}");
        }
    }
}
