mod pool;
mod trouble;
mod writes;

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::error::{CloudError, ErrorKind};

/// By default: a burst of 25, then 5 a second.
const READ: Action = Action::read("Read", 100.0, 20.0);
const OTHER: Action = Action::read("Other", 100.0, 20.0);

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Sends without pause for `period`, and returns when each attempt was made.
async fn hammer(budget: &Arc<Budget>, error: Option<ErrorKind>, period: Duration) -> Vec<Instant> {
    let attempts = Mutex::new(Vec::new());
    let ticket = budget.ticket(Caller::background());
    let worker = || async {
        loop {
            let _ = (ticket.send(READ, || async {
                attempts.lock().push(Instant::now());
                error.map_or(Ok(()), |kind| Err(CloudError::new(kind, "Code", "text")))
            }))
            .await;
        }
    };
    let _ = timeout(period, join_all((0..20).map(|_| worker()))).await;
    attempts.into_inner()
}

#[tokio::test(start_paused = true)]
async fn the_burst_goes_at_once_and_the_rest_at_the_rate() {
    let sent = hammer(&Budget::for_tests(), None, Duration::from_millis(10_100)).await;
    assert_eq!(sent.iter().filter(|at| **at == sent[0]).count(), 25);
    assert_eq!(sent.len(), 25 + 50);
}

