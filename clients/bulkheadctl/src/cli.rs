//! The commands and the global flags.

use std::time::Duration;

use bulkhead_client::ProviderArgs;
use bulkhead_service_kit::flags::duration;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};

use crate::{
    commands::{
        doctor, explain, filter::Filter, get, list, load_balancers, migrate, routes, status,
        terminate,
    },
    output::Format,
};

const EXIT_CODES: &str = "\
Exit codes:
  0  Success
  1  Failed or refused; for get, it is unknown whether the instance exists
  2  A bad flag or a malformed ID
  3  Absent
  4  The provider is unreachable, or a certificate was refused
  5  doctor has warnings or got no answer, explain found the Node or Service blocked, or
     migrate's plan needs a review";

/// Asks Bulkhead's provider about a cluster's instances, routes and load balancers.
#[derive(Debug, Parser)]
#[command(name = "bulkheadctl", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Tables for people, or JSON for scripts
    #[arg(
        long,
        short,
        value_enum,
        default_value_t,
        help_heading = "Global options"
    )]
    pub output: Format,

    /// How long to wait for each answer
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = timeout,
          help_heading = "Global options")]
    pub timeout: Duration,

    /// `timeout`, unless that is its default.
    #[arg(skip)]
    pub given_timeout: Option<Duration>,

    #[command(flatten, next_help_heading = "Global options")]
    pub provider: ProviderArgs,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Find instances by ID, providerID, Node name or IP address
    Get(get::Args),
    /// List the cluster's instances
    List(list::Args),
    /// Print the instances, then each change, until interrupted
    Watch(Filter),
    /// List the cluster's route tables
    Routes(routes::Args),
    /// List the cluster's load balancers, and tell which have lost their Service
    LoadBalancers(load_balancers::Args),
    /// Show the budgets, the inventory's age and the busiest clients
    Status(status::Args),
    /// Terminate an opted-in instance that never became a Node
    Terminate(terminate::Args),
    /// Tell what each controller would do with a Node or a Service, and what blocks it
    Explain(explain::Args),
    /// Check the connection, the cluster's tag, the route tables, each permission, Node and Service
    Doctor(doctor::Args),
    /// Plan the switch from the upstream controller: Helm values, a dry run and the steps
    Migrate(migrate::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    /// Makes every top-level flag global, and lets a variable stand in for each provider flag.
    pub fn definition() -> clap::Command {
        Self::command().mut_args(|arg| {
            let id = arg.get_id().as_str().to_uppercase();
            if id.starts_with("PROVIDER_") {
                arg.global(true).env(format!("BULKHEAD_{id}"))
            } else {
                arg.global(true)
            }
        })
    }

    /// Exits with usage if they are wrong.
    pub fn from_arguments() -> Self {
        let matches = Self::definition().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|e| e.exit());
        let is_given = matches.value_source("timeout") != Some(ValueSource::DefaultValue);
        cli.given_timeout = is_given.then_some(cli.timeout);
        cli
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(duration(text)?).filter(|timeout| !timeout.is_zero());
    timeout.ok_or_else(|| "it must be longer than 0".to_owned())
}
