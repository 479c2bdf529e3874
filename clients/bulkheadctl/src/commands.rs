//! A module for each command.

pub mod doctor;
pub mod explain;
pub mod filter;
pub mod get;
pub mod list;
pub mod load_balancers;
pub mod migrate;
pub mod routes;
pub mod status;
pub mod terminate;
pub mod watch;

use std::time::Duration;

use anyhow::Context;
use bulkhead_proto::{NamingRules, v1::GetIdentityResponse};
use bulkhead_service_kit::flags::duration;

/// How old an answer may be.
#[derive(Debug, clap::Args)]
pub struct Freshness {
    /// Read the cloud again unless it was read this recently; 0 always does
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_age: Option<Duration>,

    /// If the cloud cannot be read, take the last answer, however old
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1,
          require_equals = true, default_value = "false", default_missing_value = "true")]
    allow_stale: bool,
}

impl Freshness {
    fn max_age<T: TryFrom<Duration>>(&self) -> Option<T> {
        self.max_age?.try_into().ok()
    }
}

/// Which columns a table of instances has.
#[derive(Debug, clap::Args)]
pub struct Columns {
    /// Also show the architecture, image, subnet, security groups and scaling group
    #[arg(long)]
    wide: bool,
}

fn naming(identity: &GetIdentityResponse) -> anyhow::Result<NamingRules> {
    NamingRules::new(&identity.naming.clone().unwrap_or_default())
        .context("the provider's naming rules are not understood")
}
