//! The command line.

mod leader;
mod selection;
mod upstream;

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use bulkhead_client::ProviderArgs;
use bulkhead_service_kit::flags::{CommonArgs, duration, plain_switch};
use clap::{ArgAction, builder::BoolishValueParser};
use http::Uri;

pub use self::leader::LeaderFlags;
use self::{selection::Selection, upstream::UpstreamFlags};
use crate::{
    controllers::{node_labels, node_termination, route, service, tagging},
    model::NodeSelector,
    values::{period, rate},
};

/// Gives joining Nodes their identity and keeps them true to their machines, through provider-svc.
#[derive(clap::Parser, Debug)]
#[command(name = "controller-svc", version, args_override_self = true)]
#[command(next_line_help = true, mut_args = plain_switch, after_help = selection::help())]
pub struct Flags {
    #[command(flatten)]
    pub controllers: Selection,

    /// Treat Nodes that this label selector does not match as foreign
    #[arg(
        long,
        value_name = "SELECTOR",
        default_value = "",
        hide_default_value = true
    )]
    pub node_selector: NodeSelector,

    /// How often the provider is asked about Nodes that are in doubt
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub node_monitor_period: Duration,

    /// How long an instance must stay absent from the cloud before it counts as gone
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub missing_instance_grace: Duration,

    /// How long the API server or provider may be unreachable before that is logged as an error
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub unreachable_grace: Duration,

    /// Write nothing anywhere, take no Lease, and report what would change
    #[arg(long, num_args = 0..=1, require_equals = true, action = ArgAction::Set,
        default_value_t = false, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = "Dry run")]
    pub dry_run: bool,

    /// With --dry-run: look at every Node once, print a report and exit
    #[arg(long, num_args = 0..=1, require_equals = true, action = ArgAction::Set,
        default_value_t = false, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = "Dry run")]
    pub once: bool,

    /// The form of that report [default: table on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    #[arg(help_heading = "Dry run")]
    pub output: Option<ReportFormat>,

    /// The kubeconfig to use, instead of KUBECONFIG or the Pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Kubernetes")]
    pub kubeconfig: Option<PathBuf>,

    /// The API server's URL, overriding the kubeconfig's or the Pod's
    #[arg(long, value_name = "URL", value_parser = server_url)]
    #[arg(help_heading = "Kubernetes")]
    pub master: Option<Uri>,

    /// Each controller's writes a second to the API server; 0 or less for no limit
    #[arg(
        long,
        value_name = "RATE",
        default_value_t = 5000.0,
        allow_negative_numbers = true,
        value_parser = rate
    )]
    #[arg(help_heading = "Kubernetes")]
    pub kube_api_qps: f64,

    /// How many writes may go at once before --kube-api-qps applies
    #[arg(long, value_name = "N", default_value_t = 30)]
    #[arg(help_heading = "Kubernetes")]
    pub kube_api_burst: u32,

    #[command(flatten, next_help_heading = "Provider")]
    pub provider: ProviderArgs,

    #[command(flatten)]
    pub leader: LeaderFlags,

    /// How many Nodes cloud-node works on at once
    #[arg(long, value_name = "N", default_value = "256")]
    #[arg(help_heading = "The cloud-node controller")]
    pub concurrent_node_syncs: NonZeroUsize,

    /// The longest that a changed address takes to reach its Node
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    #[arg(help_heading = "The cloud-node controller")]
    pub node_status_update_frequency: Duration,

    #[command(flatten, next_help_heading = "The route controller")]
    pub route: route::RouteFlags,

    #[command(flatten)]
    pub node_labels: node_labels::NodeLabels,

    #[command(flatten)]
    pub node_termination: node_termination::NodeTerminationFlags,

    #[command(flatten)]
    pub service: service::LoadBalancers,

    #[command(flatten)]
    pub tagging: tagging::TaggingFlags,

    #[command(flatten, next_help_heading = "Logs and metrics")]
    pub common: CommonArgs,

    #[command(flatten)]
    pub upstream: UpstreamFlags,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportFormat {
    Table,
    Json,
}

