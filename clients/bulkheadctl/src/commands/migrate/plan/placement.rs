//! Which Nodes the Pods run on, and how they reach the API server.

use anyhow::{Context, ensure};
use http::Uri;
use serde_json::Value;

use super::{Plan, STOPPED};
use crate::{
    commands::migrate::{mounts::Mounted, survey::Survey, text, upstream::Kind},
    output::items,
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const ROLES: [&str; 2] = [CONTROL_PLANE, "node-role.kubernetes.io/master"];
/// The chart's default.
const API_PORT: u64 = 6443;

pub fn carry(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    let on_control_plane = nodes(survey, plan);
    tolerations(survey, on_control_plane, plan);
    if survey.upstream.is_from_kops() {
        // For the socket's folder, where containerd has SELinux on.
        plan.set("seLinuxOptions.type", "spc_t");
    }
    kubeconfig(survey, plan)?;
    api_server(survey, on_control_plane, plan)
}

/// Bulkhead runs where upstream does, since those instances have the role. Tells whether that is
/// the control plane.
fn nodes(survey: &Survey, plan: &mut Plan) -> bool {
    let upstream = &survey.upstream;
    let selector = upstream.pod["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten();
    let affinity = &upstream.pod["affinity"]["nodeAffinity"];
    let required = &affinity["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = items(required, "nodeSelectorTerms");
    let rules = Vec::from_iter(terms.flat_map(|term| items(term, "matchExpressions")));
    let wants_role = |rule: &&Value| {
        ROLES.contains(&text(&rule["key"])) && matches!(text(&rule["operator"]), "Exists" | "In")
    };
    let on_control_plane = survey.any_node_has("labels", CONTROL_PLANE)
        && (upstream.kind == Kind::StaticPod
            || selector
                .clone()
                .any(|(key, _)| ROLES.contains(&key.as_str()))
            || rules.iter().any(wants_role));

    for (key, value) in selector {
        if key != STOPPED && !(on_control_plane && ROLES.contains(&key.as_str())) {
            plan.at("nodeSelector")[key] = value.clone();
        }
    }
    let is_kept = match on_control_plane {
        true => rules.iter().all(wants_role),
        false => rules.is_empty() && upstream.kind != Kind::StaticPod,
    };
    if !is_kept {
        plan.leave(
            "Upstream's choice of Nodes",
            "the chart takes only a nodeSelector. Give one if just some Nodes have the cloud's permissions",
        );
    }
    if !on_control_plane {
        plan.set("controlPlaneOnly", false);
    } else if upstream.is_from_kops()
        || survey.any_node_has("annotations", "cluster.x-k8s.io/machine")
    {
        // These replace control-plane machines unattended.
        plan.set("kind", "DaemonSet");
    }
    on_control_plane
}

/// Those that the chart lacks. It has its own for the states of a Node.
fn tolerations(survey: &Survey, on_control_plane: bool, plan: &mut Plan) {
    for toleration in items(&survey.upstream.pod, "tolerations") {
        let key = text(&toleration["key"]);
        if key.starts_with("node.kubernetes.io/")
            || key == "node.cloudprovider.kubernetes.io/uninitialized"
            || (on_control_plane && ROLES.contains(&key))
        {
            continue;
        }
        let mut toleration = toleration.clone();
        if key.is_empty() {
            // Tolerating every NoExecute would keep the Pods on a dead Node.
            toleration = serde_json::json!({ "operator": "Exists", "effect": "NoSchedule" });
        }
        plan.add("extraTolerations", toleration);
    }
}

fn kubeconfig(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    let Some(path) = survey.arguments.value("kubeconfig") else {
        return Ok(());
    };
    let upstream = &survey.upstream;
    let mounted = Mounted::locate(&upstream.pod, &upstream.container, path);
    ensure!(
        mounted.is_some_and(|it| it.host_path().is_some()),
        "{upstream} has a kubeconfig that is not its Node's, so it may serve another cluster than \
         this one. Move a hosted control plane by hand, as docs/migrating.md shows"
    );
    plan.leave("--kubeconfig", "the controller has a ServiceAccount");
    Ok(())
}

fn api_server(survey: &Survey, on_control_plane: bool, plan: &mut Plan) -> anyhow::Result<()> {
    let variable = |name| survey.environment.text(name);
    let (host, port) = match survey.arguments.value("master") {
        Some(url) => {
            let url = url.parse::<Uri>().ok().filter(|url| url.host().is_some());
            let url = url.context("upstream's --master is not a URL")?;
            let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
            (Some(host.to_owned()), url.port_u16())
        }
        None => (
            variable("KUBERNETES_SERVICE_HOST").map(String::from),
            variable("KUBERNETES_SERVICE_PORT").and_then(|port| port.parse().ok()),
        ),
    };
    match (host, survey.api_port) {
        (Some(host), _) => {
            plan.set("apiServer.host", host);
            // Without a port of its own, upstream has the `kubernetes` Service's.
            plan.set("apiServer.port", port.unwrap_or(443));
        }
        (None, _) if !on_control_plane => plan.set("apiServer.host", ""),
        (None, Some(port)) if port != API_PORT => plan.set("apiServer.port", port),
        (None, _) => {}
    }
    Ok(())
}
