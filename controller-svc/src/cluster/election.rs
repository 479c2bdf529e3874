//! Leader election on a Lease, by client-go's rules, so that it can share one with upstream.

use std::time::Duration;

use bulkhead_decisions::flags::LeaderFlags;
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, error, info, warn};

use super::{
    api::{ApiError, ApiServer, within},
    fence::Fence,
    lease::{self, Observed},
};
use crate::connection::Connection;

const RELEASE_DEADLINE: Duration = Duration::from_secs(2);
const COMPLAINT_GAP: Duration = Duration::from_secs(60);

pub(crate) struct Elector {
    /// Its own connections, so that a renewal never queues behind other requests.
    api: ApiServer,
    flags: LeaderFlags,
    identity: String,
    observed: Option<Observed>,
    /// Whether anybody has led before, as far as this process has seen.
    had_leader: bool,
    complained_at: Option<Instant>,
}

impl Elector {
    pub fn new(api: ApiServer, flags: LeaderFlags) -> Self {
        let host = gethostname::gethostname();
        Self {
            api,
            flags,
            identity: format!("{}_{}", host.display(), uuid::Uuid::new_v4()),
            observed: None,
            had_leader: false,
            complained_at: None,
        }
    }

    /// Ends once the Lease is ours. Without a provider it only keeps the Lease under observation.
    pub async fn acquire(&mut self, api_server: &Connection, provider: &Connection) -> Fence {
        loop {
            api_server.until_up().await;
            let (began, able) = (Instant::now(), provider.is_up());
            match self.attempt(able).await {
                Ok(true) => {
                    info!(identity = self.identity, "acquired the Lease");
                    return Fence::open_until(began + self.flags.renew_deadline);
                }
                Ok(false) => {}
                Err(error) => self.failed(&error),
            }
            let pause = self.flags.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0);
            let expiry = self.observed.as_ref().map(Observed::expiry);
            let expiry = expiry.filter(|expiry| *expiry > began);
            tokio::select! {
                biased;
                () = sleep(pause) => {}
                () = sleep_until(expiry.unwrap_or(began + pause)), if expiry.is_some() => {}
                () = provider.until_up(), if !able => {}
            }
        }
    }

    /// Whether this process made the Lease, for the term that it has just begun.
    pub fn is_first_leader(&mut self) -> bool {
        !std::mem::replace(&mut self.had_leader, true)
    }

    /// Renews the Lease until it is lost, and says how it was.
    pub async fn hold(&mut self, fence: &Fence) -> &'static str {
        let renew = async {
            loop {
                sleep(self.flags.retry_period).await;
                // Others count from when they see the renewal, which is no earlier than this.
                let began = Instant::now();
                match self.renew().await {
                    Ok(true) => fence.extend(began + self.flags.renew_deadline),
                    Ok(false) => break fence.close(),
                    Err(error) => self.failed(&error),
                }
            }
        };
        tokio::select! {
            biased;
            () = fence.closed() => "it could not be renewed in time",
            () = renew => "another process has taken it",
        }
    }

    /// Lets a standby take over at once. Nothing may be written after this.
    pub async fn release(&mut self) {
        let release = async {
            self.read().await?;
            match self
                .observed
                .as_ref()
                .filter(|it| it.is_held_by(&self.identity))
            {
                Some(ours) => self
                    .write(ours.released(Timestamp::now()))
                    .await
                    .map(|()| true),
                None => Ok(false),
            }
        };
        match tokio::time::timeout(RELEASE_DEADLINE, release).await {
            Ok(Ok(true)) => info!("released the Lease"),
            Ok(Ok(false)) => {}
            Ok(Err(_)) | Err(_) => warn!("could not release the Lease; it will expire"),
        }
    }

    /// Usually one request: the Lease is as we left it.
    async fn renew(&mut self) -> Result<bool, ApiError> {
        match self.claim().await {
            Err(error) if error.is(409) || error.is(404) => self.attempt(true).await,
            result => result,
        }
    }

    async fn attempt(&mut self, able: bool) -> Result<bool, ApiError> {
        self.read().await?;
        Ok(able && self.claim().await?)
    }

    /// The write names the version that was observed, so of two claimants only one succeeds.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let observed = self.observed.as_ref();
        if observed.is_some_and(|lease| !lease.is_open_to(&self.identity)) {
            return Ok(false);
        }
        let (identity, now) = (&self.identity, Timestamp::now());
        let mut lease = lease::claimed(observed, identity, self.flags.lease_duration, now);
        lease.metadata.name = Some(self.flags.lease_name.clone());
        self.write(lease).await.map(|()| true)
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        match within(
            self.deadline(),
            self.leases().get_opt(&self.flags.lease_name),
        )
        .await?
        {
            Some(lease) => {
                self.had_leader = true;
                self.observe(lease);
            }
            None => self.observed = None,
        }
        Ok(())
    }

    async fn write(&mut self, lease: Lease) -> Result<(), ApiError> {
        let (leases, params) = (self.leases(), PostParams::default());
        let written = match lease.metadata.resource_version {
            Some(_) => {
                within(
                    self.deadline(),
                    leases.replace(&self.flags.lease_name, &params, &lease),
                )
                .await
            }
            None => within(self.deadline(), leases.create(&params, &lease)).await,
        };
        written.map(|lease| self.observe(lease))
    }

    fn observe(&mut self, lease: Lease) {
        let observed = Observed::new(lease, self.observed.as_ref());
        let holder = observed.holder();
        let news = self.observed.as_ref().map(Observed::holder) != Some(holder);
        if news && !holder.is_empty() && holder != self.identity {
            info!(holder, "standing by: the Lease is held");
        }
        self.observed = Some(observed);
    }

    fn failed(&mut self, error: &ApiError) {
        let cause = error.to_string();
        let quiet = self
            .complained_at
            .is_some_and(|at| at.elapsed() < COMPLAINT_GAP);
        match error {
            ApiError::Unreachable(_) | ApiError::Certificate(_) => self.api.reconnect(),
            ApiError::Refused { code, .. } if matches!(code, 400..=404 | 422) && !quiet => {
                error!(lease = self.flags.lease_name, cause, "cannot use the Lease");
                self.complained_at = Some(Instant::now());
            }
            ApiError::Refused { .. } => {}
        }
        debug!(cause, "an attempt on the Lease failed");
    }

    /// One request that hangs leaves time for another.
    fn deadline(&self) -> Duration {
        self.flags.renew_deadline.mul_f64(0.4)
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.api.client(), &self.flags.lease_namespace)
    }
}
