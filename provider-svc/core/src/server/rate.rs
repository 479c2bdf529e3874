//! Rate limits: one for each client, under one cap for the listener.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{
    DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock,
};
use tonic::Status;

use super::status::refusal;

/// The listener's cap, in client limits.
const LISTENER_CAP: u32 = 5;
/// How much of that cap busy clients may use together. The rest is kept for quiet ones.
const BUSY_CAP: u32 = 4;
/// A client is quiet while it stays under this part of its limit.
const QUIET_DIVISOR: u32 = 10;

pub(super) struct RateLimits {
    rate: NonZeroU32,
    burst: NonZeroU32,
    per_client: DefaultKeyedRateLimiter<Arc<str>>,
    quiet: DefaultKeyedRateLimiter<Arc<str>>,
    busy: DefaultDirectRateLimiter,
    listener: DefaultDirectRateLimiter,
}

impl RateLimits {
    pub fn new(rate: NonZeroU32, burst: NonZeroU32) -> Self {
        let quota = |scale: fn(u32) -> u32| {
            let scaled = |n: NonZeroU32| NonZeroU32::new(scale(n.get())).unwrap_or(NonZeroU32::MIN);
            Quota::per_second(scaled(rate)).allow_burst(scaled(burst))
        };
        Self {
            rate,
            burst,
            per_client: RateLimiter::keyed(quota(|n| n)),
            quiet: RateLimiter::keyed(quota(|n| n / QUIET_DIVISOR)),
            busy: RateLimiter::direct(quota(|n| n.saturating_mul(BUSY_CAP))),
            listener: RateLimiter::direct(quota(|n| n.saturating_mul(LISTENER_CAP))),
        }
    }

    /// The client's own limit comes first, so that what it refuses takes nothing from the others.
    pub fn check(&self, principal: &Arc<str>) -> Result<(), Status> {
        let Self { rate, burst, .. } = self;
        if let Err(early) = self.per_client.check_key(principal) {
            return Err(refusal(
                format!("the limit for one client is {rate} calls a second, {burst} at once"),
                early.wait_time_from(self.per_client.clock().now()),
            ));
        }
        let quiet = self.quiet.check_key(principal).is_ok();
        if (quiet || self.busy.check().is_ok()) && self.listener.check().is_ok() {
            return Ok(());
        }
        let cap = rate.get().saturating_mul(LISTENER_CAP);
        let limit = format!("the limit for all clients of this listener is {cap} calls a second");
        Err(refusal(limit, Duration::ZERO))
    }

    /// Drops the state of clients whose allowance is full again.
    pub fn forget_idle_clients(&self) {
        for limiter in [&self.per_client, &self.quiet] {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}
