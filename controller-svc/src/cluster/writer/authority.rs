//! Tells the provider for how long this process is sure to lead, so that it sends nothing later.

mod loan;
mod replicas;

use std::{collections::BTreeMap, convert::Infallible, sync::atomic::AtomicU64, time::Duration};

use bulkhead_client::{Client, Error};
use bulkhead_proto::v1::{self, RenewAuthorityRequest};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Code;

use crate::cluster::fence::Fence;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const END_DEADLINE: Duration = Duration::from_secs(1);

/// The right to write, for one spell of leadership.
pub(crate) struct Authority {
    pub(super) fence: Fence,
    term: String,
    provider: Client,
    /// By the client's epoch, which stands for one provider process.
    calls: Mutex<BTreeMap<u64, Calls>>,
    /// The provider that may be using the standbys' budget, by epoch, and until when.
    borrower: Mutex<Option<(u64, Instant)>>,
    /// The epoch in use, and from when on no other can be writing.
    connected: Mutex<Option<(u64, Instant)>>,
    /// Of the latest sync or deletion of load balancers.
    pub(super) sequence: AtomicU64,
}

#[derive(Default)]
struct Calls {
    /// How many calls have not been seen to end.
    unfinished: usize,
    /// The latest deadline that the provider was given.
    until: Option<Instant>,
}

/// A reading of a provider's clock.
struct ClockReading {
    clock: String,
    came_at: Instant,
    epoch: u64,
}

impl Authority {
    pub fn new(fence: Fence, provider: Client) -> Self {
        let term = format!("{:032x}", fastrand::u128(..));
        Self {
            fence,
            term,
            provider,
            calls: Mutex::default(),
            borrower: Mutex::default(),
            connected: Mutex::default(),
            sequence: AtomicU64::new(0),
        }
    }

    /// Makes a call that writes, and renews its authority for as long as it lasts.
    pub(super) async fn lend<T, F>(
        &self,
        call: impl FnOnce(Client, Option<v1::Authority>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let provider = self.provider.clone();
        // Without an election there is no successor, and an old provider can be told nothing.
        let reading = match self.fence.deadline() {
            None => return call(provider, None).await,
            Some(_) => match self.renew(None).await {
                Err(error) if error.code() == Code::Unimplemented => {
                    return call(provider, None).await;
                }
                reading => reading?,
            },
        };
        self.calls
            .lock()
            .entry(reading.epoch)
            .or_default()
            .unfinished += 1;
        let result = tokio::select! {
            biased;
            result = call(provider, Some(self.counted_from(&reading))) => result,
            never = self.keep_renewing(&reading) => match never {},
        };
        if matches!(result, Ok(_) | Err(Error::Provider(_))) {
            (self.calls.lock().entry(reading.epoch))
                .and_modify(|calls| calls.unfinished = calls.unfinished.saturating_sub(1));
        }
        result
    }

    /// Closes the fence, and says whether no provider can still be writing for this term. If one
    /// can, the Lease must be left to expire. By then none has the standbys' budget.
    pub async fn end(&self) -> bool {
        self.fence.close();
        let mut unfinished = std::mem::take(&mut *self.calls.lock());
        unfinished.retain(|_, calls| calls.unfinished > 0 && calls.until > Some(Instant::now()));
        let mut borrower = self.borrower.lock().take();
        if !unfinished.is_empty() || borrower.is_some_and(|(_, until)| until > Instant::now()) {
            let authority = v1::Authority {
                term: self.term.clone(),
                ..Default::default()
            };
            let request = RenewAuthorityRequest {
                authority: Some(authority),
                end: true,
                ..Default::default()
            };
            let provider = self.provider.with_timeout(END_DEADLINE);
            if provider.renew_authority(request).await.is_ok() {
                unfinished.remove(&provider.epoch());
                borrower.take_if(|(epoch, _)| *epoch == provider.epoch());
            }
        }
        if let Some((_, until)) = borrower {
            sleep_until(until).await;
        }
        unfinished.is_empty()
    }

    async fn keep_renewing(&self, reading: &ClockReading) -> Infallible {
        loop {
            let left = self
                .fence
                .deadline()
                .map(|until| until.duration_since(Instant::now()));
            sleep((left.unwrap_or_default() / 3).max(SHORTEST_PAUSE)).await;
            // If it fails, the authority runs out and the call says so.
            let _ = self.renew(Some(self.counted_from(reading))).await;
        }
    }

    async fn renew(&self, authority: Option<v1::Authority>) -> Result<ClockReading, Error> {
        let request = RenewAuthorityRequest {
            authority,
            ..Default::default()
        };
        let clock = self.provider.renew_authority(request).await?.clock;
        Ok(self.just_read(clock))
    }

    fn just_read(&self, clock: String) -> ClockReading {
        ClockReading {
            clock,
            came_at: Instant::now(),
            epoch: self.provider.epoch(),
        }
    }

    fn counted_from(&self, reading: &ClockReading) -> v1::Authority {
        let until = self.fence.deadline();
        self.calls.lock().entry(reading.epoch).or_default().until = until;
        self.lasting(until, reading)
    }

    /// The provider read its clock before the reading came, so its deadline is never past ours.
    fn lasting(&self, until: Option<Instant>, reading: &ClockReading) -> v1::Authority {
        let valid_for = until.map(|until| until.duration_since(reading.came_at));
        v1::Authority {
            term: self.term.clone(),
            since: reading.clock.clone(),
            valid_for: valid_for.and_then(|left| left.try_into().ok()),
        }
    }

    /// For calls that only ask what a write would do.
    pub(super) fn provider_for_dry_runs(&self) -> Client {
        self.provider.clone()
    }
}
