//! What a leader's renewal does: it extends or ends the term, and the loan of budget with it.

use std::time::Duration;

use bulkhead_proto::v1::{Loan, RenewAuthorityRequest, RenewAuthorityResponse};
use tokio::time::Instant;

use crate::{authority::Terms, budget::Budget, error::Error};

/// Bounds the harm of a caller that asks for too much, and then dies.
const LONGEST_LOAN: Duration = Duration::from_secs(60);

pub(crate) fn renew(
    terms: &Terms,
    budget: &Budget,
    request: &RenewAuthorityRequest,
) -> Result<RenewAuthorityResponse, Error> {
    let clock = terms.renew(request)?;
    let mut loan = match budget.lends() {
        true => Loan::Offered,
        false => Loan::Unspecified,
    };
    if let (Some(authority), Loan::Offered) = (&request.authority, loan) {
        if request.end {
            budget.end_loan(&authority.term);
        } else if request.borrow
            && let Some(deadline) = terms.deadline_of(authority)
        {
            let until = deadline.min(Instant::now() + LONGEST_LOAN);
            budget.borrow(&authority.term, until, request.first_loan);
            loan = Loan::Granted;
        }
    }
    let loan = loan.into();
    Ok(RenewAuthorityResponse { clock, loan })
}

#[cfg(test)]
mod tests;
