//! The rules of a Lease. It expires by our own clock, so clocks need not agree.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use tokio::time::Instant;

pub(super) struct Observed {
    lease: Lease,
    /// When its record was last seen to change.
    changed_at: Instant,
}

impl Observed {
    pub fn new(lease: Lease, before: Option<&Self>) -> Self {
        let same = before.filter(|before| before.lease.spec == lease.spec);
        let changed_at = same.map_or_else(Instant::now, |same| same.changed_at);
        Self { lease, changed_at }
    }

    /// Empty if it has been released.
    pub fn holder(&self) -> &str {
        let spec = self.lease.spec.as_ref();
        let holder = spec.and_then(|spec| spec.holder_identity.as_deref());
        holder.unwrap_or_default()
    }

    /// By the duration that the holder wrote, whatever ours is.
    pub fn expiry(&self) -> Instant {
        let spec = self.lease.spec.as_ref();
        let seconds = spec.and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        self.changed_at + Duration::from_secs(seconds.unwrap_or_default())
    }

    pub fn is_held_by(&self, identity: &str) -> bool {
        self.holder() == identity
    }

    pub fn is_open_to(&self, identity: &str) -> bool {
        self.holder().is_empty() || self.is_held_by(identity) || Instant::now() >= self.expiry()
    }

    pub fn released(&self, now: Timestamp) -> Lease {
        let mut lease = self.lease.clone();
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(String::new());
        spec.lease_duration_seconds = Some(1);
        spec.renew_time = Some(MicroTime(now));
        lease
    }
}

/// The Lease as `identity` takes or renews it.
pub(super) fn claimed(
    observed: Option<&Observed>,
    identity: &str,
    duration: Duration,
    now: Timestamp,
) -> Lease {
    let mut lease = observed.map(|it| it.lease.clone()).unwrap_or_default();
    let spec: &mut LeaseSpec = lease.spec.get_or_insert_default();
    if !observed.is_some_and(|observed| observed.is_held_by(identity)) {
        let transitions = spec.lease_transitions.unwrap_or_default();
        spec.lease_transitions = Some(transitions.saturating_add(observed.is_some().into()));
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
    }
    spec.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
    spec.renew_time = Some(MicroTime(now));
    lease
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    fn claim(before: Option<&Observed>, identity: &str, second: i64) -> Observed {
        let now = Timestamp::from_second(second).unwrap();
        Observed::new(claimed(before, identity, DURATION, now), before)
    }

    #[tokio::test(start_paused = true)]
    async fn it_expires_a_duration_after_its_last_change_whatever_the_holders_clock_says() {
        let first = claim(None, "a", 0);
        assert!(first.is_open_to("a") && !first.is_open_to("b"));
        advance(DURATION * 2 / 3).await;
        let renewed = claim(Some(&first), "a", 1);
        advance(DURATION * 2 / 3).await;
        let unchanged = Observed::new(renewed.lease.clone(), Some(&renewed));
        assert!(!unchanged.is_open_to("b"));
        advance(DURATION / 3).await;
        assert!(unchanged.is_open_to("b"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_released_lease_is_open_at_once_and_only_new_holders_are_transitions() {
        let renewed = claim(Some(&claim(None, "a", 0)), "a", 1);
        let released = Observed::new(renewed.released(Timestamp::now()), Some(&renewed));
        assert!(released.is_open_to("b"));
        let transitions = |it: Observed| it.lease.spec.unwrap().lease_transitions;
        assert_eq!(transitions(claim(Some(&released), "b", 2)), Some(1));
        assert_eq!(transitions(renewed), Some(0));
    }
}
