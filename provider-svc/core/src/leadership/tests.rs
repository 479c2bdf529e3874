use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tokio::{task::JoinSet, time::sleep};

use super::*;
use crate::budget::{Action, BudgetSettings, Caller};

/// The cluster's share is a burst of 36, and 9 a second. Each of three replicas keeps 2 and 0.5.
const READ: Action = Action::read("Read", 144.0, 36.0);
const SHARE: (f64, f64) = (36.0, 9.0);
const OWN: (f64, f64) = (2.0, 0.5);
const BORROWING: (f64, f64) = (32.0, 8.0);

struct Replica {
    terms: Terms,
    budget: Arc<Budget>,
    client: JoinSet<()>,
}

impl Replica {
    fn one_of(replicas: u32) -> Self {
        let settings = BudgetSettings {
            replicas,
            ..BudgetSettings::default()
        };
        Self {
            terms: Terms::new(),
            budget: Budget::new(settings, &[READ], &mut Registry::default()),
            client: JoinSet::new(),
        }
    }

    fn request(&self, term: &str, seconds: u64) -> RenewAuthorityRequest {
        RenewAuthorityRequest {
            authority: Some(self.terms.authority(term, seconds)),
            borrow: true,
            ..Default::default()
        }
    }

    fn answer(&self, request: &RenewAuthorityRequest) -> Loan {
        renew(&self.terms, &self.budget, request).unwrap().loan()
    }

    fn end(&self, term: &str) {
        let mut request = self.request(term, 0);
        request.end = true;
        self.answer(&request);
    }

    /// Its burst, its rate and its tokens.
    fn bucket(&self) -> ((f64, f64), f64) {
        let status = self.budget.status_of(READ);
        (
            (status.burst, status.rate),
            (status.tokens * 1e6).round() / 1e6,
        )
    }

    /// Spends every token as it comes, or stops doing so.
    fn toggle_client(&mut self, sent: &Arc<Mutex<Vec<Instant>>>) {
        if !self.client.is_empty() {
            self.client = JoinSet::new();
            return;
        }
        let (ticket, sent) = (self.budget.ticket(Caller::background()), sent.clone());
        self.client.spawn(async move {
            let note = || async {
                sent.lock().push(Instant::now());
                Ok(())
            };
            while ticket.send(READ, note).await.is_ok() {}
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_loan_begins_empty_and_ends_with_its_own_authority() {
    let replica = Replica::one_of(3);
    assert_eq!(replica.bucket(), (OWN, 2.0));
    replica
        .terms
        .permit_for(&replica.terms.authority("a", 600))
        .unwrap();
    assert_eq!(replica.answer(&replica.request("a", 3)), Loan::Granted);
    assert_eq!(replica.bucket(), (BORROWING, 2.0));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(replica.bucket(), (BORROWING, 18.0));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(replica.bucket(), (OWN, 2.0));
    assert!(!replica.budget.is_borrowing());

    replica.answer(&replica.request("a", 600));
    sleep(LONGEST_LOAN).await;
    // Nothing looked at the bucket as the loan lapsed.
    replica.answer(&replica.request("a", 3));
    assert_eq!(replica.bucket(), (BORROWING, 2.0));
}

#[tokio::test(start_paused = true)]
async fn only_the_first_loan_brings_its_burst_and_an_ended_term_borrows_no_more() {
    let replica = Replica::one_of(3);
    let first = |term| RenewAuthorityRequest {
        first_loan: true,
        ..replica.request(term, 3)
    };
    replica.answer(&first("a"));
    assert_eq!(replica.bucket(), (BORROWING, 32.0));
    replica.end("another");
    assert!(replica.budget.is_borrowing());
    replica.end("a");
    assert_eq!(replica.answer(&first("a")), Loan::Offered);
    assert_eq!(replica.bucket(), (OWN, 2.0));
    replica.answer(&first("b"));
    assert_eq!(replica.bucket(), (BORROWING, 2.0));
}

#[tokio::test(start_paused = true)]
async fn a_request_for_another_process_or_of_a_lone_replica_borrows_nothing() {
    let (replica, lone) = (Replica::one_of(3), Replica::one_of(1));
    assert_eq!(replica.answer(&lone.request("a", 3)), Loan::Offered);
    assert_eq!(lone.answer(&lone.request("a", 3)), Loan::Unspecified);
    assert_eq!((replica.bucket().0, lone.bucket().0), (OWN, SHARE));
}

#[derive(Clone, Debug)]
enum Step {
    /// Without renewals, the leader is as good as frozen.
    Wait(Duration),
    Renew,
    /// Every request so far arrives once more, at every replica.
    Replay,
    /// The next leader is beside this replica. The last one ends its term, or is waited out.
    Failover(usize, bool),
    Restart(usize),
    ToggleClient(usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..2500u64).prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        6 => Just(Step::Renew),
        1 => Just(Step::Replay),
        2 => (0..3usize, any::<bool>()).prop_map(|(to, clean)| Step::Failover(to, clean)),
        1 => (0..3usize).prop_map(Step::Restart),
        4 => (0..3usize).prop_map(Step::ToggleClient),
    ]
}

/// When each request was sent, and when a replica restarted.
async fn play(steps: Vec<Step>) -> (Vec<Instant>, Vec<Instant>) {
    let mut replicas = [3; 3].map(Replica::one_of);
    let (sent, mut restarts, mut requests) = (Arc::default(), Vec::new(), Vec::new());
    let (mut term, mut leader) = (0, 0);
    for step in steps {
        match step {
            Step::Wait(period) => sleep(period).await,
            Step::Renew => {
                let mut request = replicas[leader].request(&term.to_string(), 3);
                request.first_loan = term == 0 && requests.is_empty();
                assert_eq!(replicas[leader].answer(&request), Loan::Granted);
                requests.push(request);
            }
            Step::Replay => {
                for replica in &replicas {
                    for request in &requests {
                        replica.answer(request);
                    }
                }
            }
            Step::Failover(to, clean) => {
                match clean {
                    true => replicas[leader].end(&term.to_string()),
                    false => sleep(Duration::from_secs(3)).await,
                }
                (term, leader) = (term + 1, to);
            }
            Step::Restart(number) => {
                replicas[number] = Replica::one_of(3);
                restarts.push(Instant::now());
            }
            Step::ToggleClient(number) => replicas[number].toggle_client(&sent),
        }
    }
    let sent = sent.lock().clone();
    (sent, restarts)
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn in_every_stretch_of_time_all_replicas_together_keep_to_the_share(steps in vec(step(), 1..120)) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let (sent, restarts) = runtime.block_on(play(steps));
        // One bucket of the whole share. A restart fills only that replica's own part.
        let mut events = Vec::from_iter(restarts.into_iter().map(|at| (at, OWN.0)));
        events.extend(sent.into_iter().map(|at| (at, -1.0)));
        events.sort_by_key(|(at, _)| *at);
        let (mut tokens, mut last) = (SHARE.0, None);
        for (at, change) in events {
            let elapsed = at - last.replace(at).unwrap_or(at);
            if !elapsed.is_zero() {
                tokens = SHARE.0.min(tokens + SHARE.1 * elapsed.as_secs_f64());
            }
            tokens += change;
            prop_assert!(tokens > -1e-6, "{tokens} tokens");
        }
    }
}
