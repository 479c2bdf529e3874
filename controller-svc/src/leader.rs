//! Leader election on a Lease, by client-go's rules, so that it can share one with upstream.

mod lease;

use std::time::Duration;

use bulkhead_service_kit::flags::duration;
use clap::{ArgAction, builder::BoolishValueParser};
use http::{Method, StatusCode};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, error, info, warn};

use self::lease::Observed;
use crate::{
    api_server::{ApiError, ApiServer, JSON, json_bytes},
    connection::Connection,
    flags::period,
    gateway::Fence,
};

const RELEASE_DEADLINE: Duration = Duration::from_secs(2);
const COMPLAINT_GAP: Duration = Duration::from_secs(60);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Leader election")]
pub(crate) struct LeaderFlags {
    /// Act only while holding the Lease
    #[arg(long = "leader-elect", num_args = 0..=1, require_equals = true, action = ArgAction::Set,
        default_value_t = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub elect: bool,

    /// The Lease's name
    #[arg(long = "leader-elect-resource-name", value_name = "NAME", default_value = "cloud-controller-manager", value_parser = object_name)]
    lease_name: String,

    /// The Lease's namespace
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
    lease_namespace: String,

    /// The kind of lock
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND", default_value = "leases", value_parser = ["leases"])]
    lock_kind: String,

    /// How long a standby waits for a Lease that has stopped changing
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = period)]
    lease_duration: Duration,

    /// How long a leader goes on writing without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = period)]
    renew_deadline: Duration,

    /// The time between attempts to take or renew the Lease
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = period)]
    retry_period: Duration,

    /// How long a leader keeps the Lease without a provider
    #[arg(long = "leader-elect-provider-grace", value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub provider_grace: Duration,
}

impl LeaderFlags {
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.lease_duration > self.renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        );
        anyhow::ensure!(
            self.renew_deadline > self.retry_period.mul_f64(1.2),
            "--leader-elect-renew-deadline must be over 1.2 times --leader-elect-retry-period"
        );
        Ok(())
    }
}

fn object_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    match text.starts_with(char::is_alphanumeric) && text.chars().all(allowed) {
        true => Ok(text.to_owned()),
        false => Err("expected lower-case letters, digits, - and ."),
    }
}

pub(crate) struct Elector {
    /// Its own connections, so that a renewal never queues behind other requests.
    api: ApiServer,
    flags: LeaderFlags,
    identity: String,
    observed: Option<Observed>,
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
                () = sleep(pause) => {}
                () = sleep_until(expiry.unwrap_or(began + pause)), if expiry.is_some() => {}
                () = provider.until_up(), if !able => {}
            }
        }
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
            Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => {
                self.attempt(true).await
            }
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
        match self.api.get(&self.path(), self.deadline()).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => self.observed = None,
            answer => self.observe(&answer?)?,
        }
        Ok(())
    }

    async fn write(&mut self, lease: Lease) -> Result<(), ApiError> {
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, self.path()),
            None => (Method::POST, self.collection()),
        };
        let body = json_bytes(&json!(lease));
        let answer = self.api.send(method, &path, JSON, body, self.deadline());
        self.observe(&answer.await?)
    }

    fn observe(&mut self, answer: &[u8]) -> Result<(), ApiError> {
        let lease = serde_json::from_slice(answer);
        let lease = lease.map_err(|error| ApiError::Unreachable(error.to_string()))?;
        let observed = Observed::new(lease, self.observed.as_ref());
        let holder = observed.holder();
        let news = self.observed.as_ref().map(Observed::holder) != Some(holder);
        if news && !holder.is_empty() && holder != self.identity {
            info!(holder, "standing by: the Lease is held");
        }
        self.observed = Some(observed);
        Ok(())
    }

    fn failed(&mut self, error: &ApiError) {
        let cause = error.to_string();
        let quiet = self
            .complained_at
            .is_some_and(|at| at.elapsed() < COMPLAINT_GAP);
        match error {
            ApiError::Unreachable(_) | ApiError::Certificate(_) => self.api.reconnect(),
            ApiError::Refused { code, .. } if matches!(code, 400..=404 | 422) && !quiet => {
                error!(lease = self.path(), cause, "cannot use the Lease");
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

    fn collection(&self) -> String {
        let namespace = &self.flags.lease_namespace;
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.flags.lease_name)
    }
}
