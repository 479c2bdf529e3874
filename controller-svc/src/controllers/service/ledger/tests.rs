use super::*;

const PERIOD: Duration = Duration::from_secs(360);

fn spec(uid: &str, ranges: &str) -> LoadBalancerSpec {
    LoadBalancerSpec {
        uid: uid.into(),
        source_ranges: vec![ranges.into()],
        ..LoadBalancerSpec::default()
    }
}

fn batch(sequence: u64, is_check: bool) -> Batch {
    Batch {
        sequence,
        is_check,
        is_background: false,
        open: BTreeSet::new(),
    }
}

fn sync(ledger: &mut Ledger, sequence: u64) -> Batch {
    let mut batch = batch(sequence, false);
    ledger.take_due(&mut batch, |_| true);
    batch
}

fn answer(ledger: &mut Ledger, batch: &mut Batch, state: State) -> bool {
    let result = SyncLoadBalancersResponse {
        uid: "a".into(),
        state: state.into(),
        ..SyncLoadBalancersResponse::default()
    };
    batch.open.remove("a");
    ledger.take_in(batch, &result)
}

fn keeping_one() -> Ledger {
    let mut ledger = Ledger::default();
    assert!(ledger.keep(&"a".into(), &spec("a", "1"), &[]));
    ledger
}

#[test]
fn only_the_latest_call_that_ends_early_makes_its_services_due_again() {
    let mut ledger = keeping_one();
    let first = sync(&mut ledger, 1);
    assert!(!ledger.keep(&"a".into(), &spec("a", "1"), &[]) && !ledger.has_due());
    ledger.make_all_due();
    let second = sync(&mut ledger, 2);
    ledger.end(&first);
    assert!(!ledger.has_due());
    ledger.end(&second);
    assert!(ledger.has_due());
}

#[test]
fn a_withdrawn_service_is_never_named_again() {
    let mut ledger = keeping_one();
    let open = sync(&mut ledger, 1);
    ledger.make_all_due();
    ledger.withdraw(&"a".into(), Some("deleting"));
    ledger.end(&open);
    assert!(!ledger.make_all_due());
}

#[test]
fn the_result_for_an_earlier_spec_says_nothing_of_the_present_one() {
    let mut ledger = keeping_one();
    let mut first = sync(&mut ledger, 1);
    ledger.keep(&"a".into(), &spec("a", "2"), &[]);
    let mut second = sync(&mut ledger, 2);
    assert!(!answer(&mut ledger, &mut first, State::Ready));
    assert_eq!(ledger.healths().next().unwrap().state, Some("pending"));
    assert!(answer(&mut ledger, &mut second, State::Failed));
    assert_eq!(ledger.healths().next().unwrap().stuck, Some("Cloud"));
    assert!(ledger.kept("a").unwrap().retry_at.is_some());
}

#[test]
fn a_spec_that_returns_before_its_successor_was_kept_has_its_label_keys() {
    let (mut ledger, keys) = (Ledger::default(), ["edge".to_owned()]);
    ledger.keep(&"a".into(), &spec("a", "1"), &keys);
    ledger.entry(&"a".into()).planned = Some((spec("a", "2"), LoadBalancerPlan::default()));
    ledger.drop_unused_label_keys();
    ledger.keep(&"a".into(), &spec("a", "1"), &keys);
    assert_eq!(ledger.label_keys, keys.into());
}

#[test]
fn large_specs_are_spread_over_calls() {
    let mut ledger = keeping_one();
    for uid in ["b", "c"] {
        ledger.keep(&uid.into(), &spec(uid, &"x".repeat(300 << 10)), &[]);
    }
    let sizes = [1, 2].map(|sequence| sync(&mut ledger, sequence).open.len());
    assert_eq!((sizes, ledger.has_due()), ([2, 1], false));
}

#[tokio::test(start_paused = true)]
async fn a_check_that_keeps_giving_way_goes_as_an_ordinary_sync() {
    let mut ledger = keeping_one();
    let mut first = sync(&mut ledger, 1);
    answer(&mut ledger, &mut first, State::Ready);
    let mut check = |sequence, state| {
        let mut check = batch(sequence, true);
        let taken = ledger.take_unchecked(&mut check, PERIOD, |_| true).len();
        answer(&mut ledger, &mut check, state);
        (taken, check.is_background)
    };
    assert_eq!(check(2, State::Superseded).0, 0);
    tokio::time::advance(PERIOD).await;
    for sequence in 3..8 {
        assert_eq!(check(sequence, State::Superseded), (1, true));
    }
    tokio::time::advance(PERIOD / 3).await;
    assert_eq!(check(8, State::Ready), (1, false));
    assert_eq!(check(9, State::Ready).0, 0);
}
