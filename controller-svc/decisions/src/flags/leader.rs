//! The settings of leader election.

use std::time::Duration;

use bulkhead_service_kit::flags::duration;
use clap::{ArgAction, builder::BoolishValueParser};

use crate::values::period;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Leader election")]
pub struct LeaderFlags {
    /// Act only while holding the Lease
    #[arg(long = "leader-elect", num_args = 0..=1, require_equals = true, action = ArgAction::Set,
        default_value_t = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub elect: bool,

    /// The Lease's name
    #[arg(long = "leader-elect-resource-name", value_name = "NAME", default_value = "cloud-controller-manager", value_parser = object_name)]
    pub lease_name: String,

    /// The Lease's namespace
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
    pub lease_namespace: String,

    /// The kind of lock
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND", default_value = "leases", value_parser = ["leases"])]
    lock_kind: String,

    /// How long a standby waits for a Lease that has stopped changing
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = period)]
    pub lease_duration: Duration,

    /// How long a leader goes on writing without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub renew_deadline: Duration,

    /// The time between attempts to take or renew the Lease
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = period)]
    pub retry_period: Duration,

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
