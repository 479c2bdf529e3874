//! Whether upstream must stay, and so which Lease Bulkhead takes.

use super::Plan;
use crate::commands::migrate::{survey::Survey, upstream::Cloud};

const UPSTREAMS: &str = "cloud-controller-manager";

pub fn choose(survey: &Survey, is_asked: bool, plan: &mut Plan) {
    plan.keep_upstream = reasons_to_keep(survey, is_asked);
    if !plan.keep_upstream.is_empty() {
        plan.set("lease.name", "bulkhead");
        return;
    }
    if survey.served.is_some() && !plan.takes_load_balancers() {
        plan.leave(
            "Load balancers",
            "Bulkhead makes none on OCI, so a new LoadBalancer Service needs another controller. \
             --keep-upstream keeps this one for them",
        );
    }

    let flag = |name| survey.arguments.value(name);
    let lock = flag("leader-elect-resource-lock").unwrap_or("leases");
    plan.shares_lease = !survey.arguments.is_off("leader-elect") && lock.ends_with("leases");
    if !plan.shares_lease {
        plan.leave(
            "Running without a Lease",
            "Bulkhead's replicas elect a leader, and upstream must stop before they act",
        );
    }
    let name = flag("leader-elect-resource-name").unwrap_or(UPSTREAMS);
    let namespace = flag("leader-elect-resource-namespace").unwrap_or("kube-system");
    plan.set("lease.name", name);
    plan.set("lease.namespace", namespace);
}

pub fn reasons_to_keep(survey: &Survey, is_asked: bool) -> Vec<String> {
    let is_set = |name| {
        let value = survey.environment.text(name).unwrap_or_default();
        matches!(value.to_lowercase().as_str(), "true" | "t" | "1")
    };
    let is_oci = survey.upstream.cloud == Cloud::Oci;
    let is_openshift = survey.any_node_has("labels", "node.openshift.io/os_id")
        || survey.environment.text("OPENSHIFT_NODE_LABEL_ID").is_some();
    let serves = (survey.served.as_ref()).is_some_and(|all| !all.is_empty());
    let reasons = [
        (
            serves && (is_oci || is_asked),
            "Services depend on its load balancers",
        ),
        (survey.upstream.is_from_kops(), "kOps always runs it"),
        (
            is_oci && is_set("ENABLE_FLEX_CIDR_CONTROLLER"),
            "it gives Nodes their pod CIDRs (ENABLE_FLEX_CIDR_CONTROLLER), which Bulkhead cannot on OCI",
        ),
        (
            is_oci && is_openshift && !is_set("DISABLE_INSTANCE_TAGGING_CONTROLLER"),
            "it gives OpenShift's instances their defined tags, which Bulkhead does not write",
        ),
        (is_asked, "--keep-upstream asks for it"),
    ];
    let holding = reasons.into_iter().filter(|(holds, _)| *holds);
    holding.map(|(_, reason)| reason.to_owned()).collect()
}
