//! The command line.

use std::{fmt, net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use bulkhead_provider_core::{
    budget::{Action, BudgetFile, BudgetSettings, parse_cloud_limit, parse_share},
    server::{InboundLimits, ListenAddress, TlsAccess},
};
use bulkhead_service_kit::{
    flags::{CommonArgs, duration, listen_address, plain_switch},
    tls::{ServerTls, TlsFiles},
};
use clap::{ArgAction, Args, Parser};

use crate::{clouds::CloudArgs, pool::PoolArgs};

/// Serves a cloud's instances and routes over gRPC, within a budget.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
#[command(next_line_help = true, mut_args = plain_switch)]
pub struct Flags {
    /// unix:PATH (all calls) or a loopback HOST:PORT (reads only); repeatable
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "unix:/run/bulkhead/provider.sock"
    )]
    pub listen: Vec<ListenAddress>,

    /// Permissions of the Unix socket, in octal. Whoever can open it can write to the cloud
    #[arg(long, value_name = "MODE", default_value = "0660", value_parser = file_mode)]
    pub socket_mode: u32,

    /// How often the cluster's instances are listed while there are callers
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = refresh_interval)]
    pub refresh_interval: Duration,

    /// Calls a second that one client may make
    #[arg(long, value_name = "N", default_value = "2000", value_parser = count)]
    client_rate: NonZeroU32,

    /// Calls that one client may make at once
    #[arg(long, value_name = "N", default_value = "10000", value_parser = count)]
    client_burst: NonZeroU32,

    /// Connections that one listener serves at once
    #[arg(long, value_name = "N", default_value = "1024", value_parser = count)]
    max_connections: NonZeroU32,

    /// Memory for the connections, requests and unread replies of all clients, in MiB
    #[arg(long, value_name = "MIB", default_value = "144", value_parser = clap::value_parser!(u16).range(16..))]
    memory_for_clients: u16,

    /// Print the settings in effect, secrets hidden, and exit without calling anything
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1,
          require_equals = true, default_value = "false", default_missing_value = "true")]
    pub check_config: bool,

    #[command(flatten, next_help_heading = "Cloud")]
    pub cloud: CloudArgs,

    #[command(flatten, next_help_heading = "Budget")]
    pub budget: BudgetArgs,

    #[command(flatten, next_help_heading = "Budget")]
    pub pool: PoolArgs,

    #[command(flatten, next_help_heading = "Mutual TLS")]
    pub tls: TlsArgs,

    #[command(flatten, next_help_heading = "Logs and metrics")]
    pub common: CommonArgs,
}

#[derive(Debug, Args)]
pub struct BudgetArgs {
    /// The part of the cloud's bucket for each read action to use, such as 0.25 or 1/30
    #[arg(long, value_name = "SHARE", default_value = "0.25", value_parser = parse_share)]
    read_share: f64,

    /// The same, for each write action
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = parse_share)]
    write_share: f64,

    /// How many replicas divide those shares between them
    #[arg(long, value_name = "N", default_value = "1")]
    replicas: NonZeroU32,

    /// What a replica keeps of its part; it lends the rest to the one that serves the leader
    #[arg(long, value_name = "SHARE", env = "BULKHEAD_OWN_PART", default_value = "1/6",
          value_parser = parse_share)]
    own_part: f64,

    /// The account's bucket for an action, where it is not the documented one; repeatable
    #[arg(long, value_name = "ACTION=SIZE/RATE", value_parser = parse_cloud_limit)]
    cloud_limit: Vec<(String, (f64, f64))>,

    /// A file of shares that overrides the flags, and is read again while running
    #[arg(long, value_name = "PATH")]
    budget_file: Option<PathBuf>,

    /// The part of each bucket that the account's clusters share, on top of their own shares
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = parse_share,
          requires = "budget_store")]
    pool_share: f64,
}

