use tokio::time::sleep;

use super::*;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Terms {
    /// An authority that runs from now.
    pub fn authority(&self, term: &str, seconds: u64) -> Authority {
        Authority {
            term: term.to_owned(),
            since: self.renew(&RenewAuthorityRequest::default()).unwrap(),
            valid_for: secs(seconds).try_into().ok(),
        }
    }

    pub fn permit_for(&self, authority: &Authority) -> Result<Permit, Error> {
        self.permit(Some(authority), CancellationToken::new())
    }
}

#[tokio::test(start_paused = true)]
async fn a_term_runs_to_the_latest_deadline_given_counted_from_its_reading() {
    let (terms, began) = (Terms::new(), Instant::now());
    let (held_up, shorter) = (terms.authority("a", 10), terms.authority("a", 1));
    sleep(secs(4)).await;
    let permit = terms.permit_for(&held_up).unwrap();
    assert!(terms.permit_for(&shorter).is_ok());
    let renew = async {
        sleep(secs(5)).await;
        let request = RenewAuthorityRequest {
            authority: Some(terms.authority("a", 3)),
            ..Default::default()
        };
        terms.renew(&request).unwrap();
        terms.permit_for(&terms.authority("other", 60)).unwrap();
    };
    tokio::join!(permit.lapsed(), renew);
    assert_eq!(began.elapsed(), secs(12));
    let refusal = terms.permit_for(&held_up).unwrap_err();
    assert_eq!(refusal.code(), Code::Aborted);

    let permit = terms.permit_for(&terms.authority("a", 1 << 62)).unwrap();
    permit.lapsed().await;
    assert_eq!(began.elapsed(), secs(12) + LONGEST_VALIDITY);
}

#[tokio::test(start_paused = true)]
async fn only_a_reading_that_this_provider_gave_counts() {
    let terms = Terms::new();
    let good = terms.authority("a", 10);
    let theirs = Terms::new().authority("a", 10).since;
    for since in [theirs, String::new(), format!("{}1", terms.prefix)] {
        let authority = Authority {
            since,
            ..good.clone()
        };
        let refusal = terms.permit_for(&authority).unwrap_err();
        assert_eq!(refusal.code(), Code::Aborted);
        let renewal = RenewAuthorityRequest {
            authority: Some(authority),
            ..Default::default()
        };
        assert_eq!(terms.renew(&renewal), Ok(good.since.clone()));
    }
    assert!(terms.table.lock().by_name.is_empty());
    for term in ["", &"x".repeat(129)] {
        let refusal = terms.permit_for(&terms.authority(term, 1)).unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ended_term_stays_ended_even_once_the_table_has_forgotten_it() {
    let terms = Terms::new();
    let late = terms.authority("ended", 1000);
    let running = terms.permit_for(&late).unwrap();
    terms.end("ended").unwrap();
    assert!(running.lapsed().await.message.contains("ended"));
    drop(running);
    sleep(secs(1)).await;
    assert!(terms.permit_for(&terms.authority("ended", 1000)).is_err());

    let add = |number: usize| terms.permit_for(&terms.authority(&number.to_string(), 10));
    let mut in_use = Vec::from_iter((0..MAX_TERMS).map(|number| add(number).unwrap()));
    assert!(!terms.table.lock().by_name.contains_key("ended"));
    assert_eq!(add(MAX_TERMS).unwrap_err().code(), Code::ResourceExhausted);
    in_use.pop();
    assert_eq!(terms.permit_for(&late).unwrap_err().code(), Code::Aborted);
    assert!(add(MAX_TERMS).is_ok());
    assert_eq!(terms.table.lock().by_name.len(), MAX_TERMS);
}