#[tokio::test(start_paused = true)]
async fn throttling_shrinks_one_action_and_it_recovers() {
    let budget = Budget::for_tests();
    let sent = hammer(&budget, Some(ErrorKind::Throttled), secs(20)).await;
    assert!((10..=25).contains(&sent.len()), "{} attempts", sent.len());
    assert!(budget.status_of(READ).rate < 1.0);

    let began = Instant::now();
    let ticket = budget.ticket(Caller::background());
    ticket.take(OTHER, 25).await.unwrap().spend();
    assert_eq!(began.elapsed(), Duration::ZERO);

    sleep(secs(30)).await;
    assert_eq!(budget.status_of(READ).rate, 5.0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_probed_at_most_ten_seconds_apart() {
    let budget = Budget::for_tests();
    let sent = hammer(&budget, Some(ErrorKind::Unavailable), secs(120)).await;
    assert!(sent.len() < 50, "{} attempts", sent.len());
    assert!(sent.windows(2).all(|pair| pair[1] - pair[0] <= secs(10)));
    assert!(sent[sent.len() - 1].elapsed() <= secs(10));
    assert!(budget.status_of(READ).breaker_open);

    assert!(hammer(&budget, None, secs(10)).await.len() > 25);
    assert!(!budget.status_of(READ).breaker_open);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_request_times_out_and_only_faults_are_retried() {
    let ticket = Budget::for_tests().ticket(Caller::background());
    let attempts = Mutex::new(0);
    let hang = || async {
        *attempts.lock() += 1;
        std::future::pending::<Result<(), _>>().await
    };
    assert_eq!(ticket.send(READ, hang).await.unwrap_err().code, "Timeout");
    assert_eq!(*attempts.lock(), 4);

    let reject = || async {
        *attempts.lock() += 1;
        Err::<(), _>(CloudError::new(ErrorKind::Rejected, "No", "no"))
    };
    assert_eq!(ticket.send(READ, reject).await.unwrap_err().code, "No");
    assert_eq!(*attempts.lock(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_request_dropped_while_waiting_is_never_sent() {
    let budget = Budget::for_tests();
    let ticket = budget.ticket(Caller::background());
    ticket.take(READ, 25).await.unwrap().spend();
    let sent = Mutex::new(false);
    let send = ticket.send(READ, || async {
        *sent.lock() = true;
        Ok(())
    });
    assert!(timeout(Duration::from_millis(50), send).await.is_err());
    sleep(secs(5)).await;
    assert!(!*sent.lock());
    assert_eq!(budget.status_of(READ).waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn the_file_turns_the_budget_down_and_a_bad_one_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("budget");
    let budget = Budget::for_tests();
    let file = BudgetFile {
        path: path.clone(),
        base: BudgetSettings::default(),
        actions: &[READ, OTHER],
    };
    std::fs::write(&path, "read-share = 0.1\nRaed = 0.1").unwrap();
    let error = format!("{:#}", file.read().unwrap_err());
    assert!(error.contains("line 2") && error.contains("Read, Other"));
    tokio::spawn(file.follow(budget.clone()));

    let rates = || [READ, OTHER].map(|action| budget.status_of(action).configured_rate);
    let good = "\u{feff}# incident\r\nRead-Share = 5%\r\nother: \"1/10\" # busy\r\n";
    for (text, expected) in [
        (good, [1.0, 2.0]),
        ("read-share", [1.0, 2.0]),
        ("", [5.0, 5.0]),
    ] {
        std::fs::write(&path, text).unwrap();
        sleep(secs(2)).await;
        assert_eq!(rates(), expected, "{text:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_never_sent_does_not_close_the_breaker() {
    let budget = Budget::for_tests();
    hammer(&budget, Some(ErrorKind::Unavailable), secs(5)).await;
    assert!(
        !hammer(&budget, Some(ErrorKind::Overloaded), secs(20))
            .await
            .is_empty()
    );
    assert!(budget.status_of(READ).breaker_open);
}

#[tokio::test(start_paused = true)]
async fn an_action_pays_its_category_and_account_and_throttling_shrinks_them_all() {
    const ACCOUNT: Action = Action::read("Account", 40.0, 10.0).of("v2");
    const READS: Action = Action::read("Reads", 24.0, 8.0).of("v2");
    const SAME_NAME: Action = READ.of("v2").within(&[READS, ACCOUNT]);
    const SIBLING: Action = OTHER.of("v2").within(&[READS, ACCOUNT]);
    const UNRELATED: Action = Action::read("Third", 100.0, 20.0)
        .of("v2")
        .within(&[ACCOUNT]);
    let actions = [READ, SAME_NAME, SIBLING, UNRELATED];
    let mut settings = BudgetSettings::default();
    (settings.set_cloud_limit(&actions, "V2.reads", (16.0, 4.0))).unwrap();
    let budget = Budget::new(settings, &actions, &mut Registry::default());
    let labels = Vec::from_iter(budget.status().into_iter().map(|status| status.action));
    assert_eq!(
        labels,
        [
            "Read",
            "v2.Account",
            "v2.Other",
            "v2.Read",
            "v2.Reads",
            "v2.Third"
        ]
    );

    // The category has a burst of 4 and gains 1 a second; the account has 10 and 2.5.
    let (ticket, began) = (budget.ticket(Caller::background()), Instant::now());
    let send = async |action, times| {
        for _ in 0..times {
            ticket.send(action, || async { Ok(()) }).await.unwrap();
        }
        began.elapsed().as_millis() / 100
    };
    assert_eq!(
        send(SAME_NAME, 4).await + send(UNRELATED, 6).await + send(READ, 25).await,
        0
    );
    assert_eq!(send(UNRELATED, 1).await, 4);
    assert_eq!(send(SIBLING, 1).await, 10);

    ticket.prepay(SAME_NAME).await.unwrap();
    let throttle = || async { Err::<(), _>(CloudError::new(ErrorKind::Throttled, "Slow", "")) };
    ticket.send(SAME_NAME, throttle).await.unwrap_err();
    let rates = [SAME_NAME, READS, ACCOUNT, SIBLING, READ].map(|one| budget.status_of(one).rate);
    assert_eq!(rates, [2.5, 0.5, 1.25, 5.0, 5.0]);
}

#[tokio::test(start_paused = true)]
async fn the_most_extreme_numbers_still_make_a_bucket() {
    let extremes = [f64::MIN_POSITIVE, 1e-15, 1.0, f64::MAX];
    for (share, limit) in extremes[..3]
        .iter()
        .flat_map(|share| extremes.map(|it| (*share, it)))
    {
        let settings = BudgetSettings {
            read_share: share,
            replicas: u32::MAX,
            cloud_limits: [(READ.label(), (limit, limit))].into(),
            ..BudgetSettings::default()
        };
        let budget = Budget::new(settings, &[], &mut Registry::default());
        let sent = hammer(&budget, Some(ErrorKind::Unavailable), secs(2)).await;
        let status = budget.status_of(READ);
        assert!(!sent.is_empty(), "{share} of {limit}");
        assert!(status.tokens.is_finite() && status.rate > 0.0, "{status:?}");
    }
}