#[derive(Debug, Args)]
pub struct TlsArgs {
    /// Where to serve clients that have a certificate
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address,
          requires_all = ["tls_cert", "tls_key", "tls_client_ca"])]
    tls_listen: Option<SocketAddr>,

    /// The provider's certificate chain, in PEM. This and the next two are reloaded on change
    #[arg(long, value_name = "PATH", requires = "tls_listen")]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "PATH", requires = "tls_listen")]
    tls_key: Option<PathBuf>,

    /// The authorities that sign clients' certificates, in PEM
    #[arg(long, value_name = "PATH", requires = "tls_listen")]
    tls_client_ca: Option<PathBuf>,

    /// A certificate identity that may read and write; repeatable
    #[arg(long, value_name = "IDENTITY", requires = "tls_listen")]
    writer: Vec<String>,

    /// A certificate identity that may read, or * for every certificate of the CA; repeatable
    #[arg(long, value_name = "IDENTITY", requires = "tls_listen")]
    reader: Vec<String>,
}

impl Flags {
    pub fn inbound_limits(&self) -> InboundLimits {
        InboundLimits {
            rate: self.client_rate,
            burst: self.client_burst,
            connections: self.max_connections,
            memory: usize::from(self.memory_for_clients) << 20,
        }
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for address in &self.listen {
            writeln!(out, "listen: {address}")?;
        }
        writeln!(out, "socket mode: {:04o}", self.socket_mode)?;
        if let Some(address) = self.tls.tls_listen {
            let TlsArgs { writer, reader, .. } = &self.tls;
            writeln!(
                out,
                "mutual TLS: {address}, writers {writer:?}, readers {reader:?}"
            )?;
        }
        writeln!(out, "refresh interval: {:?}", self.refresh_interval)?;
        let InboundLimits {
            rate,
            burst,
            connections,
            ..
        } = self.inbound_limits();
        writeln!(out, "client limit: {rate} calls a second, {burst} at once")?;
        writeln!(out, "memory for clients: {} MiB", self.memory_for_clients)?;
        write!(out, "connections: {connections} a listener")
    }
}

impl BudgetArgs {
    /// The settings in effect now, and the file that may change them later.
    pub fn load(
        &self,
        actions: &'static [Action],
    ) -> anyhow::Result<(BudgetSettings, Option<BudgetFile>)> {
        let mut base = BudgetSettings {
            read_share: self.read_share,
            write_share: self.write_share,
            pool_share: self.pool_share,
            replicas: self.replicas.get(),
            own_part: self.own_part,
            ..BudgetSettings::default()
        };
        for (action, limit) in &self.cloud_limit {
            (base.set_cloud_limit(actions, action, *limit)).context("--cloud-limit")?;
        }
        let Some(path) = self.budget_file.clone() else {
            return Ok((base, None));
        };
        let file = BudgetFile {
            path,
            base,
            actions,
        };
        Ok((file.read()?, Some(file)))
    }
}

impl TlsArgs {
    pub fn load(&self) -> anyhow::Result<Option<(SocketAddr, ServerTls, TlsAccess)>> {
        let files = (
            self.tls_cert.clone(),
            self.tls_key.clone(),
            self.tls_client_ca.clone(),
        );
        let (Some(address), (Some(cert), Some(key), Some(ca))) = (self.tls_listen, files) else {
            return Ok(None);
        };
        ensure!(
            !self.writer.is_empty() || !self.reader.is_empty(),
            "--tls-listen would admit nobody; name certificate identities with --reader or --writer"
        );
        ensure!(
            !self.writer.iter().any(|writer| writer == "*"),
            "--writer does not take *; name each identity that may write"
        );
        let access = TlsAccess {
            writers: self.writer.clone(),
            readers: self.reader.clone(),
        };
        let tls = ServerTls::load(TlsFiles { cert, key, ca }).context("--tls-listen")?;
        Ok(Some((address, tls, access)))
    }
}

fn file_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8)
        .ok()
        .filter(|mode| *mode <= 0o777);
    mode.ok_or("give an octal mode, such as 0660")
}

fn refresh_interval(text: &str) -> Result<Duration, String> {
    let sensible = Duration::from_millis(100)..=Duration::from_secs(86_400);
    let interval = Some(duration(text)?).filter(|interval| sensible.contains(interval));
    interval.ok_or_else(|| "give a duration from 100ms to 24h".to_owned())
}

fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    let count = text
        .parse()
        .ok()
        .filter(|n: &NonZeroU32| n.get() <= 100_000_000);
    count.ok_or("give a whole number from 1 to 100000000")
}
