//! What a write passes besides the buckets: its permit and its last look.

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::authority::{Permit, Terms};

/// By default: a burst of 2, then 1 a second.
const WRITE: Action = Action::write("Write", 4.0, 2.0);

/// When each request left, in whole seconds.
struct Wire {
    began: Instant,
    sent: Mutex<Vec<u64>>,
}

impl Wire {
    fn new() -> Self {
        Self {
            began: Instant::now(),
            sent: Mutex::default(),
        }
    }

    async fn send(&self) -> Result<(), CloudError> {
        self.sent.lock().push(self.began.elapsed().as_secs());
        Ok(())
    }
}

fn ticket_for(terms: &Terms, seconds: &[u64]) -> Ticket {
    let permit = |seconds: &u64| terms.permit_for(&terms.authority(&seconds.to_string(), *seconds));
    let permits = seconds.iter().map(|seconds| permit(seconds).unwrap());
    (Budget::for_tests().ticket(Caller::background())).permitted_by(permits.collect())
}

fn kind(outcome: Result<(), CloudError>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind)
}

#[tokio::test(start_paused = true)]
async fn no_write_leaves_without_a_permit_or_after_its_deadline() {
    let (terms, wire) = (Terms::new(), Wire::new());
    let refusal = ticket_for(&terms, &[]).send(WRITE, || wire.send()).await;
    assert_eq!(refusal.unwrap_err().code, "NoPermit");

    let ticket = ticket_for(&terms, &[3]);
    let outcomes = join_all((0..6).map(|_| ticket.send(WRITE, || wire.send()))).await;
    assert_eq!(*wire.sent.lock(), [0, 0, 1, 2]);
    assert_eq!(kind(outcomes[4].clone()), Some(ErrorKind::Withheld));
    assert_eq!(wire.began.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_sent_and_the_error_owns_up_to_the_first_attempt() {
    let (terms, wire) = (Terms::new(), Wire::new());
    let fail = || async {
        sleep(Duration::from_millis(950)).await;
        wire.send().await?;
        Err(CloudError::new(ErrorKind::Unavailable, "Lost", ""))
    };
    let outcome = ticket_for(&terms, &[1]).send(WRITE, fail).await;
    assert_eq!(
        (kind(outcome), wire.sent.lock().len()),
        (Some(ErrorKind::Abandoned), 1)
    );

    let left = CancellationToken::new();
    let ticket = ticket_for(&terms, &[]).permitted_by(vec![Permit::until(left.clone())]);
    let leave_and_fail = || {
        left.cancel();
        fail()
    };
    assert_eq!(
        ticket.send(WRITE, leave_and_fail).await.unwrap_err().code,
        "Lost"
    );
    assert_eq!(wire.sent.lock().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_still_waits_for_credentials_is_dropped_and_made_again_for_the_others() {
    let (terms, wire) = (Terms::new(), Wire::new());
    let slow = || async {
        sleep(secs(2)).await;
        wire.send().await
    };
    assert_eq!(ticket_for(&terms, &[1, 60]).send(WRITE, slow).await, Ok(()));
    let alone = ticket_for(&terms, &[1]).send(WRITE, slow).await;
    assert_eq!(kind(alone), Some(ErrorKind::Abandoned));
    assert_eq!(*wire.sent.lock(), [4]);
}

/// Ends at a fixed time, and notes how old each look was allowed to be.
struct SlowLook(Instant, Arc<Mutex<Vec<u64>>>);

#[async_trait]
impl LastLook for SlowLook {
    async fn confirm(&self, max_age: Duration) -> Result<(), CloudError> {
        self.1.lock().push(max_age.as_secs());
        tokio::time::sleep_until(self.0).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_look_follows_the_wait_and_a_slow_one_saves_up_no_larger_burst() {
    let (terms, wire, looks) = (Terms::new(), Wire::new(), Arc::default());
    let look = SlowLook(wire.began + secs(10), Arc::clone(&looks));
    let ticket = ticket_for(&terms, &[60]).with_last_look(look);
    join_all((0..4).map(|_| ticket.send(WRITE, || wire.send()))).await;
    assert_eq!(*wire.sent.lock(), [10, 10, 11, 12]);
    assert_eq!(*looks.lock(), [3, 3, 0, 0]);
}
