//! The budget with lenders that misbehave. The real one's tests are in its own crate.

use async_trait::async_trait;

use super::*;

type Answer = fn(&Ask) -> Result<f64, String>;

/// Answers each ask after `delay`.
struct Scripted {
    delay: Duration,
    answer: Answer,
}

#[async_trait]
impl Lender for Scripted {
    fn address(&self) -> String {
        "nowhere".into()
    }

    async fn connect(&mut self) -> Result<(), String> {
        Ok(())
    }

    async fn lend(&mut self, request: &LoanRequest) -> Result<LoanReply, String> {
        sleep(self.delay).await;
        let grant = |ask: &Ask| Ok((ask.bucket.clone(), (self.answer)(ask)?));
        Ok(LoanReply {
            granted: request
                .asks
                .iter()
                .map(grant)
                .collect::<Result<_, String>>()?,
            clusters: vec![request.shares],
            ..LoanReply::default()
        })
    }
}

fn pooled(delay: Duration, answer: Answer) -> Arc<Budget> {
    let (budget, name) = (Budget::for_tests(), || Some("pool".into()));
    let lender = Scripted { delay, answer };
    tokio::spawn(budget.clone().draw_on_pool(lender, name, "cluster".into()));
    budget
}

fn generous() -> Arc<Budget> {
    pooled(Duration::ZERO, |ask| Ok(ask.tokens))
}

async fn send_times(budget: &Arc<Budget>) -> Vec<Duration> {
    let began = Instant::now();
    let sent = hammer(budget, None, Duration::from_millis(10_100)).await;
    sent.into_iter().map(|at| at - began).collect()
}

#[tokio::test(start_paused = true)]
async fn a_slow_failing_or_senseless_lender_changes_no_requests_time() {
    let alone = send_times(&Budget::for_tests()).await;
    let lenders: [(u64, Answer, &str); 6] = [
        (1001, |ask| Ok(ask.tokens), "no answer within 1s"),
        (86_400_000, |ask| Ok(ask.tokens), "no answer within 1s"),
        (0, |_| Err("full".into()), "full"),
        (0, |ask| Ok(ask.tokens + 1.0), "the answer makes no sense"),
        (0, |_| Ok(-1.0), "the answer makes no sense"),
        (0, |_| Ok(f64::NAN), "the answer makes no sense"),
    ];
    for (delay, answer, error) in lenders {
        let budget = pooled(Duration::from_millis(delay), answer);
        let watch = async {
            sleep(secs(10)).await;
            budget.pool_status().unwrap()
        };
        let (times, status) = tokio::join!(send_times(&budget), watch);
        // Timers round up to a millisecond.
        let is_same = |(a, b): (&Duration, &Duration)| a.abs_diff(*b) <= Duration::from_millis(1);
        assert_eq!(times.len(), alone.len(), "{error}");
        assert!(times.iter().zip(&alone).all(is_same), "{error}: {times:?}");
        assert_eq!((status.answering, &*status.error), (false, error));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lender_that_grants_everything_is_asked_for_no_more_than_the_pool() {
    let (own, pool) = (25 + 50, 50 + 101);
    let sent = send_times(&generous()).await.len();
    assert!((own + pool - 3..=own + pool).contains(&sent), "{sent}");
}

#[tokio::test(start_paused = true)]
async fn requests_that_hold_their_tokens_borrow_no_more_than_the_own_bucket_holds() {
    let budget = generous();
    let (ticket, mut held) = (budget.ticket(Caller::background()), Vec::new());
    while let Ok(tokens) = timeout(secs(5), ticket.take(READ, 1)).await {
        held.push(tokens.unwrap());
    }
    assert_eq!((held.len(), budget.status_of(READ).borrowed), (25, 0.0));
}

#[tokio::test(start_paused = true)]
async fn what_a_batch_was_cut_short_of_is_borrowed_for_the_next() {
    for (budget, next_batch) in [(Budget::for_tests(), 0), (generous(), 15)] {
        let ticket = budget.ticket(Caller::background());
        assert_eq!(ticket.tokens_at_hand(READ, 40), 25);
        ticket.take(READ, 25).await.unwrap().spend();
        sleep(Duration::from_millis(100)).await;
        assert_eq!(ticket.tokens_at_hand(READ, 15), next_batch);
    }
}

#[tokio::test(start_paused = true)]
async fn tokens_that_come_after_their_life_are_void() {
    let budget = Budget::for_tests();
    let (ticket, gate) = (budget.ticket(Caller::background()), budget.gate(READ));
    let void_at = Instant::now() + TOKEN_LIFE;
    sleep(secs(2)).await;
    ticket.take(READ, 25).await.unwrap().spend();
    gate.pour(10.0, void_at);
    assert_eq!(gate.status().tokens, 0.0);
}
