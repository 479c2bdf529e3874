//! What becomes of each of upstream's flags.

use anyhow::ensure;

use super::Plan;
use crate::commands::migrate::survey::Survey;

enum Fate {
    /// Another part of the plan turns it into values.
    Read,
    /// The controller takes it, with the same meaning.
    Passed,
    Left(&'static str),
}

pub fn carry(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    let opening = if survey.upstream.is_scripted {
        "$"
    } else {
        "$("
    };
    for flag in &survey.arguments.0 {
        let (name, value) = (&flag.name, &flag.value);
        let fate = fate(name);
        ensure!(
            matches!(fate, Fate::Left(_)) || !value.contains(opening),
            "upstream's --{name} takes its value from a Secret, or a variable that only its Pod \
             knows: write the value into {}",
            survey.upstream
        );
        match fate {
            Fate::Read => {}
            Fate::Passed => {
                let last = survey.arguments.value(name).unwrap_or_default();
                plan.add("controller.extraArgs", format!("--{name}={last}"));
            }
            // The value of a flag that is not known may be a secret.
            Fate::Left(why) => plan.leave(format!("--{name}"), why),
        }
    }
    Ok(())
}

fn fate(flag: &str) -> Fate {
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| flag.starts_with(prefix));
    Fate::Left(match flag {
        "cloud-provider"
        | "cloud-config"
        | "controllers"
        | "cluster-cidr"
        | "cluster-name"
        | "configure-cloud-routes"
        | "tags"
        | "resources"
        | "master"
        | "kubeconfig"
        | "leader-elect"
        | "leader-elect-resource-lock"
        | "leader-elect-resource-name"
        | "leader-elect-resource-namespace" => return Fate::Read,
        "node-monitor-period"
        | "node-status-update-frequency"
        | "route-reconciliation-period"
        | "leader-elect-lease-duration"
        | "leader-elect-renew-deadline"
        | "leader-elect-retry-period"
        | "tagging-controller-rate-limit"
        | "tagging-controller-burst-limit" => return Fate::Passed,
        "concurrent-node-syncs"
        | "concurrent-service-syncs"
        | "concurrent-node-status-updates"
        | "kube-api-qps"
        | "kube-api-burst"
        | "tagging-controller-concurrent-node-syncs"
        | "tagging-controller-enable-batching" => {
            "Bulkhead batches and paces its own work, and upstream's limits would slow it"
        }
        "allocate-node-cidrs" | "cidr-allocator-type" => {
            "it does nothing in upstream either: kube-controller-manager gives out pod CIDRs"
        }
        "use-service-account-credentials" => "Bulkhead's controllers share one ServiceAccount",
        "secure-port" | "bind-address" | "cert-dir" | "client-ca-file" => SERVING,
        _ if begins(&[
            "tls-",
            "authentication-",
            "authorization-",
            "requestheader-",
        ]) =>
        {
            SERVING
        }
        "v" | "vmodule" | "alsologtostderr" | "stderrthreshold" => LOGS,
        _ if begins(&["log"]) => LOGS,
        _ => "Bulkhead has nothing like it",
    })
}

const SERVING: &str =
    "Bulkhead serves metrics over plain HTTP, on loopback unless monitoring.expose is set";
const LOGS: &str = "Bulkhead has logs of its own; see logFormat";
