//! Flags that are accepted, though they do nothing here, so that upstream's arguments work unchanged.

use clap::{Arg, ArgAction, ArgMatches, Command};
use tracing::{info, warn};

use super::{Selection, selection::NO_LOAD_BALANCERS};

/// Upstream's, but the provider's business.
const MOVED_TO_PROVIDER: &[&str] = &["cloud-config", "cloud-provider"];

/// Never upstream's, so here they are a mistake.
const PROVIDER_ONLY: &[&str] = &["cloud-endpoint", "cluster-id", "listen", "vpc-id"];

const IGNORED_SWITCHES: &[&str] = &[
    "allocate-node-cidrs",
    "allow-untagged-cloud",
    "alsologtostderr",
    "authentication-skip-lookup",
    "authentication-tolerate-lookup-failure",
    "contention-profiling",
    "disable-http2-serving",
    "enable-leader-migration",
    "log-text-split-stream",
    "logtostderr",
    "permit-address-sharing",
    "permit-port-sharing",
    "profiling",
    "use-service-account-credentials",
    "webhook-disable-http2-serving",
];

const IGNORED_VALUES: &[&str] = &[
    "allow-metric-labels",
    "authentication-kubeconfig",
    "authentication-token-webhook-cache-ttl",
    "authorization-always-allow-paths",
    "authorization-kubeconfig",
    "authorization-webhook-cache-authorized-ttl",
    "authorization-webhook-cache-unauthorized-ttl",
    "bind-address",
    "cert-dir",
    "cidr-allocator-type",
    "client-ca-file",
    "concurrent-node-status-updates",
    "concurrent-service-syncs",
    "controller-start-interval",
    "external-cloud-volume-plugin",
    "feature-gates",
    "http2-max-streams-per-connection",
    "kube-api-content-type",
    "leader-migration-config",
    "log-flush-frequency",
    "log-text-info-buffer-size",
    "logging-format",
    "min-resync-period",
    "node-sync-period",
    "requestheader-allowed-names",
    "requestheader-client-ca-file",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-username-headers",
    "secure-port",
    "stderrthreshold",
    "tls-cert-file",
    "tls-cipher-suites",
    "tls-curve-preferences",
    "tls-min-version",
    "tls-private-key-file",
    "tls-sni-cert-key",
    "vmodule",
    "webhook-bind-address",
    "webhook-cert-dir",
    "webhook-secure-port",
    "webhook-tls-cert-file",
    "webhook-tls-cipher-suites",
    "webhook-tls-curve-preferences",
    "webhook-tls-min-version",
    "webhook-tls-private-key-file",
    "webhook-tls-sni-cert-key",
    "webhooks",
];

/// The names of those that were given.
#[derive(Debug)]
pub struct UpstreamFlags(Vec<&'static str>);

impl UpstreamFlags {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        match self.among(&[PROVIDER_ONLY]) {
            None => Ok(()),
            Some(flags) => {
                anyhow::bail!("pass {flags} to provider-svc: the controller knows no cloud")
            }
        }
    }

    pub fn log_notices(&self, controllers: &Selection) {
        if let Some(flags) = self.among(&[MOVED_TO_PROVIDER]) {
            warn!(
                flags,
                "these flags belong to the provider and do nothing here: pass them to provider-svc"
            );
        }
        if let Some(flags) = self.among(&[IGNORED_SWITCHES, IGNORED_VALUES]) {
            info!(flags, "ignoring flags that have no meaning here");
        }
        if !self.0.is_empty() && controllers.implies_load_balancers() {
            info!("{NO_LOAD_BALANCERS}");
        }
    }

    fn among(&self, lists: &[&[&str]]) -> Option<String> {
        let given = self.0.iter();
        let listed = given.filter(|name| lists.iter().any(|list| list.contains(name)));
        let flags: Vec<_> = listed.map(|name| format!("--{name}")).collect();
        (!flags.is_empty()).then(|| flags.join(" "))
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    let lists = [
        MOVED_TO_PROVIDER,
        PROVIDER_ONLY,
        IGNORED_SWITCHES,
        IGNORED_VALUES,
    ];
    lists.into_iter().flatten().copied()
}

impl clap::Args for UpstreamFlags {
    fn augment_args(command: Command) -> Command {
        command.args(names().map(|name| {
            let flag = Arg::new(name)
                .long(name)
                .hide(true)
                .action(ArgAction::Append);
            match IGNORED_SWITCHES.contains(&name) {
                true => flag
                    .num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("true"),
                false => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for UpstreamFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            names().filter(|name| matches.contains_id(name)).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
