//! What the status says of a cloud in trouble, and how long a hurried ticket waits for one.

use std::future::pending;

use super::*;

async fn answer(ticket: &Ticket, action: Action, kind: Option<ErrorKind>) -> Option<CloudError> {
    let outcome = kind.map_or(Ok(()), |kind| Err(CloudError::new(kind, "Code", "text")));
    let sent = ticket.send(action, || async { outcome.clone() });
    sent.await.err()
}

#[tokio::test(start_paused = true)]
async fn an_action_is_throttled_until_a_quiet_minute_has_passed() {
    let budget = Budget::for_tests();
    tokio::spawn(budget.clone().notice_recoveries());
    let ticket = budget.ticket(Caller::background());
    answer(&ticket, READ, Some(ErrorKind::Throttled)).await;
    assert_eq!(budget.status_of(READ).last_error, "Code: text");
    assert!(!budget.status_of(OTHER).throttled);

    // A throttling cloud still answers some requests.
    answer(&ticket, READ, None).await;
    sleep(secs(55)).await;
    assert!(budget.status_of(READ).throttled);
    sleep(secs(11)).await;
    assert!(!budget.status_of(READ).throttled);
}

#[tokio::test(start_paused = true)]
async fn the_last_error_stands_until_an_answer_or_for_a_minute() {
    let budget = Budget::for_tests();
    let ticket = budget.ticket(Caller::background());
    let said = || {
        let status = budget.status_of(READ);
        (!status.last_error.is_empty(), status.denied)
    };
    answer(&ticket, READ, Some(ErrorKind::Denied)).await;
    assert_eq!(said(), (true, true));
    answer(&ticket, READ, Some(ErrorKind::Rejected)).await;
    assert_eq!(said(), (false, false));
    answer(&ticket, READ, Some(ErrorKind::Unavailable)).await;
    assert_eq!(said(), (true, false));
    sleep(secs(61)).await;
    assert_eq!(said(), (false, false));
}

#[tokio::test(start_paused = true)]
async fn a_hurried_ticket_gives_each_send_half_of_the_time_left_and_says_what_held_it_up() {
    let (budget, began) = (Budget::for_tests(), Instant::now());
    let ticket = budget.ticket(Caller::background());
    let ticket = ticket.hurried(Some(began + secs(8)));
    let hung = ticket.send(READ, pending::<Result<(), _>>).await;
    assert_eq!(hung.unwrap_err().code, "Timeout");
    assert_eq!(began.elapsed(), secs(4));

    // One token, and the next in 40 s.
    let scarce = |name| Action::read(name, 4.0, 0.1);
    let throttled = answer(&ticket, scarce("A"), Some(ErrorKind::Throttled)).await;
    assert_eq!(throttled.unwrap().kind, ErrorKind::Throttled);
    assert_eq!(began.elapsed(), secs(6));

    assert_eq!(answer(&ticket, scarce("B"), None).await, None);
    let starved = answer(&ticket, scarce("B"), None).await;
    assert_eq!(starved.unwrap().code, "NoBudget");
    assert_eq!(began.elapsed(), secs(7));
    assert_eq!(budget.status_of(scarce("B")).waiting, 0);
}
