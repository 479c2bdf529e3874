//! The Services that upstream serves.

use bulkhead_decisions::model::LOAD_BALANCER_FINALIZER;
use serde_json::Value;

use super::{text, upstream::Cloud};
use crate::output::items;

const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";

/// NAMESPACE/NAME of each whose load balancer upstream keeps, or has yet to remove.
pub fn served(services: &[Value], cloud: Cloud) -> Vec<String> {
    let is_served = |service: &&Value| {
        let (metadata, spec) = (&service["metadata"], &service["spec"]);
        let is_held = items(metadata, "finalizers").any(|it| it == LOAD_BALANCER_FINALIZER);
        let kind = text(&metadata["annotations"][AWS_TYPE]);
        let is_anothers = spec["loadBalancerClass"].is_string()
            || (cloud == Cloud::Aws && matches!(kind, "external" | "nlb-ip"));
        (spec["type"] == "LoadBalancer" || is_held) && !is_anothers
    };
    let name = |service: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|it| text(&service["metadata"][it]));
        format!("{namespace}/{name}")
    };
    services.iter().filter(is_served).map(name).collect()
}
