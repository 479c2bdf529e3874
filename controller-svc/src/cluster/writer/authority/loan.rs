//! Lets the leader's provider, and no other, use the budget that the standbys' providers lend.

use std::{convert::Infallible, mem, time::Duration};

use bulkhead_proto::v1::{Loan, RenewAuthorityRequest};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Code;

use super::{Authority, ClockReading, SHORTEST_PAUSE};

/// Short, since a provider that cannot be told to stop must be waited out.
const LOAN: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

impl Authority {
    /// `is_first` says that the cluster has had no leader before.
    pub async fn keep_borrowing(&self, mut is_first: bool) -> Infallible {
        let mut reading: Option<ClockReading> = None;
        loop {
            let until = Instant::now() + LOAN;
            let until = self.fence.deadline().map_or(until, |end| end.min(until));
            let mut request = RenewAuthorityRequest::default();
            if let Some(reading) = &reading {
                *self.borrower.lock() = Some((reading.epoch, until));
                request.authority = Some(self.lasting(Some(until), reading));
                (request.borrow, request.first_loan) = (true, mem::take(&mut is_first));
            }
            let answer = match self.provider.renew_authority(request).await {
                Ok(answer) => answer,
                Err(error) if error.code() == Code::Unimplemented => Default::default(),
                Err(_) => {
                    sleep(RETRY).await;
                    continue;
                }
            };
            let loan = answer.loan();
            let asked = reading.replace(self.just_read(answer.clock)).is_some();
            match loan {
                Loan::Granted => sleep(((until - Instant::now()) / 3).max(SHORTEST_PAUSE)).await,
                // Another process has answered, and the one that was asked may have the loan.
                _ if asked => sleep_until(until.max(Instant::now() + SHORTEST_PAUSE)).await,
                _ => {}
            }
            if loan == Loan::Unspecified {
                let epoch = reading.take().map(|reading| reading.epoch);
                while epoch == Some(self.provider.epoch()) {
                    sleep(LOAN).await;
                }
            }
        }
    }
}