impl Flags {
    /// Parses and checks a command line that lacks the program's name.
    pub fn from_arguments<'a>(
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> anyhow::Result<Self> {
        let arguments = std::iter::once("controller-svc").chain(arguments);
        let flags = <Self as clap::Parser>::try_parse_from(arguments)?;
        flags.check().map(|()| flags)
    }

    /// `--once` ends when every controller is idle, so nothing may repeat meanwhile.
    pub fn unless_once(&self, period: Duration) -> Duration {
        match self.once {
            true => Duration::from_secs(24 * 3600),
            false => period,
        }
    }

    /// Finds what each flag's own parser cannot.
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.dry_run || !self.once, "--once needs --dry-run");
        anyhow::ensure!(
            self.once || self.output.is_none(),
            "--output needs --dry-run --once"
        );
        self.controllers.check()?;
        self.upstream.check()?;
        self.leader.check()
    }
}

fn server_url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("https" | "http")))
        .ok_or_else(|| "expected https://HOST:PORT".into())
}

#[cfg(any(test, feature = "fixtures"))]
impl Flags {
    pub fn of(arguments: &str) -> anyhow::Result<Self> {
        Self::from_arguments(arguments.split_whitespace())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn booleans_and_repeats_read_as_in_go() {
        let dry_run = |arguments| Flags::of(arguments).unwrap().dry_run;
        assert!(dry_run("--dry-run") && dry_run("--dry-run=True") && dry_run("--dry-run=1"));
        assert!(!dry_run("") && !dry_run("--dry-run --dry-run=false"));
    }

    #[test]
    fn help_puts_each_flag_under_its_subject_and_lists_the_controllers() {
        let help = <Flags as clap::CommandFactory>::command()
            .render_help()
            .to_string();
        for (flag, heading) in [
            ("--controllers <", "Options:"),
            ("--output <", "Dry run:"),
            ("--cluster-cidr <", "The route controller:"),
            ("--tags <", "The tagging controller:"),
            ("--admin-listen <", "Logs and metrics:"),
            (
                "--disable-source-dest-check[=<BOOL>]",
                "The route controller:",
            ),
            ("  node-ipam ", "Controllers:"),
        ] {
            let mut above = help[..help.find(flag).expect(flag)].lines();
            assert_eq!(
                above.rfind(|it| it.starts_with(char::is_uppercase)),
                Some(heading)
            );
        }
        assert!(!help.contains("true, false"), "{help}");
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (arguments, named) in [
            ("--once", "--dry-run"),
            ("--dry-run --output=json", "--once"),
            ("--kube-api-qps=1e-15", "--kube-api-qps"),
            ("--kube-api-qps=NaN", "--kube-api-qps"),
            ("--tagging-controller-rate-limit=1e-15", "at least 0.001"),
            ("--node-monitor-period=0", "--node-monitor-period"),
            ("--node-monitor-period=5", "--node-monitor-period"),
            ("--concurrent-node-syncs=0", "--concurrent-node-syncs"),
            ("--node-selector=a,", "--node-selector"),
            ("--master=localhost:6443", "https://HOST:PORT"),
            ("--kubecofnig=x", "--kubeconfig"),
            ("--cluster-id=x", "provider-svc"),
            (
                "--leader-elect-renew-deadline=15s",
                "--leader-elect-lease-duration",
            ),
            (
                "--leader-elect-retry-period=9s",
                "--leader-elect-renew-deadline",
            ),
            ("--leader-elect-resource-lock=endpoints", "leases"),
            (
                "--leader-elect-resource-name=a/b",
                "--leader-elect-resource-name",
            ),
        ] {
            let error = Flags::of(arguments).unwrap_err().to_string();
            assert!(error.contains(named), "{arguments}: {error}");
        }
    }
}
